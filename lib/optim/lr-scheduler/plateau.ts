// The schedule that follows a metric instead of a count of steps.
import { bindArguments, checkChoice, type Arguments } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import { describe } from '../../common/values';
import { Tensor } from '../../tensor';
import type { Optimizer } from '../optimizer';
import { LRScheduler, ratePerGroup, type PerGroup } from './scheduler';

/** The options of {@link ReduceLROnPlateau}. */
export interface ReduceLROnPlateauOptions {
  /** Whether lower or higher values of the metric are better. */
  mode?: 'min' | 'max';
  /** What the rate is multiplied by. */
  factor?: number;
  /** How many steps without improvement pass before that. */
  patience?: number;
  /** The least change that counts as an improvement. */
  threshold?: number;
  /** Whether `threshold` is a share of the best value, or an amount. */
  thresholdMode?: 'rel' | 'abs';
  /** How many steps are ignored after a reduction. */
  cooldown?: number;
  /** The lowest rate. */
  minLr?: PerGroup<number>;
  /** Smaller reductions are not made. */
  eps?: number;
}

type Order = ['mode', 'factor', 'patience', 'threshold', 'thresholdMode', 'cooldown', 'minLr', 'eps'];

/** Lowers the rate when the metric given to `step` has stopped improving. */
export class ReduceLROnPlateau extends LRScheduler {
  protected static override readonly stateKeys = [
    'num_bad_epochs',
    'threshold_mode',
    'min_lrs',
    'default_min_lr',
    'cooldown_counter',
    'mode_worse',
  ];
  mode: 'min' | 'max';
  factor: number;
  patience: number;
  threshold: number;
  thresholdMode: 'rel' | 'abs';
  cooldown: number;
  minLrs: number[];
  eps: number;
  /** The best value so far. */
  best: number;
  /** The steps since it was seen. */
  numBadEpochs = 0;
  /** The steps of the cooldown that are left. */
  cooldownCounter = 0;
  protected defaultMinLr: number | null;
  protected modeWorse: number;

  constructor(optimizer: Optimizer, ...args: Arguments<ReduceLROnPlateauOptions, Order>) {
    super(optimizer, null);
    const call = 'ReduceLROnPlateau';
    const options = bindArguments<ReduceLROnPlateauOptions>(call, args, {
      mode: 'min',
      factor: 0.1,
      patience: 10,
      threshold: 1e-4,
      thresholdMode: 'rel',
      cooldown: 0,
      minLr: 0,
      eps: 1e-8,
    });
    this.mode = checkChoice(call, 'mode', options.mode, ['min', 'max']);
    this.factor = checkRange(call, 'factor', options.factor, 0, 1);
    if (this.factor === 1)
      throw new RangeError(`${call}: a factor of 1 never lowers the rate. Use one below 1.`);
    this.patience = checkRange(call, 'patience', options.patience);
    this.threshold = checkRange(call, 'threshold', options.threshold, -Infinity);
    this.thresholdMode = checkChoice(call, 'thresholdMode', options.thresholdMode, ['rel', 'abs']);
    this.cooldown = checkRange(call, 'cooldown', options.cooldown);
    this.minLrs = ratePerGroup(call, 'minLr', optimizer, options.minLr);
    this.defaultMinLr = typeof options.minLr === 'number' ? options.minLr : null;
    this.eps = checkRange(call, 'eps', options.eps);
    this.best = this.modeWorse = this.mode === 'min' ? Infinity : -Infinity;
  }

  /** Whether steps are being ignored after a reduction. */
  get inCooldown(): boolean {
    return this.cooldownCounter > 0;
  }

  /** Takes the latest value of the metric, and lowers the rates if patience has run out. */
  override step(metric: number | Tensor): void {
    const value = metric instanceof Tensor ? metric.item() : metric;
    if (typeof value !== 'number') {
      throw new TypeError(
        `ReduceLROnPlateau.step: expected the metric to follow, received ${describe(metric)}.`,
      );
    }
    this.lastEpoch++;
    const improved = this.improves(value);
    if (improved) this.best = value;
    this.numBadEpochs = improved || this.inCooldown ? 0 : this.numBadEpochs + 1;
    if (this.inCooldown) this.cooldownCounter--;
    if (this.numBadEpochs <= this.patience) return this.setRates(this.rates());

    this.setRates(this.reducedRates());
    this.cooldownCounter = this.cooldown;
    this.numBadEpochs = 0;
  }

  private improves(value: number): boolean {
    const margin = this.mode === 'min' ? -this.threshold : this.threshold;
    const bar = this.thresholdMode === 'rel' ? this.best * (1 + margin) : this.best + margin;
    return this.mode === 'min' ? value < bar : value > bar;
  }

  private reducedRates(): number[] {
    if (this.minLrs.length !== this.optimizer.paramGroups.length) {
      this.minLrs = ratePerGroup(
        'ReduceLROnPlateau',
        'minLrs',
        this.optimizer,
        this.defaultMinLr ?? this.minLrs,
      );
    }
    return this.rates().map((lr, i) => {
      const reduced = Math.max(lr * this.factor, this.minLrs[i]);
      return lr - reduced > this.eps ? reduced : lr;
    });
  }
}
