// What `configureOptimizers` may return.
import type { Optimizer } from '../optim';
import type { LRScheduler } from '../optim/lr-scheduler';
import type { Tensor } from '../tensor';

/** A scheduler and when the Trainer steps it. */
export interface LRSchedulerConfig {
  scheduler: LRScheduler;
  /** Count epochs or optimizer steps. Default: `'epoch'`. */
  interval: 'epoch' | 'step';
  /** Step once in this many intervals. Default: 1. */
  frequency: number;
  /** Step after validation, with the monitored metric. Default: true for `ReduceLROnPlateau`. */
  reduceOnPlateau: boolean;
  /** The logged metric that such a scheduler follows. */
  monitor: string | undefined;
  /** Fail, rather than warn, when that metric was not logged. Default: true. */
  strict: boolean;
  /** The name under which `LearningRateMonitor` logs the rate. */
  name: string | undefined;
}

/** A scheduler alone, or with the settings that differ from the defaults. */
export type SchedulerSpec =
  | LRScheduler
  | (Partial<Omit<LRSchedulerConfig, 'interval'>> & {
      scheduler: LRScheduler;
      // An inferred return type widens 'step' to string, which must still compile.
      interval?: LRSchedulerConfig['interval'] | (string & {});
    });

/** An optimizer with its scheduler. */
export interface OptimizerSpec {
  optimizer: Optimizer;
  lrScheduler?: SchedulerSpec;
  monitor?: string;
}

/** One optimizer or {@link OptimizerSpec}, a list of either, `[optimizers, schedulers]`, or `null` for none. */
export type OptimizerConfiguration =
  | Optimizer
  | OptimizerSpec
  | readonly (Optimizer | OptimizerSpec)[]
  | readonly (readonly (Optimizer | SchedulerSpec)[])[]
  | null;

/** Runs the step and its backward pass, and returns the loss. */
export type Closure = () => Tensor | null;

/** Clip by the norm of all gradients together, or each element by its value. */
export type GradientClipAlgorithm = 'norm' | 'value';
