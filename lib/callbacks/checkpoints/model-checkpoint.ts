// Decides when to save a checkpoint, under which name, and which older one to remove. Rank 0's metrics, clock
// and files decide for all ranks. Nothing is removed until everything new is on the disk.
import path from 'node:path';
import { nameArguments, type Arguments } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { warn } from '../../common/warn';
import { Callback, type Awaitable, type CheckpointCallback, type LightningModule } from '../../core';
import type { Metrics, State, TrainerFn, TrainerView } from '../../core';
import { writeAtomically } from '../../serialization/atomic-write';
import { isAnotherModel } from '../model-change';
import { isBetter, notLogged, stateKeyOf, worstScore, type MonitorMode } from '../monitoring';
import { fillTemplate } from './filename';
import { canSaveAfterError, exists, inFolder, isInside, relink, resolveFolder, unlinkIfLink } from './files';
import { EMPTY, ranked, readLedger, weakest, writeLedger, type Ledger } from './ledger';
import { readOptions, timedelta, type ModelCheckpointOptions, type Settings } from './options';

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
  private ledger = EMPTY;
  /** The folder that a run chose, for want of a `dirpath`. */
  private defaultFolder: string | undefined;
  /** The files that this run has saved and not removed. One may not be on the disk yet. */
  private readonly taken = new Set<string>();
  /** A save is due, and waits for the monitored metric to be fresh. */
  private isDeferred = false;
  private lastTriggerTime = 0;
  private hasStarted = false;
  private hasValidated = false;
  private hasWarned = false;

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

  /** The best checkpoint, or without a monitor the newest. Empty until there is one. */
  get bestModelPath(): string {
    return this.ledger.bestModelPath;
  }

  /** Its value of the monitored metric. */
  get bestModelScore(): number | undefined {
    return this.bestKModels[this.bestModelPath];
  }

  /** The score of each checkpoint that is kept, by path. */
  get bestKModels(): Readonly<Record<string, number>> {
    return this.ledger.bestKModels;
  }

  /** The checkpoint that the next better one replaces. */
  get kthBestModelPath(): string {
    return this.ledger.kthBestModelPath;
  }

  /** Its score, which is the one to beat. */
  get kthValue(): number {
    return this.bestKModels[this.kthBestModelPath] ?? worstScore(this.mode);
  }

  /** The score of the checkpoint that was ranked last. */
  get currentScore(): number | undefined {
    return this.ledger.currentScore;
  }

  /** The file of `saveLast`. */
  get lastModelPath(): string {
    return this.ledger.lastModelPath;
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
    const template = filename || settings.filename || `{epoch}${join}{step}`;
    const stem = fillTemplate(call, template, metrics, settings.autoInsertMetricName ? equals : undefined);
    const parts = [prefix, stem, ver === undefined ? '' : `v${ver}`];
    const name = parts.filter(Boolean).join(join) + this.FILE_EXTENSION;
    return this.dirpath ? inFolder(this.dirpath, name) : name;
  }

  /** Writes {@link bestKModels} as YAML. */
  async toYaml(filepath?: string | null): Promise<void> {
    filepath ??= path.join(this.dirpath ?? '', 'best_k_models.yaml');
    // JSON's strings and numbers are also YAML's, apart from the infinities.
    const lines = Object.entries(this.bestKModels).map(
      ([file, score]) => `${JSON.stringify(file)}: ${String(score).replace('Infinity', '.inf')}\n`,
    );
    await writeAtomically(`${this.constructor.name}.toYaml`, filepath, lines.join('') || '{}\n');
  }

  /** @internal Saves in `folder`, unless the user has named one. */
  defaultTo(folder: string): void {
    if (this.dirpath === undefined || this.dirpath === this.defaultFolder) this.dirpath = folder;
  }

  override stateDict(): State {
    const { monitor = null, dirpath = null, isDeferred } = this;
    return { monitor, dirpath, ...writeLedger(this.ledger, this.mode), deferred: isDeferred };
  }

  override loadStateDict(state: State): void {
    const ledger = readLedger(state);
    const hasMoved = (state.dirpath ?? this.dirpath) !== this.dirpath;
    this.ledger = hasMoved
      ? { ...EMPTY, bestModelPath: ledger.bestModelPath, savedStep: ledger.savedStep }
      : ledger;
    this.isDeferred = state.deferred === true;
    if (!hasMoved || !this.monitor) return;
    warn(
      `${this.constructor.name}: dirpath was '${String(state.dirpath)}' and is now '${this.dirpath}', so the ` +
        'ranking starts afresh and the earlier files stay. Give a fixed dirpath to rank across runs.',
    );
  }

  override onFitStart(trainer: TrainerView, module: LightningModule): void {
    if (!isAnotherModel(this, trainer, module)) return;
    this.ledger = EMPTY;
    this.isDeferred = this.hasValidated = false;
  }

  override async setup(trainer: TrainerView, _module: LightningModule, stage: TrainerFn): Promise<void> {
    const folder =
      this.dirpath ?? resolveFolder(this.constructor.name, inFolder(trainer.logDir, 'checkpoints'));
    if (this.dirpath === undefined) this.defaultFolder = folder;
    this.dirpath = await trainer.strategy.broadcast(folder);
    this.hasStarted = false;
    this.taken.clear();
    if (stage === 'fit' && trainer.globalStep === 0) this.ledger = { ...this.ledger, savedStep: 0 };
  }

  override onTrainStart(): void {
    this.hasStarted = true;
    this.lastTriggerTime = performance.now();
  }

  override onTrainBatchEnd(trainer: TrainerView): Awaitable<void> {
    if (!this.isTriggeredByBatch(trainer) || !this.maySave(trainer)) return;
    const validatesNext =
      trainer.isLastBatch && !this.savesAtEpochEnd(trainer) && validatesThisEpoch(trainer);
    return this.save(
      trainer,
      (metrics) => !!this.monitor && (validatesNext || !Object.hasOwn(metrics, this.monitor)),
    );
  }

  override onValidationEnd(trainer: TrainerView): Awaitable<void> {
    this.hasValidated ||= !trainer.sanityChecking;
    if (!this.savesAtEpochEnd(trainer)) return this.saveIfDue(trainer);
  }

  override onTrainEpochEnd(trainer: TrainerView): Awaitable<void> {
    if (this.savesAtEpochEnd(trainer)) return this.saveIfDue(trainer);
  }

  override async onTrainEnd(trainer: TrainerView): Promise<void> {
    if (!this.settings.saveLast || this.lastModelPath || !this.maySave(trainer)) return;
    await this.commit(trainer, await metricsOf(trainer), this.ledger);
  }

  override async onException(trainer: TrainerView): Promise<void> {
    if (!this.settings.saveOnException || !this.hasStarted || !this.maySave(trainer)) return;
    if (!canSaveAfterError(this, trainer)) return;
    const metrics = await metricsOf(trainer);
    const file = await this.freePath(trainer, metrics, this.settings.filename, '');
    await this.commit(trainer, metrics, this.ledger, file);
    trainer.print(`Training failed. Its state is saved in '${file}'.`);
  }

  private maySave(trainer: TrainerView): boolean {
    if (trainer.fastDevRun || trainer.state.fn !== 'fit' || trainer.sanityChecking) return false;
    return this.ledger.savedStep !== trainer.globalStep;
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

  private saveIfDue(trainer: TrainerView): Awaitable<void> {
    const { everyNEpochs } = this.settings;
    const isDue = this.isDeferred || (everyNEpochs > 0 && (trainer.currentEpoch + 1) % everyNEpochs === 0);
    if (isDue && this.maySave(trainer)) return this.save(trainer);
  }

  /** Saves what the metrics call for, unless `mustWait` for better ones. */
  private async save(trainer: TrainerView, mustWait?: (metrics: Metrics) => boolean): Promise<void> {
    const { ledger, monitor, mode } = this;
    const { saveTopK, filename, verbose } = this.settings;
    const metrics = await metricsOf(trainer);
    this.isDeferred = mustWait?.(metrics) ?? false;
    if (this.isDeferred) return;
    if (saveTopK === 0) return this.commit(trainer, metrics, ledger);

    if (!monitor) {
      const file = await this.freePath(trainer, metrics, filename, ledger.bestModelPath);
      const replaced = saveTopK === 1 ? ledger.bestModelPath : '';
      return this.commit(trainer, metrics, { ...ledger, bestModelPath: file }, file, replaced);
    }
    if (!Object.hasOwn(metrics, monitor)) {
      await this.commit(trainer, metrics, ledger);
      return this.reportMissing(notLogged(this.constructor.name, monitor, metrics));
    }

    const score = metrics[monitor];
    const rival = weakest(ledger, saveTopK, mode);
    const heading = `Epoch ${metrics.epoch}, global step ${metrics.step}: '${monitor}'`;
    if (rival && !isBetter(mode, score, ledger.bestKModels[rival])) {
      if (verbose) trainer.print(`${heading} was not in the top ${saveTopK}.`);
      return this.commit(trainer, metrics, ledger);
    }
    const file = await this.freePath(trainer, metrics, filename, rival);
    await this.commit(trainer, metrics, ranked(ledger, file, score, saveTopK, mode), file, rival);
    if (!verbose) return;
    trainer.print(
      `${heading} reached ${score.toFixed(5)} (best ${this.bestModelScore?.toFixed(5)}), saved as '${file}'.`,
    );
  }

  /** Until validation has run, the metric may yet come. */
  private reportMissing(problem: string): void {
    if (this.hasValidated) throw new MisconfigurationError(problem);
    if (!this.hasWarned) warn(problem);
    this.hasWarned = true;
  }

  /** Writes `file` and the last checkpoint, both of which hold `next`, and only then removes what they replace. */
  private async commit(
    trainer: TrainerView,
    metrics: Metrics,
    next: Ledger,
    file = '',
    replaced = '',
  ): Promise<void> {
    const { saveLast, saveWeightsOnly: weightsOnly } = this.settings;
    const { strategy, isGlobalZero, globalStep: savedStep } = trainer;
    const before = this.ledger;
    const last = saveLast
      ? await this.freePath(trainer, metrics, this.CHECKPOINT_NAME_LAST, before.lastModelPath)
      : '';
    if (!file && !last) return;

    this.ledger = { ...next, lastModelPath: last, savedPath: file || before.savedPath, savedStep };
    let ifItFails = before;
    try {
      if (file) await trainer.saveCheckpoint(file, { weightsOnly });
      if (saveLast === 'link') await strategy.flushCheckpoints();
      if (file) ifItFails = { ...this.ledger, lastModelPath: before.lastModelPath };
      if (last && last !== file && !(await this.linkLast(trainer))) {
        if (isGlobalZero) await unlinkIfLink(last);
        await trainer.saveCheckpoint(last, { weightsOnly });
      }
    } catch (error) {
      this.ledger = ifItFails;
      throw error;
    }
    if (file) this.taken.add(file);
    for (const older of [replaced, before.lastModelPath]) {
      const isKept = older === file || older === last || (older === before.lastModelPath && !last);
      if (isKept || !this.mayRemove(trainer, older)) continue;
      await strategy.removeCheckpoint(older);
      this.taken.delete(older);
    }
  }

  /** Makes the last checkpoint a link, if that was asked for and can be done. */
  private async linkLast({ strategy, isGlobalZero }: TrainerView): Promise<boolean> {
    const { savedPath, lastModelPath } = this.ledger;
    if (this.settings.saveLast !== 'link' || !savedPath) return false;
    return strategy.broadcast(isGlobalZero && (await relink(savedPath, lastModelPath)));
  }

  /** Paths come back from checkpoints, so only those in this callback's folder are its to remove. */
  private mayRemove({ ckptPath }: TrainerView, file: string): boolean {
    if (!file || (ckptPath && path.resolve(ckptPath) === path.resolve(file))) return false;
    return this.dirpath !== undefined && isInside(this.dirpath, file);
  }

  /** The first version of the template's name that is unused, or is `replaceable`. */
  private async freePath(
    trainer: TrainerView,
    metrics: Metrics,
    template: string | null,
    replaceable: string,
  ): Promise<string> {
    let file = this.formatCheckpointName(metrics, template);
    if (!this.settings.enableVersionCounter) return file;
    for (let version = this.STARTING_VERSION; trainer.isGlobalZero && file !== replaceable; version++) {
      if (!Object.hasOwn(this.bestKModels, file) && !this.taken.has(file) && !(await exists(file))) break;
      file = this.formatCheckpointName(metrics, template, version);
    }
    return trainer.strategy.broadcast(file);
  }
}

/** What can be monitored or put in a name, as rank 0 sees it. */
function metricsOf({ strategy, callbackMetrics, currentEpoch, globalStep }: TrainerView): Awaitable<Metrics> {
  return strategy.broadcast({ epoch: currentEpoch, step: globalStep, ...callbackMetrics });
}

function validatesThisEpoch({ enableValidation, currentEpoch, checkValEveryNEpoch }: TrainerView): boolean {
  return enableValidation && (currentEpoch + 1) % (checkValEveryNEpoch ?? 1) === 0;
}
