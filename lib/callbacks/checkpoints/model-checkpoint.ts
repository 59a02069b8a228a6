// Decides when a checkpoint is due, and shows the ranking. Rank 0's metrics, clock and files decide for all ranks.
import { randomUUID } from 'node:crypto';
import { nameArguments, type Arguments } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { escapePattern } from '../../common/names';
import { warn } from '../../common/warn';
import { Callback, type Awaitable, type CheckpointCallback, type LightningModule } from '../../core';
import type { Checkpoint, Metrics, State, TrainerFn, TrainerView } from '../../core';
import type { CheckpointFinder } from '../../core/callback';
import type { Staleness } from '../../core/trainer-view';
import { StoredCheckpoints } from '../../plugins/stored-checkpoints';
import { defineTravel } from '../../serialization';
import { writeAtomically } from '../../serialization/atomic-write';
import { formatYaml } from '../../serialization/yaml';
import { joinLocation } from '../../storage';
import { WeightAveraging } from '../averaging/weight-averaging';
import { isAnotherModel } from '../model-change';
import { notLogged, stateKeyOf, worstScore, type MonitorMode } from '../monitoring';
import { Candidate } from './candidate';
import { fillTemplate, templatePattern } from './filename';
import { canSaveAfterError, checkFolder, resolveFolder } from './files';
import { readOptions, timedelta, type ModelCheckpointOptions, type Settings } from './options';
import { EMPTY, readRanking, writeRanking, writeWholeRanking, type Ranking } from './ranking';
import { addRecord, recoverRanking, type Recovered } from './recovery';
import { Saver, type Rankings } from './saver';

/** How deep the folder is searched for the files of a subclass that makes its own names. */
const MAX_NAME_DEPTH = 8;
/** The key under which the staleness crosses ranks with the metrics. No metric can be monitored under it. */
const STALENESS = '';

interface NameOptions {
  filename?: string | null;
  ver?: number | null;
  prefix?: string | null;
}

/**
 * Saves checkpoints during `fit`, and keeps the newest or those with the best value of a metric.
 *
 * @example
 * new ModelCheckpoint({ monitor: 'val_loss', saveTopK: 3, saveLast: true, filename: '{epoch}-{val_loss:.2f}' });
 */
export class ModelCheckpoint extends Callback implements CheckpointCallback {
  override readonly role = 'checkpoint';
  /** What joins the parts of the default name, and a name to its version. */
  CHECKPOINT_JOIN_CHAR = '-';
  /** What stands between a metric's name and its value. */
  CHECKPOINT_EQUALS_CHAR = '=';
  /** The template for the file of `saveLast`. */
  CHECKPOINT_NAME_LAST = 'last';
  /** What ends every name. */
  FILE_EXTENSION = '.ckpt';
  /** The first version that is tried when a name is taken. */
  STARTING_VERSION = 1;

  /** The folder, known from `setup` on if it was not given. */
  dirpath: string | undefined;
  /** The metric that ranks checkpoints. */
  readonly monitor: string | undefined;
  /** Whether its smaller or larger values are better. */
  readonly mode: MonitorMode;

  private readonly settings: Settings;
  private readonly rankings: Rankings = { planned: EMPTY, stored: EMPTY };
  /** Tells the files of this run, and of the runs that it resumes, from others in the folder. */
  private lineage: string | undefined;
  /** What `onLoadCheckpoint` found out about the state that `loadStateDict` is about to get. */
  private recoveredState: (Recovered & { state: State }) | undefined;
  /** Exists during `fit`. */
  declare private activeSaver: Saver | undefined;
  /** The folder that a run chose, for want of a `dirpath`. */
  private defaultFolder: string | undefined;
  /** Set while a save is due and waits for the monitored metric: says when that may next be logged. */
  private awaitedMetric: Staleness | undefined;
  private lastTriggerTime = 0;
  private hasStarted = false;
  private hasValidated = false;
  private hasWarned = false;

  static {
    defineTravel(this, { staysBehind: ['activeSaver'] });
  }

  constructor(
    ...args: Arguments<
      ModelCheckpointOptions,
      [
        'dirpath',
        'filename',
        'monitor',
        'verbose',
        'saveLast',
        'saveTopK',
        'saveOnException',
        'saveWeightsOnly',
        'mode',
        'autoInsertMetricName',
        'everyNTrainSteps',
        'trainTimeInterval',
        'everyNEpochs',
        'saveOnTrainEpochEnd',
        'enableVersionCounter',
      ]
    >
  ) {
    super();
    const call = `new ${new.target.name}`;
    const { dirpath, monitor, mode } = (this.settings = readOptions(call, args));
    this.dirpath = dirpath === null ? undefined : resolveFolder(call, dirpath);
    this.monitor = monitor ?? undefined;
    this.mode = mode;
  }

  /** The best checkpoint, or without a monitor the newest. Empty until one is stored. */
  get bestModelPath(): string {
    return this.rankings.stored.bestModelPath;
  }

  /** Its value of the monitored metric. */
  get bestModelScore(): number | undefined {
    return this.bestKModels[this.bestModelPath];
  }

  /** The score of each checkpoint that is kept, by path. */
  get bestKModels(): Readonly<Record<string, number>> {
    return this.rankings.stored.bestKModels;
  }

  /** The checkpoint that the next better one replaces. */
  get kthBestModelPath(): string {
    return this.rankings.stored.kthBestModelPath;
  }

  /** Its score, which is the one to beat. */
  get kthValue(): number {
    return this.bestKModels[this.kthBestModelPath] ?? worstScore(this.mode);
  }

  /** The score of the checkpoint that was ranked last. */
  get currentScore(): number | undefined {
    return this.rankings.stored.currentScore;
  }

  /** The file of `saveLast`. */
  get lastModelPath(): string {
    return this.rankings.stored.lastModelPath;
  }

  /** @internal */
  get latestSave(): { file: string; step: number } {
    const { lastModelPath, savedPath, savedStep } = this.rankings.stored;
    return { file: lastModelPath || savedPath, step: savedStep };
  }

  /** @internal */
  get fixedPaths(): string[] {
    const templates = [this.CHECKPOINT_NAME_LAST, this.nameTemplate].filter((each) => !each.includes('{'));
    return templates.map((template) => this.formatCheckpointName({}, template));
  }

  override get stateKey(): string {
    const { everyNTrainSteps, everyNEpochs, seconds } = this.settings;
    return stateKeyOf(this, {
      monitor: this.monitor ? `'${this.monitor}'` : 'None',
      mode: `'${this.mode}'`,
      every_n_train_steps: everyNTrainSteps,
      every_n_epochs: everyNEpochs,
      train_time_interval: seconds === null ? 'None' : timedelta(seconds),
    });
  }

  /** The path that `filename`, by default the option of that name, gives for `metrics`, a version and a prefix. */
  formatCheckpointName(
    metrics: Metrics,
    ...args: Arguments<NameOptions, ['filename', 'ver', 'prefix']>
  ): string {
    const call = this.constructor.name;
    const { filename, ver, prefix } = nameArguments<NameOptions>(`${call}.formatCheckpointName`, args, [
      'filename',
      'ver',
      'prefix',
    ]);
    const { CHECKPOINT_JOIN_CHAR: join, CHECKPOINT_EQUALS_CHAR: equals, settings } = this;
    const template = filename || this.nameTemplate;
    const stem = fillTemplate(call, template, metrics, settings.autoInsertMetricName ? equals : undefined);
    const parts = [prefix, stem, ver === undefined ? '' : `v${ver}`];
    const name = parts.filter(Boolean).join(join) + this.FILE_EXTENSION;
    return this.dirpath ? joinLocation(this.dirpath, name) : name;
  }

  /** Writes {@link bestKModels} as YAML. */
  async toYaml(filepath?: string | null): Promise<void> {
    filepath ??= joinLocation(this.dirpath ?? '', 'best_k_models.yaml');
    await writeAtomically(`${this.constructor.name}.toYaml`, filepath, formatYaml(this.bestKModels));
  }

  /** @internal Saves in `folder`, unless the user has named one. */
  defaultTo(folder: string): void {
    if (this.dirpath === undefined || this.dirpath === this.defaultFolder) this.dirpath = folder;
  }

  /** @internal */
  async findOwnFiles(stored: CheckpointFinder, folder: string): Promise<string[]> {
    const { CHECKPOINT_JOIN_CHAR: join, CHECKPOINT_EQUALS_CHAR: equals, settings } = this;
    const ending = `(${escapePattern(join)}v\\d+)?${escapePattern(this.FILE_EXTENSION)}$`;
    if (this.formatCheckpointName !== ModelCheckpoint.prototype.formatCheckpointName)
      return stored.find(folder, new RegExp(`${ending}(?<!\\.tmp)`), MAX_NAME_DEPTH);
    const names = [this.nameTemplate, this.CHECKPOINT_NAME_LAST].map((template) =>
      templatePattern(this.constructor.name, template, settings.autoInsertMetricName ? equals : undefined),
    );
    const depth = Math.max(...names.map((name) => name.split('/').length));
    return stored.find(folder, new RegExp(`^(${names.join('|')})${ending}`), depth);
  }

  /** @internal */
  amendCheckpoint(checkpoint: Checkpoint): void {
    const record = { ...writeWholeRanking(this.rankings.planned, this.mode), run: this.lineage ?? '' };
    addRecord(checkpoint, this.stateKey, record);
    if (!this.monitor || checkpoint.optimizer_states || !this.activeSaver?.isWriting) return;
    // Validation scores the average of the weights, where there is one, so a ranked file must hold that.
    for (const each of this.activeSaver.trainer.callbacks)
      if (each instanceof WeightAveraging) checkpoint.state_dict = each.averageOf(checkpoint.state_dict);
  }

  override stateDict(): State {
    const { monitor = null, dirpath = null, awaitedMetric } = this;
    return { monitor, dirpath, ...writeRanking(this.rankings.planned, this.mode), deferred: !!awaitedMetric };
  }

  override loadStateDict(state: State): void {
    const recovered = this.recoveredState?.state === state ? this.recoveredState : undefined;
    const ranking = recovered?.ranking ?? readRanking(state);
    const { bestModelPath, savedStep } = ranking;
    this.recoveredState = undefined;
    this.awaitedMetric = state.deferred === true ? 'step' : undefined;
    if (this.hasMovedFrom(state)) {
      this.setRanking({ ...EMPTY, bestModelPath, savedStep });
      if (!this.monitor) return;
      return warn(
        `${this.constructor.name}: dirpath was '${String(state.dirpath)}' and is now '${this.dirpath}', so the ` +
          'ranking starts afresh and the earlier files stay. Give a fixed dirpath to rank across runs.',
      );
    }
    this.setRanking(ranking);
    this.lineage = recovered?.run || this.lineage;
    for (const file of recovered?.later ?? []) this.activeSaver?.spared.add(file);
  }

  /** @internal */
  override async onLoadCheckpoint(
    trainer: TrainerView,
    _module: LightningModule,
    checkpoint: Checkpoint,
  ): Promise<void> {
    const { stateKey, dirpath = '' } = this;
    const state = checkpoint.callbacks?.[stateKey];
    // After a fit, a test of one of its checkpoints leaves the ranking as it is.
    if (!state || (trainer.state.fn !== 'fit' && this.bestModelPath)) return;
    let recovered: Recovered | undefined;
    if (trainer.isGlobalZero) {
      const stored = new StoredCheckpoints(trainer.strategy.checkpointIo);
      const files = this.hasMovedFrom(state) ? [] : await this.findOwnFiles(stored, dirpath);
      recovered = await recoverRanking(trainer, checkpoint, { ...this.settings, stateKey, files });
    }
    this.recoveredState = { ...(await trainer.strategy.broadcast(recovered))!, state };
  }

  override onFitStart(trainer: TrainerView, module: LightningModule): void {
    if (!isAnotherModel(this, trainer, module)) return;
    this.setRanking(EMPTY);
    this.awaitedMetric = undefined;
    this.hasValidated = false;
  }

  override async setup(trainer: TrainerView, _module: LightningModule, stage: TrainerFn): Promise<void> {
    const folder =
      this.dirpath ?? resolveFolder(this.constructor.name, joinLocation(trainer.logDir, 'checkpoints'));
    if (this.dirpath === undefined) this.defaultFolder = folder;
    this.dirpath = await trainer.strategy.broadcast(folder);
    this.hasStarted = false;
    if (stage !== 'fit') return;
    await this.activeSaver?.close();
    this.activeSaver = new Saver(trainer, this.rankings);
    if (trainer.globalStep === 0)
      this.setRanking({ ...this.rankings.planned, savedStep: 0, steps: {}, beforeStop: undefined });
    if (trainer.globalStep === 0 || !this.lineage) this.lineage = randomUUID();
    const { saveTopK, saveLast, saveOnException } = this.settings;
    if (saveTopK !== 0 || saveLast || saveOnException) await checkFolder(this, trainer, this.dirpath);
  }

  override onTrainStart(): void {
    this.hasStarted = true;
    this.activeSaver?.undoStop();
    this.lastTriggerTime = performance.now();
  }

  override onTrainBatchEnd(trainer: TrainerView): Awaitable<void> {
    const isTriggered = this.isTriggeredByBatch(trainer) && this.isNewStep(trainer);
    if ((isTriggered || this.awaitedMetric === 'step') && isFitting(trainer))
      return this.save(trainer, { isTriggered, needsMetric: false });
  }

  override onValidationEnd(trainer: TrainerView): Awaitable<void> {
    this.hasValidated ||= !trainer.sanityChecking;
    const isRegular = !this.savesAtEpochEnd(trainer);
    if (isRegular || !trainer.isLastBatch) return this.saveIfDue(trainer, isRegular);
    // An average that moves as the epoch ends would no longer be the one that was validated.
    if (this.monitor && trainer.validating && averagesAtEpochEnd(trainer))
      return this.saveIfDue(trainer, true, false);
  }

  override onTrainEpochEnd(trainer: TrainerView): Awaitable<void> {
    return this.saveIfDue(trainer, this.savesAtEpochEnd(trainer));
  }

  override async onTrainEnd(trainer: TrainerView): Promise<void> {
    if (!isFitting(trainer)) return;
    const { planned } = this.rankings;
    const hasNoBest = this.awaitedMetric && !planned.bestModelPath && !trainer.interrupted;
    const hasNoLast = this.settings.saveLast && !planned.lastModelPath;
    if (hasNoBest || hasNoLast) {
      const { candidate, staleness } = await this.presentCandidate(trainer);
      if (hasNoBest && staleness) {
        warn(
          `${this.constructor.name}: '${this.monitor}' was not logged for the weights of any step at which a save was ` +
            'due, so the final weights are saved without a score. Validate at the steps that are saved.',
        );
        await candidate.saveAsOnlyBest();
      } else await candidate.saveLastOnly();
    }
    await this.activeSaver?.finish();
    // Only rank 0 sees its background writes end, and later hooks on any rank may read `bestModelPath`.
    if (trainer.strategy.checkpointIo.flush) await trainer.strategy.barrier('checkpointsStored');
  }

  override async onException(trainer: TrainerView): Promise<void> {
    if (!this.settings.saveOnException || !this.hasStarted || !isFitting(trainer)) return;
    if (!this.isNewStep(trainer) || !canSaveAfterError(this, trainer)) return;
    const { candidate } = await this.presentCandidate(trainer);
    const file = await candidate.saveUnranked();
    await this.activeSaver?.finish();
    trainer.print(`Training failed. Its state is saved in '${file}'.`);
  }

  /** @internal */
  override teardown(): Awaitable<void> {
    const saver = this.activeSaver;
    this.activeSaver = this.recoveredState = undefined;
    return saver?.close();
  }

  private get nameTemplate(): string {
    return this.settings.filename || `{epoch}${this.CHECKPOINT_JOIN_CHAR}{step}`;
  }

  private setRanking(ranking: Ranking): void {
    this.rankings.planned = this.rankings.stored = ranking;
  }

  private hasMovedFrom(state: State): boolean {
    return (state.dirpath ?? this.dirpath) !== this.dirpath;
  }

  private isNewStep(trainer: TrainerView): boolean {
    return this.rankings.planned.savedStep !== trainer.globalStep;
  }

  private isTriggeredByBatch(trainer: TrainerView): boolean {
    const { everyNTrainSteps, seconds } = this.settings;
    if (trainer.isAccumulating) return false;
    if (seconds === null) return everyNTrainSteps > 0 && trainer.globalStep % everyNTrainSteps === 0;
    const now = performance.now();
    const isTime = trainer.isGlobalZero && now - this.lastTriggerTime >= seconds * 1000;
    if (isTime) this.lastTriggerTime = now;
    return trainer.strategy.reduceBooleanDecision(isTime, false);
  }

  private savesAtEpochEnd(trainer: TrainerView): boolean {
    return this.settings.saveOnTrainEpochEnd ?? (trainer.validatesOncePerEpoch || !trainer.enableValidation);
  }

  /** At the end of a validation or an epoch. `isRegular` says whether it is the kind at which epochs are saved. */
  private saveIfDue(trainer: TrainerView, isRegular: boolean, needsMetric = isRegular): Awaitable<void> {
    const { everyNEpochs } = this.settings;
    const isDue = isRegular && everyNEpochs > 0 && (trainer.currentEpoch + 1) % everyNEpochs === 0;
    const isTriggered = isDue && this.isNewStep(trainer);
    if ((isTriggered || this.awaitedMetric) && isFitting(trainer))
      return this.save(trainer, { isTriggered, needsMetric });
  }

  /** The present weights with their metrics, and whether the monitored one is stale, as rank 0 sees them. */
  private async presentCandidate(
    trainer: TrainerView,
  ): Promise<{ candidate: Candidate; staleness?: Staleness }> {
    const { [STALENESS]: staleness, ...metrics } = await trainer.strategy.broadcast({
      epoch: trainer.currentEpoch,
      step: trainer.globalStep,
      ...trainer.callbackMetrics,
      [STALENESS]: this.monitor === undefined ? undefined : trainer.stalenessOf(this.monitor),
    });
    const versionsOf = (template: string) => (attempt: number) =>
      this.formatCheckpointName(metrics, template, attempt ? this.STARTING_VERSION + attempt - 1 : undefined);
    const names = {
      folder: this.dirpath ?? '',
      isFixed: !this.nameTemplate.includes('{'),
      file: versionsOf(this.nameTemplate),
      last: versionsOf(this.CHECKPOINT_NAME_LAST),
    };
    // A subclass that replaces `setup` has no saver at first.
    if (this.activeSaver?.trainer !== trainer) this.activeSaver = new Saver(trainer, this.rankings);
    return { candidate: new Candidate(this.activeSaver, this.settings, names, metrics), staleness };
  }

  /** Saves what the metrics call for. A metric that is not of the present weights puts the ranking off. */
  private async save(
    trainer: TrainerView,
    { isTriggered, needsMetric }: { isTriggered: boolean; needsMetric: boolean },
  ): Promise<void> {
    const { monitor } = this;
    const { saveTopK } = this.settings;
    const { candidate, staleness } = await this.presentCandidate(trainer);
    const { metrics } = candidate;
    // What a stopping run adds must not settle a save that the resumed run still owes.
    if (!trainer.isWindingDown) this.awaitedMetric = undefined;
    if (isTriggered && saveTopK > 0) await this.activeSaver?.removeUndone(this.dirpath ?? '');
    if (saveTopK === 0) return candidate.saveLastOnly();
    if (!monitor) return candidate.saveAsNewest();
    if (!Object.hasOwn(metrics, monitor)) {
      if (!needsMetric) this.awaitedMetric = 'epoch';
      if (isTriggered || needsMetric) await candidate.saveLastOnly();
      if (needsMetric) this.reportMissing(notLogged(this.constructor.name, monitor, metrics));
      return;
    }
    if (!staleness) return candidate.saveIfAmongBest(metrics[monitor]);
    if (!trainer.isWindingDown || !this.rankings.planned.bestModelPath) this.awaitedMetric = staleness;
    // Where every checkpoint is kept, one needs no score to be saved.
    if (isTriggered) await (saveTopK === -1 ? candidate.saveUnranked() : candidate.saveLastOnly());
  }

  /** Until validation has run, the metric may yet come. */
  private reportMissing(problem: string): void {
    if (this.hasValidated) throw new MisconfigurationError(problem);
    if (!this.hasWarned) warn(problem);
    this.hasWarned = true;
  }
}

function averagesAtEpochEnd({ callbacks, currentEpoch: epochIdx }: TrainerView): boolean {
  return callbacks.some((each) => each instanceof WeightAveraging && each.shouldUpdate({ epochIdx }));
}

function isFitting({ fastDevRun, state, sanityChecking }: TrainerView): boolean {
  return !fastDevRun && state.fn === 'fit' && !sanityChecking;
}
