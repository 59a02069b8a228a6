// Throwaway runs inside a run, in which finders try a rate or a batch size. Each has parts of its own, and puts back
// what it has changed.
import { drive, wait, type Task } from '../../common/task';
import type { Checkpoint, Rehearsal, TrainerFn } from '../../core';
import { attachModule } from '../../core/lightning-module';
import type { BatchTrials } from '../../core/trainer-view';
import { mapTensors } from '../../tensor';
import { TEST, VALIDATION } from '../loops/evaluation-loop';
import { NEEDS } from '../loops/feeds';
import { OptimizerSet } from '../optimization/configure';
import type { Settings } from '../options/settings';
import { FitHistory } from '../state/history';
import type { RunState } from '../state/run-state';
import { RunParts } from './parts';

/** Trains for a few steps from the start of the data, and puts the weights and the optimizers back. */
export function* rehearseTraining(run: RunParts, { maxSteps, callbacks }: Rehearsal): Task {
  const { feeds, hooks, setup } = run;
  const optimizers = new OptimizerSet(run.history.optimizers!.optimizers, []);
  const limits = { maxSteps, maxEpochs: -1, minSteps: 0, minEpochs: 0, limitValBatches: 0 };
  const trial = trialOf(run, Object.assign(new FitHistory(callbacks), { optimizers }), limits);
  // The copy is on the CPU, where it takes no room from the batches that are tried.
  const checkpoint: Checkpoint = mapTensors(yield* trial.writer.assemble(false), (tensor) =>
    tensor.to('cpu', { copy: true }),
  );
  trial.hooks.attach(callbacks);
  trial.feeds.begin('fit', { train: feeds.source('train') }, feeds);
  trial.feeds.adoptSeed(feeds.position());

  function* train(): Task {
    setup.state.stage = 'train';
    try {
      yield* trial.feeds.load('train');
      yield* trial.fitLoop().run();
    } finally {
      yield* wait(setup.strategy.loadModelState(checkpoint.state_dict, true));
      yield* trial.reader.restoreOptimizers({ call: 'Trainer.rehearse', path: '', checkpoint }, optimizers);
      hooks.module.zeroGrad();
    }
  }
  yield* inPlaceOf(run, trial, train());
}

/** Runs the first `batches` of each loader that the hooks give for `fn`, which for `fit` are those of validation. */
function* rehearseEvaluation(run: RunParts, fn: TrainerFn, batches: number): Task {
  const limits = { limitValBatches: batches, limitTestBatches: batches, limitPredictBatches: batches };
  const trial = trialOf(run, new FitHistory([]), limits);
  const { evaluation } = trial;
  const [kind, stage] = fn === 'test' ? ([TEST, 'test'] as const) : ([VALIDATION, 'validate'] as const);
  yield* inPlaceOf(
    run,
    trial,
    fn === 'predict' ? evaluation.predict(false) : evaluation.evaluate(kind, stage, 0),
  );
}

/** What a {@link BatchSizeFinder} needs of `run`. `configureOptimizers` is the run's own, if it is a `fit`. */
export function batchTrialsOf(run: RunParts, fn: TrainerFn, configureOptimizers: () => Task): BatchTrials {
  const { feeds, saves, runState } = run;
  // A hook that waits for these must not run them inside its own stack, whose modes they would take.
  const later = (task: Task): Promise<void> => saves.add(() => drive(task));
  function* tryBatches(steps: number): Task {
    if (fn === 'fit') yield* rehearseTraining(run, { maxSteps: steps, callbacks: [] });
    if (fn !== 'fit' || feeds.validates) yield* rehearseEvaluation(run, fn, steps);
  }
  return {
    hasFixedLoaders: feeds.wasGiven(NEEDS[fn]),
    sizes: () => feeds.batchSizeLimits(NEEDS[fn]),
    reload: () => later(feeds.reload(fn === 'fit' ? ['train', 'val'] : [NEEDS[fn]])),
    run: (steps) => later(tryBatches(steps)).then(() => !runState.isAborted),
    configureOptimizers: () => later(configureOptimizers()),
  };
}

function trialOf(
  { setup, hooks, runState }: RunParts,
  history: FitHistory,
  limits: Partial<Settings>,
): RunParts {
  Object.assign(history, { module: hooks.module, datamodule: hooks.datamodule });
  const settings = { ...setup.settings, ...limits };
  // It inherits from the run's own state, so that a signal ends it too but its `shouldStop` stays its own.
  const ownState = Object.assign(Object.create(runState) as RunState, { shouldStop: false });
  const trial = new RunParts({ ...setup, settings, loggers: [], observer: undefined }, history, ownState);
  trial.hooks.attach([]);
  return trial;
}

/** Runs `body` with `trial` behind the module and the Trainer, and puts back the random state and the logged values. */
function* inPlaceOf(run: RunParts, trial: RunParts, body: Task<unknown>): Task {
  const { state, random } = run.setup;
  const { logbook, hooks } = run;
  const before = { stage: state.stage, random: random.state(), logbook: logbook.stateDict() };
  attachModule(hooks.module, (run.rehearsal = trial).moduleHost());
  try {
    yield* trial.saves.guard(body);
  } finally {
    run.rehearsal = undefined;
    attachModule(hooks.module, run.moduleHost());
    state.stage = before.stage;
    yield* trial.feeds.close();
    random.load(before.random);
    logbook.loadStateDict(before.logbook);
  }
}
