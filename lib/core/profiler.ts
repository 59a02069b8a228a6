// The interface through which a Trainer reports where its time goes.
import { isThenable } from '../common/values';
import type { Module } from '../nn';
import type { Awaitable, TrainerFn } from './types';

/** What a profiler is told about the run that it measures. */
export interface ProfilerContext {
  stage: TrainerFn;
  /** This process's rank on its machine, or `undefined` when it is the only one. */
  localRank: number | undefined;
  logDir: string;
}

/**
 * Base class of profilers. Actions nest, and are named `[LightningModule]Net.trainingStep`,
 * `[Callback]Timer.onTrainStart`, `runTrainingEpoch`, `runTrainingBatch`, `trainDataloaderNext` and so on.
 */
export abstract class Profiler {
  /** Marks the start of an action. */
  abstract start(action: string): void;

  /** Marks the end of the action that was started under this name. */
  abstract stop(action: string): void;

  /** Called as a run starts. */
  setup?(context: ProfilerContext): Awaitable<void>;

  /** @internal Called after `setup`, with the run's model. */
  watchModule?(module: Module): void;

  /** Called when a run has finished: prints or writes the report. */
  describe?(): Awaitable<void>;

  /** Called as a run ends, also after a failure. */
  teardown?(stage: TrainerFn): Awaitable<void>;

  /** Measures `fn` as one action, until its promise settles if it returns one. */
  profile<T>(action: string, fn: () => T): T {
    const stop = (): void => this.stop(action);
    let result: T | undefined;
    this.start(action);
    try {
      return (result = fn());
    } finally {
      if (isThenable(result)) result.then(stop, stop);
      else stop();
    }
  }
}
