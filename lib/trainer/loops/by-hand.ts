// Single training batches that the user drives: `runTrainingBatch` and `optimizerClosure`.
import { MisconfigurationError } from '../../common/errors';
import { runNow, wait, type Step, type Task } from '../../common/task';
import type { Metrics, StepResult, TrainerState } from '../../core';
import type { Optimizer } from '../../optim';
import { endStep, type Tensor } from '../../tensor';
import type { Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { Optimization } from '../optimization/optimization';
import type { StepArgs } from '../optimization/step-result';
import type { StepRunner } from './step';
import type { TrainingBatch } from './training-batch';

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

interface ByHandParts {
  hooks: Hooks;
  logbook: Logbook;
  steps: StepRunner;
  state: TrainerState;
  optimization: Optimization;
  trainingBatch: TrainingBatch;
}

/** Runs one batch at once, during `fit` or after it. */
export class ByHand {
  constructor(private readonly parts: ByHandParts) {}

  /** Trains on one batch, between its hooks. `closes` says whether the optimizers step. */
  runTrainingBatch(given: unknown, batchIdx: number, closes: boolean): TrainingBatchResult {
    const { logbook, trainingBatch } = this.parts;
    return this.#asTraining<TrainingBatchResult>('runTrainingBatch', given, function* (batch) {
      logbook.takeStepRow();
      const output = yield* trainingBatch.run(batch, batchIdx, closes);
      if (!output) return { signal: -1, batchLogMetrics: {}, trainingStepOutputForEpochEnd: {} };
      const last = [output].flat(2).at(-1) as StepResult;
      return { signal: 0, batchLogMetrics: logbook.takeStepRow(), trainingStepOutputForEpochEnd: last };
    });
  }

  /** Runs one step and its backward pass. */
  optimizerClosure(args: StepArgs, optimizer: Optimizer): ClosureResult {
    return this.#asTraining('optimizerClosure', args.batch, (batch) => {
      const { loss, hiddens = null } = this.parts.optimization.closure({ ...args, batch }, optimizer);
      return wait({ loss: loss as Tensor, hiddens });
    });
  }

  #asTraining<T>(method: string, given: unknown, body: (batch: unknown) => Step<T>): T {
    const { hooks, logbook, steps, state } = this.parts;
    function* run(): Task<T> {
      const batch = yield* steps.prepare(given, 0);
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
      return runNow(run(), refusal);
    } finally {
      state.stage = stage;
      logbook.setBatch();
      endStep();
    }
  }
}
