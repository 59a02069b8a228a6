// The training loop, in the order that things happen. A resumed run takes it up at `progress.next`, and inside a
// hook's round at the cursor.
import { idle, Pacer, type Task } from '../../common/task';
import { endStep } from '../../tensor';
import type { HookCursor } from '../checkpoints/hook-cursor';
import type { Recorder } from '../checkpoints/recorder';
import type { CheckpointWriter } from '../checkpoints/save';
import { defines, type Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { Schedulers } from '../optimization/schedulers';
import type { Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import { unlessInterrupted } from './data-waits';
import type { EpochBatches } from './epoch-batches';
import type { FitValidation } from './fit-validation';
import type { Stopping } from './stopping';

interface FitLoopParts {
  settings: Pick<Settings, 'logEveryNSteps' | 'fastDevRun'>;
  progress: Progress;
  hooks: Hooks;
  cursor: HookCursor;
  batches: EpochBatches;
  validation: FitValidation;
  schedulers: Schedulers;
  stopping: Stopping;
  logbook: Logbook;
  recorder: Recorder;
  writer: Pick<CheckpointWriter, 'hasRequests' | 'serveRequests'>;
}

/** The epochs of one `fit`. */
export class FitLoop {
  readonly #pacer = new Pacer();

  constructor(private readonly parts: FitLoopParts) {}

  /** Trains. If a signal ends it, `onInterrupted` runs before `onTrainEnd` can change what a resumed run needs. */
  *run(onInterrupted?: () => Task): Task {
    const { hooks, cursor, progress, batches, stopping, recorder } = this.parts;
    if (progress.next === 'epochSchedulers' && !cursor.resumed) yield* this.#leaveEpoch();
    stopping.agree();
    // Even with no batch left to train on, a resumed run owes its epoch the hooks that follow the last one.
    const owesHooks = progress.next !== 'epochStart' && !progress.cutShort && stopping.hasEpochsLeft;
    const goesOn = (): boolean => stopping.hasEpochsLeft && !stopping.isDone;
    const starts = batches.hasAny && !stopping.isInterrupted && (owesHooks || goesOn());
    if (starts) {
      progress.cutShort = false;
      yield* recorder.startTraining();
      stopping.agree();
      if (owesHooks) yield* unlessInterrupted(this.#epoch());
      while (goesOn() && !progress.cutShort) yield* unlessInterrupted(this.#epoch());
    }
    recorder.stop();
    // A wait for data that was given up leaves the counters inside a batch. Their saved form does not count that batch.
    Object.assign(progress, progress.stateDict());
    if (stopping.isInterrupted && onInterrupted) yield* onInterrupted();
    if (starts) yield* hooks.call('onTrainEnd');
  }

  *#epoch(): Task {
    const { cursor, progress, batches, stopping, recorder } = this.parts;
    if (progress.next === 'epochStart') {
      recorder.restoreRandom();
      yield* batches.load();
      yield* cursor.call('onTrainEpochStart');
      progress.next = 'batch';
      stopping.agree();
    }

    try {
      yield* batches.open();
      if (progress.next === 'validation' || progress.next === 'stepSchedulers') yield* this.#afterBatch();
      while (!progress.isLastBatch && !stopping.isDone) {
        yield* batches.trainOnNext();
        endStep();
        if (this.#pacer.isDue()) yield idle;
        yield* this.#afterBatch();
      }
      if (!progress.isLastBatch && stopping.isInterrupted) recorder.stop();
      else if (!progress.isLastBatch) yield* recorder.windDown();
    } finally {
      yield* batches.close();
    }
    if (progress.isLastBatch || !stopping.isInterrupted) yield* this.#endEpoch();
  }

  *#afterBatch(): Task {
    const { progress, logbook, settings, schedulers, validation, stopping, recorder, writer } = this.parts;
    if (progress.next === 'validation') {
      if (stopping.agree(writer.hasRequests)) yield* writer.serveRequests();
      const stopsEarly = stopping.isEarly;
      const logs =
        (progress.loggerStep + 1) % settings.logEveryNSteps === 0 || stopsEarly || settings.fastDevRun;
      if (logs && progress.hasStepped) yield* logbook.sendStep(progress.loggerStep, true);

      if (validation.isDue()) {
        yield* validation.run();
        stopping.agree();
      } else if (stopsEarly && !progress.earlyEnd && validation.isEnabledThisEpoch()) {
        yield* recorder.windDown();
        yield* validation.evaluate();
        stopping.agree();
        if (!stopping.isDone) recorder.cancelWindDown();
      }
      progress.next = 'stepSchedulers';
    } else if (yield* validation.finishResumed()) stopping.agree();
    yield* schedulers.stepOnPlateau('step');
    if (progress.hasStepped) progress.loggerStep++;
    progress.next = 'batch';
  }

  *#endEpoch(): Task {
    const { hooks, cursor, progress, logbook, stopping, recorder } = this.parts;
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
    stopping.agree();
    if (!stopping.isDone && !progress.cutShort) recorder.cancelWindDown();
  }

  *#leaveEpoch(): Task {
    yield* this.parts.schedulers.stepOnPlateau('epoch');
    this.parts.progress.finishEpoch();
  }
}
