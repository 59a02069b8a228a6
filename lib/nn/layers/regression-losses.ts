// Loss modules for predicted quantities.
import type { Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { bindLayer } from './common';
import { Loss } from './loss';

/** The absolute error: see {@link F.l1Loss}. */
export class L1Loss extends Loss {
  constructor(...args: Arguments<F.ReductionOptions, ['reduction']>) {
    super(bindLayer<F.ReductionOptions>(new.target, args, { reduction: 'mean' }));
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.l1Loss(input, target, this.reduction);
  }
}

/** The squared error: see {@link F.mseLoss}. */
export class MSELoss extends Loss {
  constructor(...args: Arguments<F.ReductionOptions, ['reduction']>) {
    super(bindLayer<F.ReductionOptions>(new.target, args, { reduction: 'mean' }));
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.mseLoss(input, target, this.reduction);
  }
}

/** Quadratic below an error of `beta` and linear above: see {@link F.smoothL1Loss}. */
export class SmoothL1Loss extends Loss {
  beta: number;

  constructor(...args: Arguments<F.SmoothL1LossOptions, ['reduction', 'beta']>) {
    const options = bindLayer<F.SmoothL1LossOptions>(new.target, args, { reduction: 'mean', beta: 1 });
    super(options);
    this.beta = options.beta;
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.smoothL1Loss(input, target, this.reduction, this.beta);
  }
}

/** Arguments of {@link HuberLoss}. */
export type HuberLossOptions = Omit<F.HuberLossOptions, 'weight'>;

/** `delta` times the smooth L1 loss: see {@link F.huberLoss}. */
export class HuberLoss extends Loss {
  delta: number;

  constructor(...args: Arguments<HuberLossOptions, ['reduction', 'delta']>) {
    const options = bindLayer<HuberLossOptions>(new.target, args, { reduction: 'mean', delta: 1 });
    super(options);
    this.delta = options.delta;
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.huberLoss(input, target, this.reduction, this.delta);
  }
}

/** The negative log likelihood of counts: see {@link F.poissonNllLoss}. */
export class PoissonNLLLoss extends Loss {
  logInput: boolean;
  full: boolean;
  eps: number;

  constructor(...args: Arguments<F.PoissonNllLossOptions, ['logInput', 'full', 'eps', 'reduction']>) {
    const options = bindLayer<F.PoissonNllLossOptions>(new.target, args, {
      logInput: true,
      full: false,
      eps: 1e-8,
      reduction: 'mean',
    });
    super(options);
    this.logInput = options.logInput;
    this.full = options.full;
    this.eps = options.eps;
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.poissonNllLoss(input, target, this.logInput, this.full, this.eps, this.reduction);
  }
}

/** Arguments of {@link GaussianNLLLoss}. */
export type GaussianNLLLossOptions = Omit<F.GaussianNllLossOptions, 'var'>;

/** The negative log likelihood under predicted means and variances: see {@link F.gaussianNllLoss}. */
export class GaussianNLLLoss extends Loss {
  full: boolean;
  eps: number;

  constructor(options: GaussianNLLLossOptions = {}) {
    const bound = bindLayer<GaussianNLLLossOptions>(new.target, [options], {
      full: false,
      eps: 1e-6,
      reduction: 'mean',
    });
    super(bound);
    this.full = bound.full;
    this.eps = bound.eps;
  }

  override forward(input: Tensor, target: Tensor, variance: Tensor | number): Tensor {
    return F.gaussianNllLoss(input, target, variance, this.full, this.eps, this.reduction);
  }
}
