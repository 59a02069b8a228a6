// Single training batches that the user drives: `runTrainingBatch` and `optimizerClosure`.
import { MisconfigurationError } from '../../common/errors';
import type { Metrics, StepResult } from '../../core';
import type { Optimizer } from '../../optim';
import type { Tensor } from '../../tensor';
import type { Context } from '../context';
import { runNow, wait, type Task } from '../task';
import type { Turn } from './optimization';
import { prepareBatch } from './step';

/** What `runTrainingBatch` returns. */
export interface TrainingBatchResult {
  /** 0, or -1 when `onTrainBatchStart` asked to end the epoch. */
  signal: 0 | -1;
  /** What the batch logged for the loggers. */
  batchLogMetrics: Metrics;
  /** The result of the step, or of the step-end hook, detached. */
  trainingStepOutputForEpochEnd: StepResult;
}

/** What `optimizerClosure` returns. */
export interface ClosureResult {
  /** Detached and unscaled. It is absent when the step skipped the batch. */
  loss: Tensor;
  hiddens: unknown;
}

/** Trains on one batch, between its hooks. */
export function runTrainingBatch(context: Context, given: unknown, batchIdx: number): TrainingBatchResult {
  const { hooks, logbook, optimization, settings } = context;
  return asTraining(context, 'runTrainingBatch', given, function* (batch) {
    logbook.takeStepRow();
    if ((yield* hooks.call('onTrainBatchStart', batch, batchIdx)) === -1) {
      return { signal: -1, batchLogMetrics: {}, trainingStepOutputForEpochEnd: {} };
    }
    const output = optimization.runBatch(
      batch,
      batchIdx,
      (batchIdx + 1) % settings.accumulateGradBatches === 0,
    );
    yield* hooks.call('onTrainBatchEnd', output, batch, batchIdx);
    const last = [output].flat(2).at(-1) as StepResult;
    return { signal: 0, batchLogMetrics: logbook.takeStepRow(), trainingStepOutputForEpochEnd: last };
  });
}

/** Runs one step and its backward pass. */
export function optimizerClosure(context: Context, turn: Turn, optimizer: Optimizer): ClosureResult {
  return asTraining(context, 'optimizerClosure', turn.batch, function* (batch) {
    const { loss, hiddens = null } = yield* wait(context.optimization.closure({ ...turn, batch }, optimizer));
    return { loss: loss as Tensor, hiddens };
  });
}

function asTraining<T>(
  context: Context,
  method: string,
  given: unknown,
  body: (batch: unknown) => Task<T>,
): T {
  const { state, logbook, scopes, hooks } = context;
  if (!context.optimizers) {
    throw new MisconfigurationError(
      `Trainer.${method}: there are no optimizers yet. Call it during or after fit.`,
    );
  }
  function* run(): Task<T> {
    const batch = yield* prepareBatch(context, given, 0);
    logbook.setBatch(batch);
    return yield* body(batch);
  }
  const refusal = (): Error =>
    new MisconfigurationError(
      `Trainer.${method} is synchronous, but ${hooks.current} returned a promise. Remove 'async' there.`,
    );
  const { stage } = state;
  state.stage = 'train';
  try {
    return runNow(scopes.run(run()), refusal);
  } finally {
    state.stage = stage;
    logbook.setBatch();
  }
}
