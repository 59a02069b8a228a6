// One training batch between its hooks, as `fit` and `trainer.runTrainingBatch` run it.
import type { Task } from '../../common/task';
import type { Collectives, Profiler } from '../../core';
import { defines, type Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { Optimization } from '../optimization/optimization';

interface BatchParts {
  hooks: Hooks;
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
    onTrained?: (output: object) => void,
  ): Task<object | undefined> {
    const { hooks, logbook, optimization, strategy, profiler } = this.parts;
    logbook.setBatch(batch);
    const endsEpoch = (yield* hooks.call('onTrainBatchStart', batch, batchIdx)) === -1;
    if (defines(hooks.module, 'onTrainBatchStart') && strategy.reduceBooleanDecision(endsEpoch, false))
      return;

    profiler?.start('runTrainingBatch');
    const output = optimization.runBatch(batch, batchIdx, closes) as object;
    profiler?.stop('runTrainingBatch');
    onTrained?.(output);

    yield* hooks.call('onTrainBatchEnd', output, batch, batchIdx);
    logbook.setBatch();
    return output;
  }
}
