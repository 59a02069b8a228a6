// Validation, testing and prediction: one pass over each loader, in evaluation mode and without gradients.
import type { Metrics, RunningStage } from '../../core';
import { forEachTensor, inferenceMode, mapTensors, noGrad } from '../../tensor';
import type { Context } from '../context';
import { defines, type HookName } from '../hooks';
import { idle, wait, within, type Task } from '../task';
import type { Split } from './feeds';
import type { Fetched } from './pass';
import { prepareBatch, runStep } from './step';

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

/** Validates or tests, and gives each loader's metrics. `onFinal` hears of them before the loop's end hook. */
export function evaluate(
  context: Context,
  kind: Kind,
  stage: RunningStage,
  onFinal?: () => void,
): Task<Metrics[]> {
  const { hooks, logbook, module, progress } = context;
  return inEvaluation(context, kind, stage, function* () {
    const collects = kind.outputs !== undefined && defines(module, kind.outputs);
    const outputs = yield* runLoaders(context, kind, collects);
    yield* logbook.settle();
    if (kind.outputs && collects) {
      const result = yield* hooks.callModule(kind.outputs, outputs.length === 1 ? outputs[0] : outputs);
      logbook.logReturned(kind.outputs, result);
    }
    yield* hooks.call(kind.epochEnd);
    yield* logbook.settle();
    const results = yield* logbook.closeEpoch(progress.loggerStep, outputs.length);
    onFinal?.();
    return results;
  });
}

/** Predicts, and gives each loader's outputs, on the CPU: those of all ranks, in the order of the data. */
export function predict(context: Context, collects: boolean): Task<unknown[][]> {
  return inEvaluation(context, PREDICTION, 'predict', function* () {
    const own = yield* runLoaders(context, PREDICTION, collects);
    yield* context.hooks.call(PREDICTION.epochEnd);
    const ranks = yield* wait(context.strategy.allGatherObject(own));
    return own.map((_, loader) => interleave(ranks.map((outputs) => outputs[loader])));
  });
}

/** Ranks take a loader's batches in turn. */
function interleave(shares: unknown[][]): unknown[] {
  const rounds = Math.max(...shares.map(({ length }) => length));
  return Array.from({ length: rounds }, (_, round) =>
    shares.flatMap((share) => share.slice(round, round + 1)),
  ).flat();
}

/** Runs `body` between the loop's start and end hooks, and puts every submodule's mode back. */
function* inEvaluation<T>(
  context: Context,
  kind: Kind,
  stage: RunningStage,
  body: () => Task<T[]>,
): Task<T[]> {
  const { hooks, module, state, settings } = context;
  const outer = state.stage;
  const modes = module.modules().map((child) => [child, child.training] as const);
  let restoresModes = true;

  function* run(): Task<T[]> {
    yield* hooks.callModule(kind.modelEval);
    yield* hooks.call(kind.start);
    yield* hooks.call(kind.epochStart);
    const results = yield* body();
    yield* hooks.call(kind.end);
    restoresModes = !(kind.modelTrain && defines(module, kind.modelTrain));
    if (kind.modelTrain) yield* hooks.callModule(kind.modelTrain);
    return results;
  }

  state.stage = stage;
  try {
    yield* context.feeds.load(kind.split);
    if (!context.feeds.hasBatches(kind.split)) return [];
    // Tensors made in inference mode could not be used in the training that follows.
    return yield* within(settings.inferenceMode && state.fn !== 'fit' ? inferenceMode : noGrad, run());
  } finally {
    if (restoresModes) for (const [child, training] of modes) child.training = training;
    state.stage = outer;
    context.logbook.dropEvaluation();
  }
}

/** Runs the step on every batch. Gives one list for each loader, which holds the outputs if `collects`. */
function* runLoaders(context: Context, kind: Kind, collects: boolean): Task<unknown[][]> {
  const { hooks, feeds, logbook, scopes, state, pacer } = context;
  const outputs = feeds.lengths(kind.split).map((): unknown[] => []);

  function* runBatch(loaded: Fetched, batchIdx: number, loader: number): Task {
    const batch = yield* prepareBatch(context, loaded.collate(), loader);
    logbook.setBatch(batch, outputs.length > 1 ? loader : null);
    yield* hooks.call(kind.batchStart, batch, batchIdx, loader);
    const output = runStep(context, kind.step, [batch, batchIdx, loader]);
    yield* hooks.call(kind.batchEnd, output, batch, batchIdx, loader);
    logbook.setBatch();
    if (!collects || (output == null && kind !== PREDICTION)) return;
    const kept = kind === PREDICTION ? mapTensors(output, (tensor) => tensor.to('cpu')) : output;
    forEachTensor(kept, (tensor) => tensor.keep());
    outputs[loader].push(kept);
  }

  for (let loader = 0; loader < outputs.length; loader++) {
    const pass = feeds.open(kind.split, loader);
    let batchIdx = 0;
    try {
      for (let loaded; (loaded = yield* pass.next()); batchIdx++) {
        context.batchIndices = loaded.indices ?? [];
        yield* scopes.run(runBatch(loaded, batchIdx, loader));
        if (state.stage !== 'sanity_check')
          yield* logbook.sendStep(feeds.countBatch(kind.split, loader), false);
        if (pacer.isDue()) yield idle;
        if (state.fn !== 'fit') context.signal?.throwIfAborted();
      }
    } finally {
      yield* pass.close();
    }
    if (batchIdx === 0) feeds.reportEmptyStream(kind.split, loader);
  }
  yield* wait(context.strategy.join());
  return outputs;
}
