// The state that one Trainer's loops share. `Trainer` is its public face.
import { MisconfigurationError } from '../common/errors';
import type {
  Callback,
  LightningDataModule,
  LightningModule,
  Logger,
  LRSchedulerConfig,
  Metrics,
  Profiler,
  TrainerState,
  TrainerView,
} from '../core';
import type { Optimizer } from '../optim';
import type { Strategy } from '../strategies';
import type { Call } from './call-arguments';
import { Hooks } from './hooks';
import { Logbook, type LogbookState } from './logging/logbook';
import { BatchScopes } from './loops/batch-scopes';
import { Feeds } from './loops/feeds';
import { Optimization } from './loops/optimization';
import { Progress } from './progress';
import { RandomStream } from './random-stream';
import type { RankState } from './checkpoints/rank-state';
import type { Settings } from './settings';
import { Pacer } from './task';

/** Hears what a run writes, whichever loggers and `CheckpointIO` it has. */
export interface RunObserver {
  /** The loggers are being given a row. */
  logged(metrics: Metrics, step: number): void;
  /** A checkpoint is written. */
  saved(path: string, weightsOnly: boolean): void;
}

/** Everything that a Trainer knows. */
export class Context {
  readonly state: TrainerState = { status: 'initializing', fn: undefined, stage: undefined };
  progress = new Progress();
  /** A request to end `fit`, from a hook. */
  shouldStop = false;
  /** The run's `AbortSignal`, and whether SIGINT or SIGTERM has come. */
  signal: AbortSignal | undefined;
  receivedSignal = false;
  receivedSigterm = false;
  /** This rank's state where training paused, or is about to resume. Hooks in between do not disturb it. */
  pausedAt: RankState | undefined;
  /** That of every rank as `fit` ended, for a checkpoint taken after spawned ranks have gone. */
  pausedRanks: RankState[] | undefined;
  /** What had been logged when `fit` ended inside an epoch, for a second `fit` that goes on with it. */
  unfinishedEpoch: LogbookState | undefined;
  /** The same of every rank, for those that are spawned anew. A failure leaves none. */
  unfinishedRanks: LogbookState[] | undefined;
  /** Whether the counters are those of a `fit` of this module, and whether any module has had one. */
  hasFittedModule = false;
  hasFitted = false;

  datamodule: LightningDataModule | undefined;
  callbacks: readonly Callback[] = [];
  /** The Trainer's own callbacks, while a module's are mixed in with them. */
  plainCallbacks: readonly Callback[] | undefined;
  loggers: readonly Logger[] = [];
  profiler: Profiler | undefined;
  observer: RunObserver | undefined;
  /** `undefined` until `configureOptimizers` has run. */
  optimizers: readonly Optimizer[] | undefined;
  schedulers: LRSchedulerConfig[] = [];
  /** The folder that all ranks agreed on for this run. */
  logDir: string | undefined;
  ckptPath: string | undefined;
  batchIndices: readonly number[] = [];

  readonly hooks = new Hooks(this);
  readonly logbook = new Logbook(this);
  readonly feeds = new Feeds(this);
  readonly optimization = new Optimization(this);
  readonly scopes = new BatchScopes(this);
  readonly random = new RandomStream();
  readonly pacer = new Pacer();
  #module: LightningModule | undefined;

  constructor(
    readonly trainer: TrainerView,
    public settings: Settings,
    readonly strategy: Strategy,
  ) {}

  /** The module of the current run, or of the last. */
  get module(): LightningModule {
    if (this.#module) return this.#module;
    throw new MisconfigurationError(
      'Trainer: there is no model yet. Pass one to fit, validate, test or predict first.',
    );
  }

  /** Takes up a call of the Trainer. A second `fit` of the same model goes on from where the first ended. */
  begin({ fn, model, datamodule, data, options }: Call): void {
    const isSameModel = model === this.#module;
    this.datamodule = datamodule ?? (isSameModel && fn !== 'fit' ? this.datamodule : undefined);
    this.signal = options.signal ?? undefined;
    this.shouldStop = this.receivedSignal = this.receivedSigterm = false;
    this.hasFittedModule &&= isSameModel;
    if (!this.hasFittedModule) this.unfinishedEpoch = undefined;
    else if (this.progress.next !== 'epochStart' && !this.unfinishedEpoch) {
      this.unfinishedEpoch = this.pausedAt?.logbook ?? this.logbook.stateDict();
      this.unfinishedRanks = this.pausedRanks?.map(({ logbook }) => logbook);
    }
    if (fn === 'fit' && !this.hasFittedModule) this.progress = new Progress();
    if (fn === 'fit' || !isSameModel) {
      this.optimizers = this.pausedAt = this.pausedRanks = undefined;
      this.schedulers = [];
    }
    if (fn === 'fit') Object.assign(this.progress, this.progress.stateDict());
    this.attach(model, this.callbacks);
    this.feeds.begin(fn, data);
  }

  /** Makes `module` and `callbacks` the ones whose hooks are called. */
  attach(module: LightningModule, callbacks: readonly Callback[]): void {
    this.#module = module;
    this.callbacks = callbacks;
    this.hooks.callbacks = callbacks.filter(
      ({ rankZeroOnly }) => !rankZeroOnly || this.strategy.isGlobalZero,
    );
    this.hooks.owners = [...this.hooks.callbacks, module];
  }
}
