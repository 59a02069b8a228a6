// Validation, testing and prediction: one pass over each loader, in evaluation mode and without gradients.
import { idle, Pacer, wait, within, type Task } from '../../common/task';
import type { Metrics, RunningStage, TrainerState } from '../../core';
import type { HookName } from '../../core/hook-table';
import type { Strategy } from '../../strategies';
import { endStep, inferenceMode, mapTensors, noGrad } from '../../tensor';
import type { HookCursor } from '../checkpoints/hook-cursor';
import { defines, type Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { RunState } from '../state/run-state';
import type { DataWaits } from './data-waits';
import type { Feeds, Split } from './feeds';
import type { Fetched } from './pass';
import type { StepRunner } from './step';

type Point = 'modelEval' | 'start' | 'epochStart' | 'batchStart' | 'batchEnd' | 'epochEnd' | 'end';

function hooksOf(name: 'Validation' | 'Test' | 'Predict'): Record<Point, HookName> {
  return {
    modelEval: `on${name}ModelEval`,
    start: `on${name}Start`,
    epochStart: `on${name}EpochStart`,
    batchStart: `on${name}BatchStart`,
    batchEnd: `on${name}BatchEnd`,
    epochEnd: `on${name}EpochEnd`,
    end: `on${name}End`,
  };
}

/** The names that tell the three loops apart. */
export interface Kind extends Record<Point, HookName> {
  split: Exclude<Split, 'train'>;
  step: 'validationStep' | 'testStep' | 'predictStep';
  modelTrain?: HookName;
  outputs?: HookName;
}

export const VALIDATION: Kind = {
  ...hooksOf('Validation'),
  split: 'val',
  step: 'validationStep',
  modelTrain: 'onValidationModelTrain',
  outputs: 'validationEpochEnd',
};
export const TEST: Kind = {
  ...hooksOf('Test'),
  split: 'test',
  step: 'testStep',
  modelTrain: 'onTestModelTrain',
  outputs: 'testEpochEnd',
};
const PREDICTION: Kind = { ...hooksOf('Predict'), split: 'predict', step: 'predictStep' };

interface EvaluationParts {
  hooks: Hooks;
  cursor: HookCursor;
  feeds: Feeds;
  waits: DataWaits;
  logbook: Logbook;
  steps: StepRunner;
  strategy: Strategy;
  state: TrainerState;
  runState: RunState;
  /** Whether to run in inference mode. Tensors made there could not be used in training. */
  inferenceMode: boolean;
}

/** One run's loop over validation, test or prediction data. */
export class EvaluationLoop {
  readonly #pacer = new Pacer();

  constructor(private readonly parts: EvaluationParts) {}

  /** Validates or tests, logs under `step`, and gives each loader's metrics. `onFinal` runs before the end hook. */
  evaluate(kind: Kind, stage: RunningStage, step: number, onFinal?: () => void): Task<Metrics[]> {
    return this.#inEvaluation(kind, stage, this.#measure(kind, step, onFinal));
  }

  /** Calls only the end hook of a validation, for a run that resumes inside it. */
  endValidation(): Task<unknown> {
    return this.#inEvaluation(VALIDATION, 'validate');
  }

  /** Predicts, and gives each loader's outputs, on the CPU: those of all ranks, in the order of the data. */
  predict(collects: boolean): Task<unknown[][]> {
    return this.#inEvaluation(PREDICTION, 'predict', this.#predict(collects));
  }

  *#measure(kind: Kind, step: number, onFinal?: () => void): Task<Metrics[]> {
    const { hooks, cursor, logbook } = this.parts;
    const collects = kind.outputs !== undefined && defines(hooks.module, kind.outputs);
    const outputs = yield* this.#runLoaders(kind, collects);
    yield* logbook.settle();
    if (kind.outputs && collects) {
      const result = yield* hooks.callModule(kind.outputs, outputs.length === 1 ? outputs[0] : outputs);
      logbook.logReturned(kind.outputs, result);
    }
    yield* cursor.call(kind.epochEnd);
    yield* logbook.settle();
    const results = yield* logbook.closeEpoch(step, outputs.length);
    onFinal?.();
    return results;
  }

  *#predict(collects: boolean): Task<unknown[][]> {
    const { cursor, strategy } = this.parts;
    const own = yield* this.#runLoaders(PREDICTION, collects);
    yield* cursor.call(PREDICTION.epochEnd);
    const ranks = yield* wait(strategy.allGatherObject(own));
    return own.map((_, loader) => interleave(ranks.map((outputs) => outputs[loader])));
  }

  /** Runs `body` and the loop's end hook in evaluation mode, and puts every submodule's mode back. */
  *#inEvaluation<T>(kind: Kind, stage: RunningStage, body?: Task<T[]>): Task<T[]> {
    const { hooks, cursor, feeds, logbook, state } = this.parts;
    const outer = state.stage;
    const modes = hooks.module.modules().map((child) => [child, child.training] as const);
    let restoresModes = true;

    function* run(): Task<T[]> {
      yield* hooks.callModule(kind.modelEval);
      const results = body ? yield* body : [];
      yield* cursor.call(kind.end);
      restoresModes = !(kind.modelTrain && defines(hooks.module, kind.modelTrain));
      if (kind.modelTrain) yield* hooks.callModule(kind.modelTrain);
      return results;
    }

    state.stage = stage;
    try {
      yield* feeds.load(kind.split);
      if (!feeds.hasBatches(kind.split)) return [];
      return yield* within(this.parts.inferenceMode && state.fn !== 'fit' ? inferenceMode : noGrad, run());
    } finally {
      if (restoresModes) for (const [child, training] of modes) child.training = training;
      state.stage = outer;
      logbook.dropEvaluation();
    }
  }

  /** Calls the start hooks, and runs the step on every batch. Gives one list for each loader, which holds the outputs if `collects`. */
  *#runLoaders(kind: Kind, collects: boolean): Task<unknown[][]> {
    const { cursor, waits, strategy } = this.parts;
    yield* cursor.call(kind.start);
    yield* cursor.call(kind.epochStart);
    return yield* waits.together(this.#runOwnBatches(kind, collects), () => strategy.join());
  }

  *#runOwnBatches(kind: Kind, collects: boolean): Task<unknown[][]> {
    const { cursor, feeds, logbook, steps, state, runState } = this.parts;
    const outputs = feeds.lengths(kind.split).map((): unknown[] => []);

    function* runBatch(loaded: Fetched, batchIdx: number, loader: number): Task {
      const batch = yield* steps.prepare(loaded.collate(), loader);
      logbook.setBatch(batch, outputs.length > 1 ? loader : null);
      yield* cursor.call(kind.batchStart, batch, batchIdx, loader);
      const output = steps.compiled('evaluation', () => steps.run(kind.step, [batch, batchIdx, loader]));
      yield* steps.finish();
      yield* cursor.call(kind.batchEnd, output, batch, batchIdx, loader);
      logbook.setBatch();
      if (!collects || (output == null && kind !== PREDICTION)) return;
      const kept = kind === PREDICTION ? mapTensors(output, (tensor) => steps.toHost(tensor)) : output;
      outputs[loader].push(kept);
    }

    for (let loader = 0; loader < outputs.length; loader++) {
      const pass = feeds.open(kind.split, loader);
      let batchIdx = 0;
      try {
        for (let loaded; (loaded = yield* pass.next()); batchIdx++) {
          runState.batchIndices = loaded.indices ?? [];
          yield* runBatch(loaded, batchIdx, loader);
          endStep();
          if (state.stage !== 'sanity_check')
            yield* logbook.sendStep(feeds.countBatch(kind.split, loader), false);
          if (this.#pacer.isDue()) yield idle;
          if (state.fn !== 'fit') runState.signal?.throwIfAborted();
        }
      } finally {
        yield* pass.close();
      }
      if (batchIdx === 0) feeds.reportEmptyStream(kind.split, loader);
    }
    return outputs;
  }
}

/** Ranks take a loader's batches in turn. */
function interleave(shares: unknown[][]): unknown[] {
  const rounds = Math.max(...shares.map(({ length }) => length));
  return Array.from({ length: rounds }, (_, round) =>
    shares.flatMap((share) => share.slice(round, round + 1)),
  ).flat();
}
