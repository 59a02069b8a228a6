// Schedules that multiply the present rate by a factor, so that several can act on one optimizer.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { checkRange, checkWhole } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import type { Optimizer } from '../optimizer';
import { LRScheduler, type SchedulerOptions } from './scheduler';

/** The options of {@link StepLR}. */
export interface StepLROptions extends SchedulerOptions {
  stepSize: number;
  gamma?: number;
}

/** Multiplies the rate by `gamma` every `stepSize` steps. */
export class StepLR extends LRScheduler {
  protected static override readonly stateKeys = ['step_size', 'gamma'];
  stepSize: number;
  gamma: number;

  constructor(optimizer: Optimizer, ...args: Arguments<StepLROptions, ['stepSize', 'gamma', 'lastEpoch']>) {
    const options = bindArguments<StepLROptions>('StepLR', args, {
      stepSize: required,
      gamma: 0.1,
      lastEpoch: -1,
    });
    checkWhole('StepLR', 'stepSize', options.stepSize, 1);
    checkRange('StepLR', 'gamma', options.gamma);
    super(optimizer, options);
    this.stepSize = options.stepSize;
    this.gamma = options.gamma;
    this.constructed(StepLR);
  }

  override getLr(): number[] {
    return this.rates(this.lastEpoch > 0 && this.lastEpoch % this.stepSize === 0 ? this.gamma : 1);
  }
}

/** The options of {@link MultiStepLR}. */
export interface MultiStepLROptions extends SchedulerOptions {
  milestones: readonly number[];
  gamma?: number;
}

/** Multiplies the rate by `gamma` at each of the steps in `milestones`. */
export class MultiStepLR extends LRScheduler {
  protected static override readonly stateKeys = ['milestones', 'gamma'];
  /** How many times each step was listed. */
  milestones: Record<number, number> = {};
  gamma: number;

  constructor(
    optimizer: Optimizer,
    ...args: Arguments<MultiStepLROptions, ['milestones', 'gamma', 'lastEpoch']>
  ) {
    const call = 'MultiStepLR';
    const options = bindArguments<MultiStepLROptions>(call, args, {
      milestones: required,
      gamma: 0.1,
      lastEpoch: -1,
    });
    if (!isArray(options.milestones)) {
      throw new TypeError(
        `${call}: milestones must be an array of steps, received ${describe(options.milestones)}.`,
      );
    }
    for (const step of options.milestones) checkWhole(call, 'a milestone', step);
    checkRange(call, 'gamma', options.gamma);
    super(optimizer, options);
    for (const step of options.milestones) this.milestones[step] = (this.milestones[step] ?? 0) + 1;
    this.gamma = options.gamma;
    this.constructed(MultiStepLR);
  }

  override getLr(): number[] {
    return this.rates(this.gamma ** (this.milestones[this.lastEpoch] ?? 0));
  }
}

/** The options of {@link ExponentialLR}. */
export interface ExponentialLROptions extends SchedulerOptions {
  gamma: number;
}

/** Multiplies the rate by `gamma` at every step. */
export class ExponentialLR extends LRScheduler {
  protected static override readonly stateKeys = ['gamma'];
  gamma: number;

  constructor(optimizer: Optimizer, ...args: Arguments<ExponentialLROptions, ['gamma', 'lastEpoch']>) {
    const options = bindArguments<ExponentialLROptions>('ExponentialLR', args, {
      gamma: required,
      lastEpoch: -1,
    });
    checkRange('ExponentialLR', 'gamma', options.gamma);
    super(optimizer, options);
    this.gamma = options.gamma;
    this.constructed(ExponentialLR);
  }

  override getLr(): number[] {
    return this.rates(this.lastEpoch === 0 || this._isInitial ? 1 : this.gamma);
  }
}

/** The options of {@link ConstantLR}. */
export interface ConstantLROptions extends SchedulerOptions {
  factor?: number;
  totalIters?: number;
}

/** Holds the rate at `factor` of its value for the first `totalIters` steps. */
export class ConstantLR extends LRScheduler {
  protected static override readonly stateKeys = ['factor', 'total_iters'];
  factor: number;
  totalIters: number;

  constructor(
    optimizer: Optimizer,
    ...args: Arguments<ConstantLROptions, ['factor', 'totalIters', 'lastEpoch']>
  ) {
    const call = 'ConstantLR';
    const options = bindArguments<ConstantLROptions>(call, args, {
      factor: 1 / 3,
      totalIters: 5,
      lastEpoch: -1,
    });
    checkRange(call, 'factor', options.factor, 0, 1);
    checkWhole(call, 'totalIters', options.totalIters);
    super(optimizer, options);
    this.factor = options.factor;
    this.totalIters = options.totalIters;
    this.constructed(ConstantLR);
  }

  override getLr(): number[] {
    if (this.lastEpoch === 0) return this.rates(this.factor);
    return this.rates(this.lastEpoch === this.totalIters ? 1 / this.factor : 1);
  }
}

/** The options of {@link LinearLR}. */
export interface LinearLROptions extends SchedulerOptions {
  startFactor?: number;
  endFactor?: number;
  totalIters?: number;
}

/** Scales the rate by a factor that goes from `startFactor` to `endFactor` in `totalIters` equal steps. */
export class LinearLR extends LRScheduler {
  protected static override readonly stateKeys = ['start_factor', 'end_factor', 'total_iters'];
  startFactor: number;
  endFactor: number;
  totalIters: number;

  constructor(
    optimizer: Optimizer,
    ...args: Arguments<LinearLROptions, ['startFactor', 'endFactor', 'totalIters', 'lastEpoch']>
  ) {
    const call = 'LinearLR';
    const defaults = { startFactor: 1 / 3, endFactor: 1, totalIters: 5, lastEpoch: -1 };
    const options = bindArguments<LinearLROptions>(call, args, defaults);
    if (checkRange(call, 'startFactor', options.startFactor, 0, 1) === 0) {
      throw new RangeError(
        `${call}: no factor can raise the rate from a startFactor of 0. Use one such as 1e-8.`,
      );
    }
    checkRange(call, 'endFactor', options.endFactor, 0, 1);
    checkRange(call, 'totalIters', options.totalIters);
    super(optimizer, options);
    this.startFactor = options.startFactor;
    this.endFactor = options.endFactor;
    this.totalIters = options.totalIters;
    this.constructed(LinearLR);
  }

  override getLr(): number[] {
    const { lastEpoch, startFactor, totalIters } = this;
    if (lastEpoch === 0) return this.rates(startFactor);
    if (this._isInitial || lastEpoch > totalIters) return this.rates();
    const span = this.endFactor - startFactor;
    return this.rates(1 + span / (totalIters * startFactor + (lastEpoch - 1) * span));
  }
}

/** The options of {@link PolynomialLR}. */
export interface PolynomialLROptions extends SchedulerOptions {
  totalIters?: number;
  power?: number;
}

/** Scales the rate by `(1 − step / totalIters) ** power`, down to 0. */
export class PolynomialLR extends LRScheduler {
  protected static override readonly stateKeys = ['power', 'total_iters'];
  totalIters: number;
  power: number;

  constructor(
    optimizer: Optimizer,
    ...args: Arguments<PolynomialLROptions, ['totalIters', 'power', 'lastEpoch']>
  ) {
    const call = 'PolynomialLR';
    const options = bindArguments<PolynomialLROptions>(call, args, {
      totalIters: 5,
      power: 1,
      lastEpoch: -1,
    });
    checkRange(call, 'totalIters', options.totalIters);
    checkRange(call, 'power', options.power);
    super(optimizer, options);
    this.totalIters = options.totalIters;
    this.power = options.power;
    this.constructed(PolynomialLR);
  }

  override getLr(): number[] {
    const { lastEpoch, totalIters } = this;
    if (lastEpoch === 0 || this._isInitial || lastEpoch > totalIters) return this.rates();
    return this.rates(((1 - lastEpoch / totalIters) / (1 - (lastEpoch - 1) / totalIters)) ** this.power);
  }
}
