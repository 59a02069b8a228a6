// Changes the length of the accumulation window from epoch to epoch.
import { checkOptions } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { checkWhole } from '../common/ranges';
import { describe, isPlainObject } from '../common/values';
import { Callback, type LightningModule, type TrainerView } from '../core';

/** From which epoch on, counted from 0, how many batches make a window. */
export type AccumulationSchedule = Readonly<Record<number, number>>;

/**
 * Sets `accumulateGradBatches` as each epoch starts. Before the first epoch that is listed, it is 1.
 *
 * @example
 * new GradientAccumulationScheduler({ scheduling: { 0: 8, 4: 4, 8: 1 } });
 */
export class GradientAccumulationScheduler extends Callback {
  /** The schedule, which always has epoch 0. */
  readonly scheduling: AccumulationSchedule;
  private isInCharge = false;

  constructor(options: AccumulationSchedule | { scheduling: AccumulationSchedule }) {
    super();
    const call = `new ${new.target.name}`;
    const isNamed = isPlainObject(options) && 'scheduling' in options;
    if (isNamed) checkOptions(call, options, ['scheduling']);
    const scheduling: unknown = isNamed ? options.scheduling : options;
    if (!isPlainObject(scheduling) || Object.keys(scheduling).length === 0) {
      throw new TypeError(
        `${call}: expected a schedule such as { 0: 8, 4: 2 }, received ${describe(scheduling)}.`,
      );
    }
    for (const [epoch, batches] of Object.entries(scheduling)) {
      checkWhole(call, 'each epoch', /^\d+$/.test(epoch) ? Number(epoch) : epoch);
      checkWhole(call, `the count for epoch ${epoch}`, batches, 1);
    }
    this.scheduling = { 0: 1, ...scheduling };
  }

  /** The length of a window in `epoch`. */
  getAccumulateGradBatches(epoch: number): number {
    const starts = Object.keys(this.scheduling).map(Number);
    return this.scheduling[Math.max(0, ...starts.filter((start) => start <= epoch))];
  }

  override onTrainStart(trainer: TrainerView, module: LightningModule): void {
    const call = this.constructor.name;
    if (!module.automaticOptimization) {
      throw new MisconfigurationError(
        `${call}: with manual optimization, accumulate in trainingStep instead.`,
      );
    }
    if (trainer.accumulateGradBatches !== 1) {
      throw new MisconfigurationError(
        `${call}: the Trainer has accumulateGradBatches too. Remove one of the two.`,
      );
    }
    this.isInCharge = true;
    // A resumed run may be past its epoch's start.
    this.onTrainEpochStart(trainer);
  }

  override onTrainEpochStart(trainer: TrainerView): void {
    trainer.accumulateGradBatches = this.getAccumulateGradBatches(trainer.currentEpoch);
  }

  override teardown(trainer: TrainerView): void {
    if (this.isInCharge) trainer.accumulateGradBatches = 1;
    this.isInCharge = false;
  }
}
