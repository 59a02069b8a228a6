// Takes what hooks log, and turns it into the Trainer's metrics and the loggers' rows.
// Ranks exchange values only at points that all of them reach, so unequal keys cannot hang a job.
import { MisconfigurationError } from '../../common/errors';
import { wait, type Task } from '../../common/task';
import { describe, isPlainObject } from '../../common/values';
import { warnOnce } from '../../common/warn';
import type { Logger, LogOptions, LogValue, Metrics, TrainerState } from '../../core';
import { batchSizeOf } from '../../core/batch-size';
import type { HookName } from '../../core/hook-table';
import type { Staleness } from '../../core/trainer-view';
import { Metric } from '../../metrics/metric';
import type { Strategy } from '../../strategies';
import { Tensor } from '../../tensor';
import type { Hooks } from '../hooks';
import type { Progress } from '../state/progress';
import type { RunObserver } from '../state/setup';
import { computeMetrics, stepValueOf } from './metric-values';
import { checkBatchSize, logSettings } from './rules';
import { loadEpoch, saveEpoch, type SavedEpoch } from './saved-epoch';
import { epochValue, Series, stepValue, type SeriesState } from './series';
import { SharedMetrics } from './shared-metrics';

/** What has been logged in one pass over some data. */
class EpochLog {
  readonly series = new Map<string, Series>();
  /** The epoch's values by name, from the moment that it ends. */
  totals: Map<string, { value: number; state: SeriesState }> | undefined;
}

/** The Trainer's `callbackMetrics`, `loggedMetrics` and `progressBarMetrics`. */
export interface Published {
  callback: Metrics;
  logged: Metrics;
  progressBar: Metrics;
}

/** When a value was logged: after how many batches for a training step's, and at which global step for any other. */
type LoggedAt = { batch: number } | { globalStep: number };

/** What a checkpoint needs for an epoch's values to come out the same after a resume. */
export interface LogbookState {
  published: Published;
  /** Format 1 lacks it. */
  loggedAt?: Record<string, LoggedAt>;
  epoch: SavedEpoch;
}

const NO_OPTIONS: LogOptions = {};

interface LogbookParts {
  hooks: Hooks;
  state: Readonly<TrainerState>;
  progress: Readonly<Progress>;
  strategy: Strategy;
  loggers: readonly Logger[];
  observer: RunObserver | undefined;
}

/** One run's logged values. */
export class Logbook {
  #published: Published = { callback: {}, logged: {}, progressBar: {} };
  #loggedAt = new Map<string, LoggedAt>();
  #training = new EpochLog();
  #evaluation = new EpochLog();
  #batch: unknown;
  #batchSize: number | undefined;
  #loader: number | null = null;
  readonly #shared: SharedMetrics;

  constructor(private readonly parts: LogbookParts) {
    this.#shared = new SharedMetrics(parts.hooks, this.#training.series, this.#evaluation.series);
  }

  get #current(): EpochLog {
    return this.parts.state.stage === 'train' ? this.#training : this.#evaluation;
  }

  /** How many samples a value that is logged now stands for. */
  get #samples(): number {
    return (this.#batchSize ??= batchSizeOf(this.#batch)) * this.parts.strategy.batchShare;
  }

  /** The Trainer's metrics, with the latest logged values. */
  get published(): Published {
    this.#publishPending();
    return this.#published;
  }

  /** Whether the value of `name` is stale. It is not if it was logged for the present weights or in the latest batch. */
  stalenessOf(name: string): Staleness | undefined {
    const { totalBatches, globalStep } = this.parts.progress;
    this.#publishPending();
    const at = this.#loggedAt.get(name) ?? { globalStep };
    if ('batch' in at) return at.batch < totalBatches ? 'step' : undefined;
    return at.globalStep < globalStep ? 'epoch' : undefined;
  }

  /** Starts a batch, with the index of its loader if there are several. A call with no arguments ends the batch. */
  setBatch(batch?: unknown, loader: number | null = null): void {
    this.#batch = batch;
    this.#batchSize = undefined;
    this.#loader = loader;
    const { stage = 'train' } = this.parts.state;
    if (batch === undefined) this.#shared.source = undefined;
    else this.#shared.startBatch({ stage: stage === 'sanity_check' ? 'validate' : stage, loader });
  }

  /** The module's `log`. `origin` tells a name that a hook returned from the same name that it logged. */
  log(
    name: string,
    value: LogValue,
    options = NO_OPTIONS,
    origin = '',
    hook = this.parts.hooks.current,
  ): void {
    // A step that is called by hand, outside any run, has nowhere to log to.
    if (hook === undefined) return;
    const loader = options.addDataloaderIdx === false ? null : this.#loader;
    const key = `${hook}${origin} ${loader} ${name}`;
    const series = this.#current.series.get(key) ?? this.#open(key, name, loader, hook, options);
    const { onStep, onEpoch, reduceFx } = series.settings;
    if ((options.onStep ?? onStep) !== onStep || (options.onEpoch ?? onEpoch) !== onEpoch) {
      throw new MisconfigurationError(
        `log('${name}') was called twice in ${hook} with different options. Use two names.`,
      );
    }
    const { totalBatches, isInBatch } = this.parts.progress;
    series.setSource(totalBatches + Number(isInBatch), this.parts.strategy.deviceSteps?.replica ?? 0);
    if (typeof value === 'boolean') value = Number(value);
    if (value instanceof Metric) {
      this.#shared.noteLogged(value);
      series.metric = value;
      series.add(onStep ? stepValueOf(name, value) : NaN, 1);
    } else if (typeof value === 'number' || (value instanceof Tensor && value.numel() === 1)) {
      const weighted = onEpoch && reduceFx === 'mean';
      series.add(value, weighted ? checkBatchSize(name, options.batchSize ?? this.#samples) : 1);
    } else {
      throw new TypeError(
        `log('${name}'): expected a number, a tensor of one element or a metric, received ${describe(value)}. ` +
          'Reduce a tensor with mean(), and log an object with logDict.',
      );
    }
  }

  /** Logs the `log` and `progressBar` of a hook's result. An epoch-end hook's other numbers reach callbacks. */
  logReturned(hook: HookName, output: unknown): void {
    if (!isPlainObject(output)) return;
    const logAll = (values: unknown, origin: string, options: LogOptions): void => {
      for (const [name, value] of Object.entries(values ?? {}))
        this.log(name, value as LogValue, options, origin, hook);
    };
    if (hook.endsWith('EpochEnd')) {
      const scalars = Object.entries(output).filter(
        ([, value]) => typeof value === 'number' || (value instanceof Tensor && value.numel() === 1),
      );
      logAll(Object.fromEntries(scalars), '.result', { logger: false });
    }
    if ('progress_bar' in output)
      warnOnce(`${hook} returned 'progress_bar', which is not shown. Write 'progressBar'.`);
    logAll(output.log, '.log', NO_OPTIONS);
    logAll(output.progressBar, '.progressBar', { logger: false, progBar: true });
  }

  /** The step values that the loggers have not had yet. Those of other ranks are not in it. */
  takeStepRow(): Metrics {
    const row: Metrics = {};
    for (const series of this.#current.series.values()) {
      const state = series.unsent && series.settings.logger && series.snapshot();
      if (state) row[stepName(state)] = state.latest;
      series.unsent = false;
    }
    return row;
  }

  /** Sends the latest step values to the loggers. With `sync`, every rank must be here. */
  *sendStep(step: number, sync: boolean): Task {
    const synced =
      sync && this.parts.strategy.worldSize > 1 ? yield* this.#gather(({ unsent }) => unsent) : [];
    const row = this.takeStepRow();
    this.#publishPending();
    for (const states of synced) {
      this.#publishStep(states[0], stepValue(states));
      if (states[0].settings.logger) row[stepName(states[0])] = stepValue(states);
    }
    yield* this.#send(row, step);
  }

  /** Computes the epoch's values over all ranks, which must all call it. A later call adds what end hooks logged. */
  *settle(): Task {
    const epochLog = this.#current;
    this.#publishPending();
    if (!epochLog.totals && epochLog === this.#evaluation) this.#shared.endLoaders();
    epochLog.totals ??= new Map();
    const pending = [...epochLog.series.values()].filter(
      ({ unsettled, settings }) => unsettled && settings.onEpoch,
    );
    for (const series of pending) {
      if (!series.metric) this.#publishOwnEpoch(epochLog, series);
    }
    for (const states of yield* this.#gather((series) => pending.includes(series))) {
      this.#publishEpoch(epochLog, states[0], epochValue(states));
    }
    const metrics = pending.filter(({ metric }) => metric);
    for (const { metric, setAside, loader } of metrics)
      if (!setAside) this.#shared.beforeCompute(metric!, loader);
    for (const [state, value] of yield* computeMetrics(metrics, this.parts.strategy))
      this.#publishEpoch(epochLog, state, value);
    for (const series of pending) series.unsettled = false;
  }

  /** Sends the epoch's values to the loggers and starts afresh. Gives the values of each of `loaders` loaders. */
  *closeEpoch(step: number, loaders = 0): Task<Metrics[]> {
    this.#publishPending();
    const totals = [...(this.#current.totals ?? [])];
    const pick = (wanted: (state: SeriesState) => boolean): Metrics =>
      Object.fromEntries(
        totals.filter(([, { state }]) => wanted(state)).map(([name, { value }]) => [name, value]),
      );
    this.#discard(this.#current);
    yield* this.#send(
      pick(({ settings }) => settings.logger),
      step,
    );
    return Array.from({ length: loaders }, (_, index) =>
      pick(({ loader }) => loader === null || loader === index),
    );
  }

  /** Forgets an evaluation that did not reach its end, so that its batches do not count in the next. */
  dropEvaluation(): void {
    this.#discard(this.#evaluation);
    this.setBatch();
  }

  /** The run ends. It resets the metric objects of an unfinished epoch, whose batches must not count in another run. */
  close(): void {
    this.setBatch();
    try {
      this.#publishPending();
    } finally {
      this.#discard(this.#training);
      this.#shared.close();
    }
  }

  /** Forgets everything. */
  clear(): void {
    this.#discard(this.#training);
    this.#discard(this.#evaluation);
    this.#published = { callback: {}, logged: {}, progressBar: {} };
    this.#loggedAt.clear();
  }

  /** A copy of the metrics and of the training epoch's running values. */
  stateDict(): LogbookState {
    const [training, evaluation] = [this.#training, this.#evaluation].map(({ series }) => [
      ...series.values(),
    ]);
    const epoch = saveEpoch(this.parts.hooks, training, evaluation);
    return { published: copy(this.published), loggedAt: Object.fromEntries(this.#loggedAt), epoch };
  }

  /** Puts back the metrics, and if the epoch goes on, its running values. */
  loadStateDict({ published, loggedAt = {}, epoch }: LogbookState, epochGoesOn = true): void {
    this.clear();
    this.#published = copy(published);
    this.#loggedAt = new Map(Object.entries(loggedAt));
    for (const series of loadEpoch(this.parts.hooks, epoch, epochGoesOn)) {
      if (epochGoesOn) this.#training.series.set(series.key, series);
      else series.metric?.reset();
    }
  }

  #open(key: string, name: string, loader: number | null, hook: string, options: LogOptions): Series {
    if (typeof name !== 'string' || name === '__proto__') {
      throw new TypeError(`log: expected a name for the value, received ${describe(name)}.`);
    }
    const suffix = loader === null ? '' : `/dataloader_idx_${loader}`;
    const series = new Series({ key, name, suffix, loader, settings: logSettings(name, hook, options) });
    this.#current.series.set(key, series);
    return series;
  }

  #discard(epochLog: EpochLog): void {
    for (const series of epochLog.series.values()) {
      series.release();
      series.metric?.reset();
    }
    epochLog.series.clear();
    epochLog.totals = undefined;
    if (epochLog === this.#evaluation) this.#shared.endEvaluation();
  }

  /** For each `syncDist` name that any rank wants combined, the states of the ranks that have it. */
  *#gather(wanted: (series: Series) => boolean): Task<SeriesState[][]> {
    const own = [...this.#current.series.values()].filter(
      (s) => s.settings.syncDist && !s.metric && wanted(s),
    );
    const byKey = new Map<string, SeriesState[]>();
    for (const state of (yield* wait(
      this.parts.strategy.allGatherObject(own.map((s) => s.snapshot())),
    )).flat()) {
      byKey.set(state.key, [...(byKey.get(state.key) ?? []), state]);
    }
    return [...byKey.values()];
  }

  /** Values are published only when somebody needs them, because reading one waits for its device. */
  #publishPending(): void {
    for (const epochLog of [this.#training, this.#evaluation]) {
      for (const series of epochLog.series.values()) {
        if (!series.unpublished) continue;
        series.unpublished = false;
        if (epochLog.totals && !series.metric) this.#publishOwnEpoch(epochLog, series);
        else if (series.settings.onStep) {
          const state = series.snapshot();
          this.#publishStep(state, state.latest);
        }
      }
    }
  }

  #publishOwnEpoch(epochLog: EpochLog, series: Series): void {
    const state = series.snapshot();
    this.#publishEpoch(epochLog, state, epochValue([state]));
  }

  #publishStep(state: SeriesState, value: number): void {
    const batch = this.#training.series.get(state.key)?.latestBatch;
    this.#publish(state, stepName(state), value, batch);
  }

  #publishEpoch(epochLog: EpochLog, state: SeriesState, value: number): void {
    if (!state.settings.onEpoch) return;
    const name = `${state.name}${state.settings.onStep ? '_epoch' : ''}${state.suffix}`;
    const earlier = epochLog.totals?.get(name)?.state.settings.logger;
    // A name that a hook returns both for the loggers and for the progress bar still reaches the loggers.
    if (state.settings.logger || !earlier) epochLog.totals?.set(name, { value, state });
    this.#publish(state, name, value);
  }

  #publish({ name, suffix, settings }: SeriesState, fullName: string, value: number, batch?: number): void {
    const at = batch === undefined ? { globalStep: this.parts.progress.globalStep } : { batch };
    this.#loggedAt.set(name + suffix, at).set(fullName, at);
    const { callback, logged, progressBar } = this.#published;
    callback[name + suffix] = callback[fullName] = value;
    if (settings.logger) logged[fullName] = value;
    if (settings.progBar) progressBar[fullName] = value;
  }

  *#send(row: Metrics, step: number): Task {
    const { loggers, strategy, state, progress } = this.parts;
    if (!strategy.isGlobalZero || state.stage === 'sanity_check' || Object.keys(row).length === 0) return;
    // A value logged under the name 'step' replaces the step itself.
    const { step: ownStep, ...values } = row;
    if (ownStep === undefined) values.epoch ??= progress.currentEpoch;
    this.parts.observer?.logged(values, ownStep ?? step);
    for (const logger of loggers) {
      yield* wait(logger.logMetrics({ ...values }, ownStep ?? step));
      yield* wait(logger.save?.());
    }
  }
}

function stepName({ name, suffix, settings }: SeriesState): string {
  return `${name}${settings.onEpoch ? '_step' : ''}${suffix}`;
}

function copy({ callback, logged, progressBar }: Published): Published {
  return { callback: { ...callback }, logged: { ...logged }, progressBar: { ...progressBar } };
}
