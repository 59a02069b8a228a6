// What the step hooks return, and the options of `log`.
import type { Metric } from '../metrics';
import type { Tensor } from '../tensor';

/** A number, a boolean (as 0 or 1), a tensor of one element, or a metric object. */
export type LogValue = number | boolean | Tensor | Metric<unknown>;

/** How the values of an epoch, or of several ranks, become one. */
export type ReduceFx = 'mean' | 'sum' | 'max' | 'min';

/** Options of `log` and `logDict`. */
export interface LogOptions {
  /** Show the value in the progress bar. Default: false. */
  progBar?: boolean;
  /** Send the value to the loggers. Default: true. */
  logger?: boolean | null;
  /** Record each step's value. Default: true in the hooks of a training batch. */
  onStep?: boolean | null;
  /** Record the epoch's value. Default: true in all other hooks. */
  onEpoch?: boolean | null;
  /** Default: `'mean'`, weighted by batch size. */
  reduceFx?: ReduceFx;
  /** Combine the value over all ranks. Default: false. */
  syncDist?: boolean;
  /** With several loaders, end the name in `/dataloader_idx_<n>`. Default: true. */
  addDataloaderIdx?: boolean;
  /** The value's weight in a mean. Default: the first size of the batch's first tensor. */
  batchSize?: number | null;
  /** The value is logged on rank 0 alone, and is never combined over ranks. Default: false. */
  rankZeroOnly?: boolean;
  /** Only `false`: what is logged becomes a number. */
  enableGraph?: false;
  /** Only `null`: values are combined over all ranks. */
  syncDistGroup?: null;
  /** Never needed, because a metric object is found among the module's fields. */
  metricAttribute?: string | null;
}

/** The long form of a step's result. Further keys are passed on to the batch-end and epoch-end hooks. */
export interface StepResult {
  /** What automatic optimization minimises. */
  loss?: Tensor | null;
  /** What the loss is a mean over, such as a count of tokens. Default: the batch size. */
  weight?: number | Tensor;
  /** Values for the loggers. */
  log?: Record<string, LogValue>;
  /** Values for the progress bar. */
  progressBar?: Record<string, LogValue>;
  /** The state that truncated BPTT hands to the next split. */
  hiddens?: unknown;
  [key: string]: unknown;
}

/** What `trainingStep` returns: the loss, an object with it, or nothing to skip the batch. */
export type StepOutput = Tensor | StepResult | null | undefined | void;
