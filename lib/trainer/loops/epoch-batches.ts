// The training batches of an epoch: where its data starts, and how each batch moves the counters and schedulers.
import type { Step, Task } from '../../common/task';
import type { Profiler } from '../../core';
import type { HookCursor } from '../checkpoints/hook-cursor';
import type { Recorder } from '../checkpoints/recorder';
import type { Schedulers } from '../optimization/schedulers';
import type { Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import type { DataPosition, Feeds } from './feeds';
import type { Fetched, Pass } from './pass';
import type { StepRunner } from './step';
import type { TrainingBatch } from './training-batch';

interface BatchesParts {
  settings: Pick<Settings, 'accumulateGradBatches'>;
  progress: Progress;
  cursor: HookCursor;
  feeds: Feeds;
  steps: StepRunner;
  trainingBatch: TrainingBatch;
  schedulers: Schedulers;
  recorder: Recorder;
  profiler: Profiler | undefined;
}

/** Reads and trains on the batches of one epoch at a time. */
export class EpochBatches {
  #pass: Pass | undefined;

  constructor(private readonly parts: BatchesParts) {}

  /** Whether an epoch has any batch. */
  get hasAny(): boolean {
    return this.parts.feeds.numTrainingBatches > 0;
  }

  /** Asks for the loaders again, if that is due. */
  load(): Task {
    return this.parts.feeds.load('train');
  }

  /** Opens the epoch's data. A run that resumes in `onTrainBatchEnd` first finishes that hook. */
  *open(): Task {
    const { cursor, progress, feeds, steps, trainingBatch, recorder, profiler } = this.parts;
    const { resumed } = cursor;
    profiler?.start('runTrainingEpoch');
    const loaded = resumed?.hook === 'onTrainBatchEnd' ? yield* this.#reread(resumed.source) : undefined;
    this.#pass ??= feeds.openTraining(recorder.heldPosition);
    const batch = loaded && (yield* steps.prepare(loaded.collate(), 0));
    recorder.restoreRandom();
    recorder.release();
    if (loaded)
      yield* trainingBatch.finishResumed(steps.toDevice(resumed?.output), batch, progress.batches - 1);
  }

  /** Closes what {@link open} opened, however far that got. */
  *close(): Task {
    const pass = this.#pass;
    this.#pass = undefined;
    this.parts.profiler?.stop('runTrainingEpoch');
    if (pass) yield* pass.close();
  }

  /** Loads a batch and trains on it, unless the epoch ends instead. */
  *trainOnNext(): Task {
    const { progress, settings, feeds, steps, trainingBatch, recorder } = this.parts;
    progress.isInBatch = true;
    recorder.batchSource = feeds.position();
    const loaded = yield* this.#pass!.next();
    if (!loaded) return this.#endEarly(true);
    const closes = loaded.isLast || (progress.batches + 1) % settings.accumulateGradBatches === 0;
    progress.isLastBatch = loaded.isLast;
    progress.isAccumulating = !closes;
    const batch = recorder.takeUpBatch(yield* steps.prepare(loaded.collate(), 0));
    if (loaded.replicas > 1) yield* steps.prepareOthers(loaded.collate);
    if (!(yield* trainingBatch.run(batch, progress.batches, closes, this.#onTrained))) this.#endEarly(false);
  }

  readonly #onTrained = (output: object): Step => {
    this.parts.progress.finishBatch();
    this.#stepSchedulers();
    this.parts.recorder.collect(output);
    return this.parts.steps.finish();
  };

  /** `onTrainBatchStart` has ended the epoch, or the data has `ranOut` before its length said. */
  #endEarly(ranOut: boolean): void {
    const { progress, trainingBatch } = this.parts;
    Object.assign(progress, { isLastBatch: true, isAccumulating: false });
    const hasStepped = trainingBatch.closeWindows(progress.batches - 1);
    Object.assign(progress, { isInBatch: false, next: 'validation', earlyEnd: { hasStepped, ranOut } });
    this.#stepSchedulers();
  }

  #stepSchedulers(): void {
    const { progress, schedulers } = this.parts;
    schedulers.step('step');
    if (progress.isLastBatch) schedulers.step('epoch');
  }

  /** Reads the latest batch again from `source`, so that checkpoints need not hold it. The pass goes on after it. */
  *#reread(source: DataPosition | undefined): Task<Fetched | undefined> {
    const { progress, feeds, recorder } = this.parts;
    const { batches } = progress;
    recorder.batchSource = source;
    progress.batches = Math.max(0, batches - 1);
    const pass = (this.#pass = feeds.openTraining(source));
    progress.batches = batches;
    const loaded = yield* pass.next();
    if (layoutOf(source) === layoutOf(feeds.position())) return loaded;
    // Under another batch size or number of ranks that batch ends at another sample, so the pass is opened anew.
    this.#pass = undefined;
    yield* pass.close();
    return loaded;
  }
}

function layoutOf(position: DataPosition | undefined): string | undefined {
  return position?.feeds.map(({ batchSize, worldSize }) => [batchSize, worldSize]).join();
}
