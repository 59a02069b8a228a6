// One training batch between its hooks, as `fit` and `trainer.runTrainingBatch` run it.
import type { Step, Task } from '../../common/task';
import type { Collectives, Profiler } from '../../core';
import type { HookName } from '../../core/hook-table';
import { defines, type Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { Optimization } from '../optimization/optimization';

interface BatchParts {
  hooks: Hooks;
  /** What calls the two batch hooks: in `fit`, the cursor. */
  caller: { call(hook: HookName, ...args: unknown[]): Step<unknown> };
  logbook: Logbook;
  optimization: Optimization;
  strategy: Collectives;
  profiler: Profiler | undefined;
}

/** Trains on batches that are on their device. */
export class TrainingBatch {
  constructor(private readonly parts: BatchParts) {}

  /**
   * Gives the step's output, or `undefined` if `onTrainBatchStart` has ended the epoch on any rank. `closes` says
   * whether the optimizers step, and `onTrained` runs before `onTrainBatchEnd`.
   */
  *run(
    batch: unknown,
    batchIdx: number,
    closes: boolean,
    onTrained?: (output: object) => Step,
  ): Task<object | undefined> {
    const { hooks, caller, logbook, optimization, strategy, profiler } = this.parts;
    logbook.setBatch(batch);
    const endsEpoch = (yield* caller.call('onTrainBatchStart', batch, batchIdx)) === -1;
    if (defines(hooks.module, 'onTrainBatchStart') && strategy.reduceBooleanDecision(endsEpoch, false))
      return;

    profiler?.start('runTrainingBatch');
    const output = optimization.runBatch(batch, batchIdx, closes) as object;
    profiler?.stop('runTrainingBatch');
    if (onTrained) yield* onTrained(output);

    yield* caller.call('onTrainBatchEnd', output, batch, batchIdx);
    logbook.setBatch();
    return output;
  }

  /** Calls `onTrainBatchEnd` for the batch that a run was in when its checkpoint was written. */
  *finishResumed(output: unknown, batch: unknown, batchIdx: number): Task {
    const { caller, logbook } = this.parts;
    logbook.setBatch(batch);
    yield* caller.call('onTrainBatchEnd', output, batch, batchIdx);
    logbook.setBatch();
  }

  /** Steps the optimizers on what an epoch's early end has left in their windows. Gives whether there was any. */
  closeWindows(batchIdx: number): boolean {
    return this.parts.optimization.closeWindows(batchIdx);
  }
}
