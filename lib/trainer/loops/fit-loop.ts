// The training loop, in the order that things happen. A resumed run takes it up at `progress.next`, and inside a
// hook's round at the cursor.
import { idle, Pacer, type Task } from '../../common/task';
import type { Profiler } from '../../core';
import { endStep } from '../../tensor';
import type { HookCursor } from '../checkpoints/hook-cursor';
import type { Recorder } from '../checkpoints/recorder';
import type { CheckpointWriter } from '../checkpoints/save';
import { defines, type Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { Schedulers } from '../optimization/schedulers';
import { limit, type Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import type { RunState } from '../state/run-state';
import { unlessInterrupted } from './data-waits';
import { VALIDATION, type EvaluationLoop } from './evaluation-loop';
import type { DataPosition, Feeds } from './feeds';
import type { Fetched, Pass } from './pass';
import type { StepRunner } from './step';
import type { Stopping } from './stopping';
import type { TrainingBatch } from './training-batch';
import type { ValidationSchedule } from './validation-schedule';

interface FitLoopParts {
  settings: Readonly<Settings>;
  progress: Progress;
  runState: RunState;
  hooks: Hooks;
  cursor: HookCursor;
  feeds: Feeds;
  logbook: Logbook;
  steps: StepRunner;
  trainingBatch: TrainingBatch;
  schedulers: Schedulers;
  evaluation: EvaluationLoop;
  validation: ValidationSchedule;
  stopping: Stopping;
  recorder: Recorder;
  writer: Pick<CheckpointWriter, 'hasRequests' | 'serveRequests'>;
  profiler: Profiler | undefined;
}

/** The epochs of one `fit`. */
export class FitLoop {
  readonly #pacer = new Pacer();

  constructor(private readonly parts: FitLoopParts) {}

  /** Trains. If a signal ends it, `onInterrupted` runs before `onTrainEnd` can change what a resumed run needs. */
  *run(onInterrupted?: () => Task): Task {
    const { hooks, cursor, progress, runState, settings, feeds, stopping, recorder } = this.parts;
    if (progress.next === 'epochSchedulers' && !cursor.resumed) yield* this.#leaveEpoch();
    stopping.agree();
    // Even with no batch left to train on, a resumed run owes its epoch the hooks that follow the last one.
    let owesHooks =
      progress.next !== 'epochStart' && !progress.cutShort && progress.epoch < limit(settings.maxEpochs);
    const starts = feeds.numTrainingBatches > 0 && !stopping.isInterrupted && (owesHooks || !stopping.isDone);
    if (starts) {
      progress.cutShort = false;
      yield* recorder.startTraining();
      stopping.agree();
      for (; owesHooks || !(stopping.isDone || progress.cutShort); owesHooks = false)
        yield* unlessInterrupted(this.#epoch());
    }
    recorder.stop();
    // A wait for data that was given up leaves its batch, or its validation, unfinished.
    Object.assign(progress, progress.stateDict());
    runState.isWindingDown = false;
    if (stopping.isInterrupted && onInterrupted) yield* onInterrupted();
    if (starts) yield* hooks.call('onTrainEnd');
  }

  *#epoch(): Task {
    const { cursor, progress, feeds, stopping, recorder, profiler } = this.parts;
    if (progress.next === 'epochStart') {
      recorder.restoreRandom();
      yield* feeds.load('train');
      yield* cursor.call('onTrainEpochStart');
      progress.next = 'batch';
      stopping.agree();
    }

    profiler?.start('runTrainingEpoch');
    let pass: Pass | undefined;
    try {
      pass = yield* this.#openPass();
      if (progress.next === 'validation' || progress.next === 'stepSchedulers') yield* this.#afterBatch();
      while (!progress.isLastBatch && !stopping.isDone) {
        yield* this.#batch(pass);
        endStep();
        if (this.#pacer.isDue()) yield idle;
        yield* this.#afterBatch();
      }
      if (!progress.isLastBatch && stopping.isInterrupted) recorder.stop();
      else if (!progress.isLastBatch) yield* this.#windDown();
    } finally {
      profiler?.stop('runTrainingEpoch');
      if (pass) yield* pass.close();
    }
    if (progress.isLastBatch || !stopping.isInterrupted) yield* this.#endEpoch();
  }

  /** Opens the epoch's data. A run that resumes in `onTrainBatchEnd` first finishes that hook. */
  *#openPass(): Task<Pass> {
    const { cursor, progress, feeds, logbook, steps, recorder } = this.parts;
    const { resumed } = cursor;
    const [pass, loaded] =
      resumed?.hook === 'onTrainBatchEnd'
        ? yield* this.#reread(resumed.source)
        : [feeds.openTraining(recorder.heldPosition)];
    const batch = loaded && (yield* steps.prepare(loaded.collate(), 0));
    recorder.restoreRandom();
    recorder.release();
    if (!loaded) return pass;
    logbook.setBatch(batch);
    yield* cursor.call('onTrainBatchEnd', steps.toDevice(resumed?.output), batch, progress.batches - 1);
    logbook.setBatch();
    return pass;
  }

  /** Reads the latest batch again from `source`, so that checkpoints need not hold it, and gives the pass after it. */
  *#reread(source: DataPosition | undefined): Task<[Pass, Fetched | undefined]> {
    const { progress, feeds, recorder } = this.parts;
    const { batches } = progress;
    recorder.batchSource = source;
    progress.batches = Math.max(0, batches - 1);
    const pass = feeds.openTraining(source);
    progress.batches = batches;
    const loaded = yield* pass.next();
    const layoutOf = (position?: DataPosition): string | undefined =>
      position?.feeds.map(({ batchSize, worldSize }) => [batchSize, worldSize]).join();
    if (layoutOf(source) === layoutOf(feeds.position())) return [pass, loaded];
    // Under another batch size or number of ranks, that batch has ended at another sample.
    yield* pass.close();
    return [feeds.openTraining(recorder.heldPosition), loaded];
  }

  /** Loads a batch and trains on it, unless the epoch ends instead. */
  *#batch(pass: Pass): Task {
    const { progress, settings, feeds, recorder } = this.parts;
    progress.isInBatch = true;
    recorder.batchSource = feeds.position();
    const loaded = yield* pass.next();
    if (loaded) {
      progress.isLastBatch = loaded.isLast;
      progress.isAccumulating =
        !loaded.isLast && (progress.batches + 1) % settings.accumulateGradBatches !== 0;
    }
    if (!loaded || !(yield* this.#train(loaded))) this.#endEarly(!loaded);
  }

  *#train(loaded: Fetched): Task<boolean> {
    const { progress, steps, trainingBatch, recorder } = this.parts;
    const batch = recorder.takeUpBatch(yield* steps.prepare(loaded.collate(), 0));
    const output = yield* trainingBatch.run(
      batch,
      progress.batches,
      !progress.isAccumulating,
      this.#onTrained,
    );
    return output !== undefined;
  }

  readonly #onTrained = (output: object): void => {
    const { hooks, progress, recorder } = this.parts;
    progress.finishBatch();
    this.#stepSchedulers();
    if (defines(hooks.module, 'trainingEpochEnd') && Object.keys(output).length > 0)
      recorder.outputs.push(output);
  };

  /** `onTrainBatchStart` has ended the epoch, or the data has `ranOut` before its length said. */
  #endEarly(ranOut: boolean): void {
    const { progress, settings, trainingBatch, validation } = this.parts;
    Object.assign(progress, { isLastBatch: true, isAccumulating: false });
    const hasStepped = trainingBatch.closeWindows(progress.batches - 1);
    const validates = ranOut && settings.valCheckInterval === undefined && validation.isDue();
    Object.assign(progress, { isInBatch: false, next: 'validation', earlyEnd: { hasStepped, validates } });
    this.#stepSchedulers();
  }

  #stepSchedulers(): void {
    const { progress, schedulers } = this.parts;
    schedulers.step('step');
    if (progress.isLastBatch) schedulers.step('epoch');
  }

  *#afterBatch(): Task {
    const { cursor, progress, logbook, settings, schedulers, evaluation, validation, stopping, writer } =
      this.parts;
    if (progress.next === 'validation') {
      if (stopping.agree(writer.hasRequests)) yield* writer.serveRequests();
      const stopsEarly = stopping.isEarly;
      const logs =
        (progress.loggerStep + 1) % settings.logEveryNSteps === 0 || stopsEarly || settings.fastDevRun;
      if (logs && progress.hasStepped) yield* logbook.sendStep(progress.loggerStep, true);

      const wasValidating = cursor.resumed?.count !== undefined;
      if (wasValidating || (progress.earlyEnd?.validates ?? validation.isDue())) yield* this.#validate();
      else if (stopsEarly && !progress.earlyEnd && validation.isEnabledThisEpoch()) {
        yield* this.#windDown();
        yield* this.#evaluate();
      }
      progress.next = 'stepSchedulers';
    } else if (cursor.resumed?.hook === 'onValidationEnd') {
      yield* evaluation.endValidation();
      stopping.agree();
    }
    yield* schedulers.stepOnPlateau('step');
    if (progress.hasStepped) progress.loggerStep++;
    progress.next = 'batch';
  }

  *#validate(): Task {
    const { progress, recorder } = this.parts;
    const moveOn = (): void => {
      recorder.endValidation();
      progress.next = 'stepSchedulers';
    };
    yield* recorder.beginValidation();
    yield* this.#evaluate(moveOn);
    moveOn();
  }

  *#evaluate(onFinal?: () => void): Task {
    const { hooks, progress, evaluation, validation, stopping } = this.parts;
    if (!progress.isAccumulating) yield* hooks.callModule('onValidationModelZeroGrad');
    yield* evaluation.evaluate(VALIDATION, 'validate', progress.loggerStep, onFinal);
    validation.restartClock();
    stopping.agree();
  }

  /** What follows is a validation or an epoch's end that an unbroken run does not have here. */
  *#windDown(): Task {
    yield* this.parts.recorder.stopEarly();
    this.parts.runState.isWindingDown = true;
  }

  *#endEpoch(): Task {
    const { hooks, cursor, progress, runState, logbook, stopping, recorder } = this.parts;
    runState.isWindingDown = !progress.isLastBatch;
    logbook.setBatch();
    yield* logbook.settle();
    if (progress.next !== 'epochSchedulers' && defines(hooks.module, 'trainingEpochEnd'))
      logbook.logReturned(
        'trainingEpochEnd',
        yield* hooks.callModule('trainingEpochEnd', [...recorder.outputs]),
      );
    recorder.outputs = [];
    if (progress.isLastBatch) progress.next = 'epochSchedulers';
    yield* cursor.callEpochEnd(() => logbook.settle());
    yield* logbook.closeEpoch(Math.max(0, progress.loggerStep - 1));
    if (progress.isLastBatch) yield* this.#leaveEpoch();
    else progress.cutShort = true;
    runState.isWindingDown = false;
    stopping.agree();
  }

  *#leaveEpoch(): Task {
    yield* this.parts.schedulers.stepOnPlateau('epoch');
    this.parts.progress.finishEpoch();
  }
}
