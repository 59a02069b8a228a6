// The Trainer's options under today's names, and the arguments and results of its four methods.
import type { Duration } from '../../common/duration';
import type { Callback, GradientClipAlgorithm, Logger, Metrics, Profiler } from '../../core';
import type { HardwareOptions } from '../../strategies/connector';

/** Options of the Trainer. For a number of batches, a whole number is a count and anything below 1 a fraction. */
export interface CurrentOptions extends HardwareOptions {
  /** `-1` for no limit. Default: 1000, unless `maxSteps` or `maxTime` is set. */
  maxEpochs?: number;
  /** A request to stop waits for this many epochs. */
  minEpochs?: number;
  /** The limit on optimizer steps. Default: `-1`, none. */
  maxSteps?: number;
  /** A request to stop waits for this many optimizer steps. */
  minSteps?: number;
  /** The limit on the time spent training. */
  maxTime?: Duration;
  /** Run this many batches of each loop (`true` is 1), with no logs or checkpoints. */
  fastDevRun?: boolean | number;

  /** How much of the training data makes an epoch. Default: all. */
  limitTrainBatches?: number;
  /** How much of each validation loader to use; 0 turns validation off. Default: all. */
  limitValBatches?: number;
  /** How much of each test loader to use. Default: all. */
  limitTestBatches?: number;
  /** How much of each prediction loader to use. Default: all. */
  limitPredictBatches?: number;
  /** Train and validate on this much of the data, the same in every epoch. */
  overfitBatches?: number;
  /** Validate after this many training batches, this fraction of an epoch, or this much time. Default: an epoch. */
  valCheckInterval?: number | Duration;
  /** With `null`, `valCheckInterval` counts batches across epochs. Default: 1. */
  checkValEveryNEpoch?: number | null;
  /** Validation batches to run before training; `-1` for all. Default: 2. */
  numSanityValSteps?: number;
  /** Ask for the training and validation loaders again after this many epochs. Default: 0, never. */
  reloadDataloadersEveryNEpochs?: number;
  /** Divide each `DataLoader` among the ranks. Default: true. */
  useDistributedSampler?: boolean;

  /** Batches for each optimizer step. Together they act as one large batch. Default: 1. */
  accumulateGradBatches?: number;
  /** The norm or value at which gradients are clipped. */
  gradientClipVal?: number;
  /** Default: `'norm'`. */
  gradientClipAlgorithm?: GradientClipAlgorithm;
  /** Compute batch norm's statistics over all ranks. */
  syncBatchnorm?: boolean;

  /** Callbacks, called in this order, except that checkpoints come last. */
  callbacks?: Callback | readonly Callback[];
  /** `false` for none. Default: a logger that writes under `defaultRootDir`. */
  logger?: boolean | Logger | readonly Logger[];
  /** Steps between writes to the loggers. Default: 50. */
  logEveryNSteps?: number;
  /** Send `hparams` to the loggers. Default: true. */
  enableAutologHparams?: boolean;
  /** Add a `ModelCheckpoint` if `callbacks` has none. Default: true. */
  enableCheckpointing?: boolean;
  /** Show progress, and print the results of `validate` and `test`. Default: true. */
  enableProgressBar?: boolean;
  /** Print the model's layers as `fit` starts. Default: true. */
  enableModelSummary?: boolean;
  /** Measures the time of each hook, as a table or as a Chrome trace, or with `'pytorch'` of each operator. */
  profiler?: 'simple' | 'trace' | 'pytorch' | Profiler;
  /** Turn off everything that costs time and is not training: logs, checkpoints, progress and the sanity check. */
  barebones?: boolean;
  /** Where logs and checkpoints go. Default: the working directory. */
  defaultRootDir?: string;

  /**
   * Capture the steps and replay them natively. `'exact'` gives eager mode's bits, and `true` also uses Fulmen's own
   * CPU kernels, which round differently. Default: as `torch.compile` has marked the model, and otherwise off.
   */
  compile?: boolean | 'exact';
  /** Refuse (or with `'warn'`, warn of) operators that are not repeatable, during the Trainer's runs. */
  deterministic?: boolean | 'warn';
  /** Let cuDNN time its algorithms and pick the fastest, during the Trainer's runs. */
  benchmark?: boolean;
  /** Fail at the first backward function that returns NaN. It is slow. */
  detectAnomaly?: boolean;
  /** Run `validate`, `test` and `predict` in inference mode, rather than only without gradients. Default: true. */
  inferenceMode?: boolean;
}

/** Options of `fit`, `validate`, `test` and `predict`. */
export interface RunOptions {
  /** A checkpoint to start from: its path, `'last'` for the newest, or `'best'` for the best monitored one. */
  ckptPath?: string | null | undefined;
  /** Changes nothing: loading a checkpoint never runs code. */
  weightsOnly?: boolean | null;
  /** Stops the run after the current step. `fit` then saves a checkpoint and resolves; the others reject. */
  signal?: AbortSignal;
}

/** Options of `validate` and `test`. */
export interface EvaluateOptions extends RunOptions {
  /** Print the results. Default: `enableProgressBar`. */
  verbose?: boolean;
}

/** Options of `predict`. */
export interface PredictOptions extends RunOptions {
  /** With `false` nothing is kept, for a callback that writes each batch's output. Default: true. */
  returnPredictions?: boolean | null;
}

/** What `fit` resolves to. */
export interface FitResult {
  /** `'stopped'` after an `AbortSignal`, SIGINT or SIGTERM. */
  status: 'finished' | 'stopped';
  /** Complete epochs, those before a resume included. */
  epochs: number;
  /** Optimizer steps. */
  steps: number;
  /** The last value of everything logged. */
  metrics: Metrics;
  /** The checkpoint written on stopping, or else the checkpoint callback's best. */
  checkpointPath: string | undefined;
}
