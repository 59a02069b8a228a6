// The training loop, in the order that things happen. `progress.next` says where a resumed run takes it up.
import { idle, Pacer, type Task } from '../../common/task';
import type { Profiler } from '../../core';
import { endStep } from '../../tensor';
import type { Recorder } from '../checkpoints/recorder';
import { defines, type Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { Schedulers } from '../optimization/schedulers';
import type { Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import { VALIDATION, type EvaluationLoop } from './evaluation-loop';
import type { Feeds } from './feeds';
import type { Fetched, Pass } from './pass';
import type { StepRunner } from './step';
import type { Stopping } from './stopping';
import type { TrainingBatch } from './training-batch';
import type { ValidationSchedule } from './validation-schedule';

interface FitLoopParts {
  settings: Readonly<Settings>;
  progress: Progress;
  hooks: Hooks;
  feeds: Feeds;
  logbook: Logbook;
  steps: StepRunner;
  trainingBatch: TrainingBatch;
  schedulers: Schedulers;
  evaluation: EvaluationLoop;
  validation: ValidationSchedule;
  stopping: Stopping;
  recorder: Recorder;
  profiler: Profiler | undefined;
}

/** The epochs of one `fit`. */
export class FitLoop {
  /** The steps' results, if `trainingEpochEnd` wants them. */
  #outputs: unknown[] = [];
  readonly #pacer = new Pacer();

  constructor(private readonly parts: FitLoopParts) {}

  /** Trains, and gives whether a signal ended it. */
  *run(): Task<boolean> {
    const { hooks, progress, feeds, stopping, recorder } = this.parts;
    if (progress.next === 'epochSchedulers') yield* this.#leaveEpoch();
    stopping.agree();
    if (stopping.isDone || feeds.numTrainingBatches === 0) return stopping.isInterrupted;

    progress.cutShort = false;
    yield* hooks.call('onTrainStart');
    while (!stopping.isDone && !progress.cutShort) yield* this.#epoch();
    recorder.pause();
    yield* hooks.call('onTrainEnd');
    return stopping.isInterrupted;
  }

  *#epoch(): Task {
    const { hooks, progress, feeds, stopping, recorder, profiler } = this.parts;
    const resumed = recorder.unpause();
    if (progress.next === 'epochStart') {
      yield* feeds.load('train');
      yield* hooks.call('onTrainEpochStart');
      progress.next = 'batch';
      stopping.agree();
    }

    profiler?.start('runTrainingEpoch');
    const pass = feeds.openTraining(resumed.data);
    try {
      if (progress.next !== 'batch') yield* this.#afterBatch();
      while (!progress.isLastBatch && !stopping.isDone) {
        const trained = yield* this.#batch(pass);
        if (this.#pacer.isDue()) yield idle;
        if (trained) yield* this.#afterBatch();
      }
      if (!progress.isLastBatch) recorder.pause();
    } finally {
      profiler?.stop('runTrainingEpoch');
      yield* pass.close();
    }
    if (progress.isLastBatch || !stopping.isInterrupted) yield* this.#endEpoch();
  }

  /** Loads a batch and trains on it. Gives false if the epoch ended instead. */
  *#batch(pass: Pass): Task<boolean> {
    const { progress, settings, feeds, schedulers, validation } = this.parts;
    feeds.markPosition();
    progress.isInBatch = true;
    const loaded = yield* pass.next();
    if (loaded) {
      progress.isLastBatch = loaded.isLast;
      progress.isAccumulating =
        !loaded.isLast && (progress.batches + 1) % settings.accumulateGradBatches !== 0;
      const hasTrained = yield* this.#train(loaded);
      endStep();
      if (hasTrained) return true;
    }
    progress.isInBatch = false;
    progress.isLastBatch = true;
    schedulers.step('epoch');
    // The data ran out before its length said, or a resumed run's epoch is shorter than what was done of it.
    if (!loaded && settings.valCheckInterval === undefined && validation.isDue()) yield* this.#validate();
    return false;
  }

  *#train(loaded: Fetched): Task<boolean> {
    const { progress, steps, trainingBatch } = this.parts;
    const batch = yield* steps.prepare(loaded.collate(), 0);
    const output = yield* trainingBatch.run(
      batch,
      progress.batches,
      !progress.isAccumulating,
      this.#onTrained,
    );
    return output !== undefined;
  }

  readonly #onTrained = (output: object): void => {
    const { hooks, progress, schedulers } = this.parts;
    progress.finishBatch();
    schedulers.step('step');
    if (progress.isLastBatch) schedulers.step('epoch');
    if (!defines(hooks.module, 'trainingEpochEnd') || Object.keys(output).length === 0) return;
    this.#outputs.push(output);
  };

  *#afterBatch(): Task {
    const { progress, logbook, settings, schedulers, validation, stopping } = this.parts;
    if (progress.next === 'validation') {
      stopping.agree();
      const stopsEarly = stopping.isEarly;
      const logs =
        (progress.loggerStep + 1) % settings.logEveryNSteps === 0 || stopsEarly || settings.fastDevRun;
      if (logs && !progress.isAccumulating) yield* logbook.sendStep(progress.loggerStep, true);

      // A run that goes on from inside a validation does it again, because callbacks are yet to see its metrics.
      const moveOn = (): void => void (progress.next = 'stepSchedulers');
      const isDue = validation.isDue();
      if (isDue) yield* this.#validate(moveOn);
      moveOn();
      if (!isDue && stopsEarly && validation.isEnabledThisEpoch()) yield* this.#validateEarlyStop();
    }
    yield* schedulers.stepOnPlateau('step');
    if (!progress.isAccumulating) progress.loggerStep++;
    progress.next = 'batch';
  }

  *#validate(onFinal?: () => void): Task {
    const { hooks, progress, evaluation, validation, stopping } = this.parts;
    if (!progress.isAccumulating) yield* hooks.callModule('onValidationModelZeroGrad');
    yield* evaluation.evaluate(VALIDATION, 'validate', progress.loggerStep, onFinal);
    validation.restartClock();
    stopping.agree();
  }

  /** An early stop adds this validation. The random state is restored after it, so that a resumed run matches an unbroken one. */
  *#validateEarlyStop(): Task {
    this.parts.recorder.pause();
    yield* this.#validate();
    this.parts.recorder.unpause();
  }

  *#endEpoch(): Task {
    const { hooks, progress, logbook, stopping } = this.parts;
    const watchers = hooks.callbacks.filter(({ role }) => role === 'monitor' || role === 'checkpoint');
    const others = hooks.owners.filter((owner) => !watchers.some((watcher) => watcher === owner));
    logbook.setBatch();
    yield* logbook.settle();
    if (defines(hooks.module, 'trainingEpochEnd')) {
      const result = yield* hooks.callModule('trainingEpochEnd', this.#outputs.splice(0));
      logbook.logReturned('trainingEpochEnd', result);
    }
    if (progress.isLastBatch) progress.next = 'epochSchedulers';
    yield* hooks.callOn(others, 'onTrainEpochEnd');
    yield* logbook.settle();
    yield* hooks.callOn(watchers, 'onTrainEpochEnd');
    yield* logbook.closeEpoch(Math.max(0, progress.loggerStep - 1));
    if (progress.isLastBatch) yield* this.#leaveEpoch();
    else progress.cutShort = true;
    stopping.agree();
  }

  *#leaveEpoch(): Task {
    yield* this.parts.schedulers.stepOnPlateau('epoch');
    this.parts.progress.finishEpoch();
  }
}
