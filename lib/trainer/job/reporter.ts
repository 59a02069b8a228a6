// Turns what happens in a job's main process into the job's events.
import { Callback, type Metrics, type TrainerView } from '../../core';
import type { RunObserver } from '../state/setup';
import type { JobEvent } from './types';

const PROGRESS_MILLISECONDS = 100;

/** Watches one `fit`. */
export class Reporter extends Callback implements RunObserver {
  override rankZeroOnly = true;
  /** When progress is next told. Reading the metrics waits for the device, so it is not done for every batch. */
  #due = 0;
  /** The checkpoints of the last step that had any. */
  #latest = { step: -1, paths: new Set<string>() };

  constructor(
    private readonly send: (event: JobEvent) => void,
    private readonly trainer: () => TrainerView,
  ) {
    super();
  }

  override onTrainBatchEnd(
    trainer: TrainerView,
    _module: unknown,
    _outputs: unknown,
    _batch: unknown,
    batchIdx: number,
  ): void {
    const now = performance.now();
    const isLast = trainer.isLastBatch || trainer.globalStep === trainer.maxSteps;
    if (now < this.#due && batchIdx > 0 && !isLast) return;
    this.#due = now + PROGRESS_MILLISECONDS;
    this.send({
      type: 'progress',
      epoch: trainer.currentEpoch,
      batch: batchIdx + 1,
      totalBatches: trainer.numTrainingBatches,
      step: trainer.globalStep,
      totalSteps: trainer.estimatedSteppingBatches,
      metrics: trainer.progressBarMetrics,
    });
  }

  logged(metrics: Metrics, step: number): void {
    this.send({ type: 'metrics', step, metrics });
  }

  saved(path: string, weightsOnly: boolean): void {
    const { currentEpoch: epoch, globalStep: step } = this.trainer();
    if (this.#latest.step !== step) this.#latest = { step, paths: new Set() };
    this.#latest.paths.add(path);
    this.send({ type: 'checkpoint', path, epoch, step, weightsOnly });
  }

  /** Whether `path` is among the newest checkpoints, and those are of `step`. */
  wasSavedAt(path: string, step: number): boolean {
    return this.#latest.step === step && this.#latest.paths.has(path);
  }
}
