// Builds the parts of one run, and hands each the others that it uses.
import { MisconfigurationError } from '../../common/errors';
import { unwrapOptimizer } from '../../core/optimizer-proxy';
import type { ModuleHost } from '../../core/trainer-view';
import { HookCursor } from '../checkpoints/hook-cursor';
import { Recorder } from '../checkpoints/recorder';
import { CheckpointReader } from '../checkpoints/restore';
import { CheckpointWriter } from '../checkpoints/save';
import { SaveQueue } from '../checkpoints/save-queue';
import { Hooks } from '../hooks';
import { Logbook } from '../logging/logbook';
import { ByHand } from '../loops/by-hand';
import { DataWaits } from '../loops/data-waits';
import { EpochBatches } from '../loops/epoch-batches';
import { EvaluationLoop } from '../loops/evaluation-loop';
import { Feeds } from '../loops/feeds';
import { FitLoop } from '../loops/fit-loop';
import { FitValidation } from '../loops/fit-validation';
import { StepRunner } from '../loops/step';
import { Stopping } from '../loops/stopping';
import { TrainingBatch } from '../loops/training-batch';
import { Optimization } from '../optimization/optimization';
import { Schedulers } from '../optimization/schedulers';
import { Updater } from '../optimization/updater';
import type { FitHistory } from '../state/history';
import { RunState } from '../state/run-state';
import type { TrainerSetup } from '../state/setup';

/** The parts of a run or a rehearsal. They stay until the next run, so that its results can be read and saved. */
export class RunParts {
  readonly hooks: Hooks;
  readonly saves = new SaveQueue();
  readonly cursor: HookCursor;
  readonly logbook: Logbook;
  readonly feeds: Feeds;
  readonly waits: DataWaits;
  readonly recorder: Recorder;
  readonly reader: CheckpointReader;
  readonly writer: CheckpointWriter;
  /** The rehearsal that is running inside this run, if one is. */
  rehearsal: RunParts | undefined;
  readonly evaluation: EvaluationLoop;
  readonly #steps: StepRunner;
  readonly #updater: Updater;
  #optimization: Optimization | undefined;

  constructor(
    readonly setup: TrainerSetup,
    readonly history: FitHistory,
    readonly runState = new RunState(),
  ) {
    const { trainer, state, settings, strategy, loggers, profiler, random, observer } = setup;
    const { module, datamodule, progress } = history;
    const hooks = (this.hooks = new Hooks(trainer, profiler, module, datamodule));
    const { saves } = this;
    const cursor = (this.cursor = new HookCursor(hooks, saves));
    const logbook = (this.logbook = new Logbook({ hooks, state, progress, strategy, loggers, observer }));
    const waits = (this.waits = new DataWaits(runState, state, strategy));
    const feeds = (this.feeds = new Feeds({
      hooks,
      settings,
      state,
      runState,
      progress,
      strategy,
      waits,
      profiler,
    }));
    const recorder = (this.recorder = new Recorder({
      history,
      hooks,
      cursor,
      random,
      feeds,
      logbook,
      strategy,
    }));
    this.reader = new CheckpointReader(hooks, strategy, history);
    this.writer = new CheckpointWriter({
      hooks,
      strategy,
      history,
      recorder,
      saves,
      random,
      state,
      observer,
    });
    this.#steps = new StepRunner(hooks, strategy, logbook, setup.compilation);
    this.#updater = new Updater(hooks, strategy, settings);
    this.evaluation = new EvaluationLoop({
      ...this.#batchParts(),
      cursor,
      feeds,
      waits,
      strategy,
      state,
      runState,
      inferenceMode: settings.inferenceMode,
    });
  }

  /** The training loop, once there are optimizers and data. */
  fitLoop(): FitLoop {
    const { runState, hooks, cursor, logbook, feeds, recorder, writer, evaluation } = this;
    const { settings, strategy, profiler } = this.setup;
    const { progress } = this.history;
    const optimization = this.#optimizationFor('Trainer.fit');
    const trainingBatch = this.#trainingBatch(optimization, cursor);
    const schedulers = new Schedulers(optimization.set.schedulers, { hooks, progress, logbook, strategy });
    const place = { settings, progress, cursor, recorder };
    const batches = new EpochBatches({
      ...place,
      feeds,
      steps: this.#steps,
      trainingBatch,
      schedulers,
      profiler,
    });
    const validation = new FitValidation({ ...place, feeds, hooks, evaluation, strategy });
    const stopping = new Stopping(runState, progress, settings, strategy);
    return new FitLoop({ ...place, hooks, batches, validation, schedulers, stopping, logbook, writer });
  }

  /** What runs a single batch for the Trainer's `method`. */
  byHand(method: string): ByHand {
    const { state } = this.setup;
    const optimization = this.#optimizationFor(`Trainer.${method}`);
    const trainingBatch = this.#trainingBatch(optimization, this.hooks);
    // A batch that is trained by hand after `fit` builds on the state after its end hooks, so a resume must not undo those.
    if (state.status !== 'running') this.history.rewind = undefined;
    return new ByHand({ ...this.#batchParts(), state, optimization, trainingBatch });
  }

  /** What stands behind the module's `log`, `optimizers`, `manualBackward` and `clipGradients`. */
  moduleHost(): ModuleHost {
    const { trainer } = this.setup;
    return {
      trainer,
      log: (name, value, options) => this.logbook.log(name, value, options),
      steppingOptimizers: () =>
        trainer.optimizers.length > 0 ? this.#optimizationFor('optimizers').proxies : [],
      manualBackward: (loss, options) => {
        if (this.hooks.module.automaticOptimization) {
          throw new MisconfigurationError(
            'manualBackward: set automaticOptimization = false in the module to use it.',
          );
        }
        this.#updater.backward(loss, true, options);
      },
      clipGradients: (optimizer, value, algorithm) =>
        this.#updater.clip(unwrapOptimizer(optimizer), value, algorithm),
    };
  }

  /** What every loop needs to run a batch. */
  #batchParts(): { hooks: Hooks; logbook: Logbook; steps: StepRunner } {
    return { hooks: this.hooks, logbook: this.logbook, steps: this.#steps };
  }

  #trainingBatch(optimization: Optimization, caller: Hooks | HookCursor): TrainingBatch {
    const { hooks, logbook } = this;
    const { strategy, profiler } = this.setup;
    return new TrainingBatch({ hooks, caller, logbook, optimization, strategy, profiler });
  }

  #optimizationFor(call: string): Optimization {
    const { optimizers, progress } = this.history;
    if (this.#optimization && this.#optimization.set === optimizers) return this.#optimization;
    if (!optimizers)
      throw new MisconfigurationError(`${call}: there are no optimizers yet. Call it during or after fit.`);
    const { strategy, settings } = this.setup;
    const parts = { hooks: this.hooks, steps: this.#steps, strategy, settings, progress };
    return (this.#optimization = new Optimization(parts, optimizers, this.#updater));
  }
}
