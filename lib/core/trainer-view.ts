// The Trainer as modules and callbacks see it. The class itself, which has more, lives in `trainer/`.
import type { GradScaler } from '../amp';
import type { Duration } from '../common/duration';
import type { StateDict } from '../nn';
import type { Optimizer } from '../optim';
import type { Command } from '../process';
import type { Device, Tensor } from '../tensor';
import type { Callback, CheckpointCallback, EarlyStoppingCallback, ProgressBarCallback } from './callback';
import type { EvaluationData, LightningDataModule, TrainingData } from './data-module';
import type { LightningModule } from './lightning-module';
import type { Logger } from './logger';
import type { GradientClipAlgorithm, LRSchedulerConfig } from './optimizers';
import type { Profiler } from './profiler';
import type { LogOptions, LogValue, ReduceFx } from './step-output';
import type { Awaitable, Metrics, RunningStage, TrainerFn } from './types';

/** What a Trainer is doing. */
export interface TrainerState {
  /** `'interrupted'` after a signal or an error. */
  status: 'initializing' | 'running' | 'finished' | 'interrupted';
  /** The method that is running, or last ran. */
  fn: TrainerFn | undefined;
  /** The loop that is running, if one is. */
  stage: RunningStage | undefined;
}

/** Communication between ranks. Every rank must make the same calls in the same order. */
export interface Collectives {
  /** The device that this rank's model is on. */
  readonly rootDevice: Device;
  /** @internal */
  readonly globalRank: number;
  /** @internal */
  readonly worldSize: number;
  /** @internal The whole model's weights, at least on rank 0. */
  modelState(): Awaitable<StateDict>;
  /** @internal Gives the model the weights that rank 0 passes, where they are sharded. */
  loadModelState(state: StateDict, strict: boolean): Awaitable<void>;
  /** Waits until every rank is here. */
  barrier(name?: string): Awaitable<void>;
  /** Gives every rank the value of rank `src`. */
  broadcast<T>(value: T, src?: number): Awaitable<T>;
  /** Gives every rank's value, in rank order. Values are plain data and tensors. */
  allGatherObject<T>(value: T): Awaitable<T[]>;
  /** Stacks every rank's tensor along a new first dimension; in one process it is returned as it is. */
  allGather(tensor: Tensor): Tensor;
  /** Combines every rank's tensor, element by element. */
  reduce(tensor: Tensor, reduceOp?: ReduceFx): Tensor;
  /** Whether all ranks decided so, or with `all: false` whether any did. */
  reduceBooleanDecision(decision: boolean, all?: boolean): boolean;
  /** Deletes a checkpoint, on rank 0. */
  removeCheckpoint(path: string): Awaitable<void>;
  /** @internal Waits for what this rank is writing in the background. */
  flushCheckpoints(): Awaitable<void>;
  /** @internal The `CheckpointIO`, for work that rank 0 does alone. */
  readonly checkpointIo: {
    loadCheckpoint(path: string): Awaitable<unknown>;
    flush?(): Awaitable<void>;
    whenStored?(): Promise<void>;
    checkFolder?(call: string, folder: string): Awaitable<void>;
  };
}

/** For a metric that is older than the weights: whether a training step logs it, or the end of an epoch or a validation. */
export type Staleness = 'step' | 'epoch';

/** A throwaway training run: see {@link TrainerView.rehearse}. */
export interface Rehearsal {
  /** How many optimizer steps it takes. */
  maxSteps: number;
  /** The only callbacks that it calls. They may end it early through `shouldStop`. */
  callbacks: readonly Callback[];
}

/** @internal Throwaway runs of the present call, at whatever batch size its hooks give. */
export interface BatchTrials {
  /** Whether the loaders came with the call, and so cannot be made again. */
  readonly hasFixedLoaders: boolean;
  /** The batch size from which one batch holds all the data, and the largest that still gives a batch. */
  sizes(): { enough: number; most: number };
  /** Asks the hooks for the run's loaders again. */
  reload(): Promise<void>;
  /** Runs a few steps that leave no trace, and gives false if the run was stopped meanwhile. */
  run(steps: number): Promise<boolean>;
  /** Asks the module for its optimizers again, before `fit` has trained. */
  configureOptimizers(): Promise<void>;
}

/** The Trainer as hooks see it. */
export interface TrainerView {
  /** What the Trainer is doing. */
  readonly state: Readonly<TrainerState>;
  /** Whether the training loop is running, and not a validation inside it. */
  readonly training: boolean;
  /** Whether the short validation before training is running. */
  readonly sanityChecking: boolean;
  /** Whether validation is running, in `fit` or `validate`. The sanity check does not count. */
  readonly validating: boolean;
  /** Whether the test loop is running. */
  readonly testing: boolean;
  /** Whether `validating` or `testing`. */
  readonly evaluating: boolean;
  /** Whether the prediction loop is running. */
  readonly predicting: boolean;
  /** Whether a signal or an error ended the run. */
  readonly interrupted: boolean;
  /** Whether SIGTERM has reached this process during the run. */
  readonly receivedSigterm: boolean;
  /** Set it to end `fit` at the next optimizer step, once `minEpochs` and `minSteps` are met. One rank is enough. */
  shouldStop: boolean;
  /** @internal Whether this validation or epoch end is one that a `fit` runs only because it is stopping. */
  readonly isWindingDown: boolean;

  /** The number of epochs that are complete. */
  readonly currentEpoch: number;
  /** Optimizer steps so far. */
  readonly globalStep: number;
  /** The step under which metrics reach the loggers: batches so far that ended an accumulation window. */
  readonly loggerStep: number;
  /** Whether the training batch is the epoch's last. */
  readonly isLastBatch: boolean;
  /** Whether the training batch only adds to the gradients, with no optimizer step. */
  readonly isAccumulating: boolean;
  /** Where the samples of the validation, test or prediction batch lie in their dataset. A stream's lie nowhere. */
  readonly batchIndices: readonly number[];

  /** `-1` or `undefined` for no limit. */
  readonly maxEpochs: number | undefined;
  /** A request to stop waits for this many epochs. */
  readonly minEpochs: number | undefined;
  /** `-1` for no limit. */
  readonly maxSteps: number;
  /** A request to stop waits for this many optimizer steps. */
  readonly minSteps: number | undefined;
  /** The number of batches of a fast development run, or 0. */
  readonly fastDevRun: number;
  /** A count of batches, a fraction below 1, or `Infinity` for all. */
  readonly limitTrainBatches: number;
  /** As `limitTrainBatches`, for each validation loader. */
  readonly limitValBatches: number;
  /** As `limitTrainBatches`, for each test loader. */
  readonly limitTestBatches: number;
  /** As `limitTrainBatches`, for each prediction loader. */
  readonly limitPredictBatches: number;
  /** How much of the data is used for overfitting, or 0. */
  readonly overfitBatches: number;
  /** Validation batches to run before training; `-1` for all. */
  readonly numSanityValSteps: number;
  /** The batches, fraction of an epoch or time between validations, or `undefined` for an epoch. */
  readonly valCheckInterval: number | Duration | undefined;
  /** Epochs after which the loaders are asked for again, or 0. */
  readonly reloadDataloadersEveryNEpochs: number;
  /** Whether all that is not training is turned off. */
  readonly barebones: boolean;
  /** Steps between writes to the loggers. */
  readonly logEveryNSteps: number;
  /** Epochs between validations, or `null` if `valCheckInterval` counts batches across epochs. */
  readonly checkValEveryNEpoch: number | null;
  /** Whether validation runs at all during `fit`. */
  readonly enableValidation: boolean;
  /** Whether validation runs exactly once in every epoch, at its end. */
  readonly validatesOncePerEpoch: boolean;
  /** Batches in an accumulation window. It may be changed as an epoch starts. */
  accumulateGradBatches: number;
  /** The norm or value at which gradients are clipped. */
  readonly gradientClipVal: number | undefined;
  /** Which of the two `gradientClipVal` is. */
  readonly gradientClipAlgorithm: GradientClipAlgorithm | undefined;
  /** Such as `'32-true'` or `'bf16-mixed'`. */
  readonly precision: string;
  /** What that precision does to a batch and around a forward pass, for a callback that runs the model itself. */
  readonly precisionPlugin: { convertInput(batch: unknown): unknown; forwardContext<T>(step: () => T): T };
  /** The gradient scaler of `'16-mixed'`. */
  readonly scaler: GradScaler | undefined;

  /** The training data as it was given or as its hook returned it, from `configureOptimizers` on. */
  readonly trainDataloader: TrainingData | undefined;
  /** The validation data, once its loop has asked for it. */
  readonly valDataloaders: EvaluationData | undefined;
  /** The test data, once its loop has asked for it. */
  readonly testDataloaders: EvaluationData | undefined;
  /** The data to predict on, once its loop has asked for it. */
  readonly predictDataloaders: EvaluationData | undefined;
  /** Batches in an epoch after limits; `Infinity` where a loader has no length. */
  readonly numTrainingBatches: number;
  /** As `numTrainingBatches`, for each loader. */
  readonly numSanityValBatches: readonly number[];
  /** Batches of each validation loader, after limits. */
  readonly numValBatches: readonly number[];
  /** Batches of each test loader, after limits. */
  readonly numTestBatches: readonly number[];
  /** Batches of each prediction loader, after limits. */
  readonly numPredictBatches: readonly number[];
  /** Optimizer steps in the whole of `fit`. It can be read from `configureOptimizers` on. */
  readonly estimatedSteppingBatches: number;

  /** The latest of everything logged. Reading any of the three waits for the device. */
  readonly callbackMetrics: Metrics;
  /** The latest of what was logged for the loggers. */
  readonly loggedMetrics: Metrics;
  /** The latest of what was logged with `progBar`. */
  readonly progressBarMetrics: Metrics;
  /** @internal Gives nothing if the value of `name` in `callbackMetrics` is that of the present weights. */
  stalenessOf(name: string): Staleness | undefined;

  /** The model of this run, or of the last. */
  readonly lightningModule: LightningModule;
  /** The same, since no strategy wraps the model; `undefined` before the first run. */
  readonly model: LightningModule | undefined;
  /** The run's data module, if it was given one. */
  readonly datamodule: LightningDataModule | undefined;
  /** What `configureOptimizers` returned, from `onPretrainRoutineStart` on. */
  readonly optimizers: readonly Optimizer[];
  /** The loops read this list afresh each time, so a callback may replace its items. */
  readonly lrSchedulerConfigs: LRSchedulerConfig[];
  /** All callbacks, the default ones included, in the order that they are called. */
  readonly callbacks: readonly Callback[];
  /** The first of `checkpointCallbacks`. */
  readonly checkpointCallback: CheckpointCallback | undefined;
  /** The callbacks whose role is `'checkpoint'`. */
  readonly checkpointCallbacks: readonly CheckpointCallback[];
  /** The first of `earlyStoppingCallbacks`. */
  readonly earlyStoppingCallback: EarlyStoppingCallback | undefined;
  /** The callbacks that are an `EarlyStopping`. */
  readonly earlyStoppingCallbacks: readonly EarlyStoppingCallback[];
  /** The callback that shows progress. */
  readonly progressBarCallback: ProgressBarCallback | undefined;
  /** The first of `loggers`. */
  readonly logger: Logger | undefined;
  /** All loggers. Only rank 0 calls them. */
  readonly loggers: readonly Logger[];
  /** What the `profiler` option selected. */
  readonly profiler: Profiler | undefined;

  /** Communication with the other ranks. */
  readonly strategy: Collectives;
  /** The number of machines. */
  readonly numNodes: number;
  /** The number of devices on each machine. */
  readonly numDevices: number;
  /** Their indices. */
  readonly deviceIds: readonly number[];
  /** The options of a `DistributedSampler` for this rank, or `undefined` in a job of one process. */
  readonly distributedSamplerKwargs: { numReplicas: number; rank: number } | undefined;
  /** This process's number in the whole job. */
  readonly globalRank: number;
  /** This process's number on its machine. */
  readonly localRank: number;
  /** This machine's number in the job. */
  readonly nodeRank: number;
  /** The number of processes in the job. */
  readonly worldSize: number;
  /** Whether this is rank 0, the process that writes logs and checkpoints. */
  readonly isGlobalZero: boolean;

  /** The absolute path under which logs and checkpoints go by default. */
  readonly defaultRootDir: string;
  /** The first logger's folder, or `defaultRootDir`. From `setup` on it is the same on every rank. */
  readonly logDir: string;
  /** The checkpoint that this run started from. */
  readonly ckptPath: string | undefined;

  /** Writes a checkpoint, while training waits. In a hook every rank must call it; rank 0 writes. */
  saveCheckpoint(path: string, options?: { weightsOnly?: boolean | null } | boolean | null): Promise<void>;
  /**
   * Trains for a few steps with no validation, loggers or schedulers, then puts back the weights, optimizers,
   * counters and random state. Call it from `onPretrainRoutineStart` or an epoch's start.
   */
  rehearse(rehearsal: Rehearsal): Promise<void>;
  /** @internal What a `BatchSizeFinder` works with, during a run. */
  batchTrials(): BatchTrials;
  /** Prints on the first process of each machine, clear of the progress bar. */
  print(...values: unknown[]): void;
  /** @internal What another process runs to join `request` as a rank. It rejects, naming what cannot travel. */
  spawnCommand(request: RunRequest): Promise<Command>;
}

/** The services behind a module's own `log`, `manualBackward` and so on. */
export interface ModuleHost {
  readonly trainer: TrainerView;
  log(name: string, value: LogValue, options: LogOptions | undefined): void;
  /** The optimizers, with a `step` that goes through the strategy and counts as a global step. */
  steppingOptimizers(): readonly Optimizer[];
  manualBackward(loss: Tensor, options: BackwardOptions | undefined): void;
  clipGradients(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void;
}

/** Options of `manualBackward`, as `Tensor.backward` takes them. */
export interface BackwardOptions {
  gradient?: Tensor;
  retainGraph?: boolean;
  createGraph?: boolean;
  inputs?: Tensor[];
}

/** A call of the Trainer. Another process joins it with `new Trainer(trainerOptions)[fn](model, ...args)`. */
export interface RunRequest {
  fn: TrainerFn;
  model: LightningModule;
  /** The data and the run's options, less its `AbortSignal`. */
  args: readonly unknown[];
  /** The run's data module, which may be that of an earlier run and so not among `args`. */
  datamodule?: LightningDataModule;
  /** The Trainer's options under today's names. `callbacks` are the user's, without the defaults. */
  trainerOptions: Readonly<Record<string, unknown>>;
}
