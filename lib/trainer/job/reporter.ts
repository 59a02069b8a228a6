// Turns what happens in a job's main process into the job's events.
import { MisconfigurationError } from '../../common/errors';
import { Callback, type LightningModule, type Metrics, type TrainerView } from '../../core';
import type { RunObserver } from '../state/setup';
import type { JobEvent } from './types';

const PROGRESS_MILLISECONDS = 100;

/** Whether `module` has a `setup`, and no hook that could make the same layers in the service or remove them again. */
function keepsWhatSetupMakes(module: LightningModule): boolean {
  const hooks = ['configureModel', 'onTrainEnd', 'onFitEnd', 'teardown'] as const;
  return module.setup !== undefined && hooks.every((hook) => module[hook] === undefined);
}

/** Watches one `fit`. */
export class Reporter extends Callback implements RunObserver {
  override rankZeroOnly = true;
  /** When progress is next told. Reading the metrics waits for the device, so it is not done for every batch. */
  #due = 0;
  /** The checkpoints of the last step that had any. */
  #latest = { step: -1, paths: new Set<string>() };
  /** The keys of the module's state before its `setup`. */
  #keys = new Set<string>();

  constructor(
    private readonly send: (event: JobEvent) => void,
    private readonly trainer: () => TrainerView,
  ) {
    super();
  }

  override setup(_trainer: TrainerView, module: LightningModule): void {
    if (keepsWhatSetupMakes(module)) this.#keys = new Set(Object.keys(module.stateDict()));
  }

  /** Refuses layers that `setup` has made, before they are trained. The service's module never runs it, and would lack them. */
  wasSetUp(): void {
    const module = this.trainer().lightningModule;
    if (!keepsWhatSetupMakes(module)) return;
    const added = Object.keys(module.stateDict()).find((key) => !this.#keys.has(key));
    if (added === undefined) return;
    throw new MisconfigurationError(
      `${module.constructor.name}.setup made '${added}', so the model that started the job could not take the trained weights. Make every layer in the constructor or in configureModel.`,
    );
  }

  override onTrainBatchEnd(
    trainer: TrainerView,
    _module: unknown,
    _outputs: unknown,
    _batch: unknown,
    batchIdx: number,
  ): void {
    const now = performance.now();
    // With several optimizers, one batch takes several steps and may pass maxSteps.
    const isLast = trainer.isLastBatch || (trainer.maxSteps >= 0 && trainer.globalStep >= trainer.maxSteps);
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
