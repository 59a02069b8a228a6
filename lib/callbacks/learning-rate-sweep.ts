// The run that LearningRateFinder rehearses, and the rate that its losses suggest. The numbers are Lightning's.
import { bindArguments, type Arguments } from '../common/arguments';
import { Callback, type LightningModule, type StepResult, type TrainerView } from '../core';

/** The weight of the past in the smoothed loss. */
const SMOOTHING = 0.98;

/** The rates that a search tries. */
export interface SweepOptions {
  /** Default: 1e-8. */
  minLr?: number;
  /** Default: 1. */
  maxLr?: number;
  /** Default: 100. */
  numTrainingSteps?: number;
  /** How the rate grows. Default: `'exponential'`. */
  mode?: 'exponential' | 'linear';
  /** End once the loss is this many times its best; `null` for never. Default: 4. */
  earlyStopThreshold?: number | null;
}

/** Each step's rate, and the smoothed loss at it. */
export interface SweepResults {
  lr: number[];
  loss: number[];
}

/** What a search for a learning rate found. */
export class LRFinderResult {
  constructor(readonly results: SweepResults) {}

  /** The rate at which the loss fell most steeply, if there are enough points between those skipped. */
  suggestion(
    ...args: Arguments<{ skipBegin?: number; skipEnd?: number }, ['skipBegin', 'skipEnd']>
  ): number | undefined {
    const { skipBegin, skipEnd } = bindArguments('suggestion', args, { skipBegin: 10, skipEnd: 1 });
    const points = this.results.loss
      .map((loss, i) => ({ loss, lr: this.results.lr[i] }))
      .filter(({ loss }, i, all) => i >= skipBegin && i < all.length - skipEnd && Number.isFinite(loss));
    if (points.length < 2) return undefined;

    const sides = points.slice(1).map(({ loss, lr }, i) => {
      const width = lr - points[i].lr;
      return { width, slope: (loss - points[i].loss) / width };
    });
    // Second-order differences on an uneven grid: each side counts by the width of the other.
    const slopes = points.map((_, i) => {
      const [left, right] = [sides[Math.max(0, i - 1)], sides[Math.min(i, sides.length - 1)]];
      return (left.slope * right.width + right.slope * left.width) / (left.width + right.width);
    });
    return points[slopes.reduce((steepest, slope, i) => (slope < slopes[steepest] ? i : steepest), 0)].lr;
  }
}

/** Raises the rate at every optimizer step, and records the loss. */
export class Sweep extends Callback {
  readonly results: SweepResults = { lr: [], loss: [] };
  #average = 0;
  #best = 0;

  constructor(private readonly options: Required<SweepOptions>) {
    super();
  }

  override onTrainBatchStart(trainer: TrainerView): void {
    for (const group of trainer.optimizers[0].paramGroups) group.lr = this.#rate;
  }

  override onTrainBatchEnd(trainer: TrainerView, _module: LightningModule, outputs: unknown): void {
    if (trainer.isAccumulating) return;
    const steps = this.results.lr.push(this.#rate);
    const loss = (outputs as StepResult | undefined)?.loss?.item();
    if (loss === undefined) return void this.results.loss.push(NaN);

    this.#average = SMOOTHING * this.#average + (1 - SMOOTHING) * loss;
    const smoothed = this.#average / (1 - SMOOTHING ** (steps + 1));
    const threshold = this.options.earlyStopThreshold;
    if (threshold !== null && this.#best !== 0 && smoothed > threshold * this.#best)
      trainer.shouldStop = true;
    if (smoothed < this.#best || this.#best === 0) this.#best = smoothed;
    this.results.loss.push(smoothed);
  }

  get #rate(): number {
    const { minLr, maxLr, numTrainingSteps, mode } = this.options;
    const step = this.results.lr.length;
    const fraction = step === 0 ? 0 : (step + 1) / numTrainingSteps;
    return mode === 'linear' ? minLr + fraction * (maxLr - minLr) : minLr * (maxLr / minLr) ** fraction;
  }
}
