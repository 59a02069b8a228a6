// What `fit` does around its loop: optimizers, resuming, the sanity check and stopping on a signal.
import { MisconfigurationError } from '../common/errors';
import type { Checkpoint, Rehearsal } from '../core';
import { mapTensors } from '../tensor';
import { interruptedPath } from './checkpoints/paths';
import { captureRankState, gatherRankStates, restoreRankState } from './checkpoints/rank-state';
import { restoreProgress, restoreTraining, type Loaded } from './checkpoints/restore';
import { assemble, saveCheckpoint } from './checkpoints/save';
import { readOptimizers } from './configure-optimizers';
import type { Context } from './context';
import { evaluate, VALIDATION } from './loops/evaluation-loop';
import { FitLoop } from './loops/fit-loop';
import type { FitResult } from './options';
import { Progress } from './progress';
import { requeueIfAsked, stopOnRequeueSignal } from './requeue';
import { logHyperparams } from './run';
import { listenForSignals } from './signals';
import { wait, type Task } from './task';

/** The body of `fit`. */
export function* fit(context: Context, loaded: Loaded | undefined): Task<FitResult> {
  const { hooks, module, feeds, state, settings, strategy, trainer } = context;
  // Loaded first, so that configureOptimizers can read estimatedSteppingBatches.
  yield* feeds.load('train');
  const { optimizers, schedulers } = readOptimizers(module, yield* hooks.callModule('configureOptimizers'));
  yield* wait(strategy.setupOptimizers(optimizers));
  Object.assign(context, { optimizers, schedulers, hasFitted: true, hasFittedModule: true });
  context.optimization.reset(optimizers);
  yield* hooks.call('onPretrainRoutineStart');
  yield* logHyperparams(context);
  if (loaded) {
    yield* resume(context, loaded);
    feeds.seed = context.pausedAt?.data.seed ?? feeds.seed;
    yield* feeds.load('train');
  }
  module.zeroGrad();

  const stopListening = listenForSignals((signal) => {
    context.receivedSignal = true;
    context.receivedSigterm ||= signal === 'SIGTERM';
  });
  const stopRequeuing = stopOnRequeueSignal(context);
  let checkpointPath: string | undefined;
  try {
    if (!loaded) yield* sanityCheck(context);
    yield* feeds.load('val');
    if (context.unfinishedEpoch && !loaded)
      context.logbook.loadStateDict(context.unfinishedEpoch, context.progress.next !== 'epochSchedulers');
    context.unfinishedEpoch = undefined;
    const loop = new FitLoop(context);
    state.stage = 'train';
    yield* loop.run();
    if (loop.interrupted) state.status = 'interrupted';
    if (loop.interrupted && settings.enableCheckpointing) {
      checkpointPath = interruptedPath(trainer);
      yield* wait(saveCheckpoint(context, checkpointPath));
    }
    if (loop.interrupted) checkpointPath = (yield* requeueIfAsked(context)) ?? checkpointPath;
    if (strategy.worldSize > 1) context.pausedRanks = yield* gatherRankStates(context);
  } finally {
    stopRequeuing();
    stopListening();
  }

  yield* hooks.call('onFitEnd');
  const { bestModelPath, lastModelPath } = trainer.checkpointCallback ?? {};
  return {
    status: trainer.interrupted ? 'stopped' : 'finished',
    epochs: trainer.currentEpoch,
    steps: trainer.globalStep,
    metrics: { ...trainer.callbackMetrics },
    checkpointPath: checkpointPath ?? (bestModelPath || lastModelPath || undefined),
  };
}

/** Loads the counters and the optimizers. A checkpoint that does not fit leaves no counters to the next `fit`. */
function* resume(context: Context, loaded: Loaded): Task {
  const { progress } = context;
  try {
    restoreProgress(context, loaded, context.feeds.numTrainingBatches);
    yield* restoreTraining(context, loaded);
  } catch (error) {
    context.progress = progress;
    throw error;
  }
}

/** A few validation batches, so that a mistake there shows at once. It leaves no trace. */
function* sanityCheck(context: Context): Task {
  const { hooks, feeds, settings, state, random, logbook } = context;
  if (!feeds.validates || settings.numSanityValSteps === 0 || context.shouldStop) return;
  const before = random.state();
  state.stage = 'sanity_check';
  yield* hooks.call('onSanityCheckStart');
  yield* evaluate(context, VALIDATION, 'sanity_check');
  yield* hooks.call('onSanityCheckEnd');
  logbook.clear();
  random.load(before);
  for (const saved of before) saved.dispose();
}

/** Trains for a few steps from the start of the data, and puts everything back. */
export function* rehearse(context: Context, { maxSteps, callbacks }: Rehearsal): Task {
  const { module, strategy, state, hooks, logbook, optimization, optimizers } = context;
  if (!optimizers || state.status !== 'running' || state.fn !== 'fit') {
    throw new MisconfigurationError('Trainer.rehearse: call it during fit, from onPretrainRoutineStart on.');
  }
  const { settings, progress, loggers, schedulers, shouldStop, pausedAt, callbacks: usual } = context;
  const [stage, hook, rank] = [state.stage, hooks.current, captureRankState(context)];
  context.attach(module, []);
  const checkpoint: Checkpoint = mapTensors(yield* assemble(context, false), (tensor) => tensor.clone());

  const limits = { maxSteps, maxEpochs: -1, minSteps: 0, minEpochs: 0, limitValBatches: 0 };
  Object.assign(context, { loggers: [], schedulers: [], shouldStop: false, pausedAt: undefined });
  Object.assign(context, { settings: { ...settings, ...limits }, progress: new Progress() });
  context.attach(module, callbacks);
  state.stage = 'train';
  try {
    yield* new FitLoop(context).run();
  } finally {
    context.attach(module, usual);
    Object.assign(context, { settings, progress, loggers, schedulers, shouldStop });
    yield* wait(strategy.loadModelState(checkpoint.state_dict, true));
    yield* restoreTraining(context, { call: 'Trainer.rehearse', path: '', checkpoint });
    module.zeroGrad();
    optimization.reset(optimizers);
    restoreRankState(context, rank);
    logbook.loadStateDict(rank.logbook);
    [state.stage, hooks.current, context.pausedAt] = [stage, hook, pausedAt];
  }
}
