// Distributions of probabilities.
import { required, type Arguments } from '../common/arguments';
import { autograd, kernels, stack, where, type Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { independent, positive, simplex, unitInterval } from './constraints';
import { Distribution, type SampleShape } from './distribution';
import { bindElementwise, bindFamily, checkDimensions, complement } from './parameters';
import type { DistributionOptions } from './parameters';

/** A draw with the implicit gradient of Jankowiak and Obermeyer (2018). */
class DirichletSample extends autograd.Function {
  static forward(ctx: autograd.FunctionCtx, concentration: Tensor): Tensor {
    const x = kernels._sampleDirichlet(concentration);
    ctx.saveForBackward(x, concentration);
    return x;
  }

  static backward(ctx: autograd.FunctionCtx, grad: Tensor): Tensor {
    const [x, concentration] = ctx.savedTensors;
    const total = concentration.sum(-1, true).expandAs(concentration);
    return kernels._dirichletGrad(x, concentration, total).mul(grad.sub(x.mul(grad).sum(-1, true)));
  }
}

/** The logarithm of the multivariate beta function of the last dimension. */
export function logBeta(concentration: Tensor): Tensor {
  return concentration.lgamma().sum(-1).sub(concentration.sum(-1).lgamma());
}

/** The expected logarithm of each element of a Dirichlet sample. */
export function expectedLogs(concentration: Tensor): Tensor {
  return concentration.digamma().sub(concentration.sum(-1, true).digamma());
}

/** The parameters of {@link Dirichlet}. */
export interface DirichletOptions extends DistributionOptions {
  /** A pseudo-count for each category, along the last dimension. */
  concentration: Tensor;
}

/** Vectors of probabilities, with density proportional to `∏ xᵢ^(concentrationᵢ − 1)`. */
export class Dirichlet extends Distribution {
  override readonly hasRsample = true;
  override readonly support: Constraint = simplex;
  readonly concentration: Tensor;

  constructor(...args: Arguments<DirichletOptions, ['concentration', 'validateArgs']>) {
    const { concentration, validateArgs } = bindFamily<DirichletOptions>(new.target, args, {
      concentration: required,
    });
    checkDimensions(new.target.name, 'concentration', concentration, 1);
    super(concentration.shape.slice(0, -1), concentration.shape.slice(-1), validateArgs);
    this.concentration = this.constrain('concentration', concentration, independent(positive, 1));
  }

  override get mean(): Tensor {
    return this.concentration.div(this.concentration.sum(-1, true));
  }

  override get mode(): Tensor {
    const excess = this.concentration.sub(1).clamp(0);
    const inner = excess.div(excess.sum(-1, true));
    const corner = kernels.oneHot(inner.argmax(-1), inner.size(-1)).to(inner);
    return where(this.concentration.lt(1).all(-1, true), corner, inner);
  }

  override get variance(): Tensor {
    const { mean } = this;
    return mean.mul(complement(mean)).div(this.concentration.sum(-1, true).add(1));
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    return DirichletSample.apply(this.concentration.expand(this.extendedShape(sampleShape)));
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    return this.concentration.sub(1).xlogy(value).sum(-1).sub(logBeta(this.concentration));
  }

  override entropy(): Tensor {
    const { concentration } = this;
    return logBeta(concentration).sub(concentration.sub(1).mul(expectedLogs(concentration)).sum(-1));
  }
}

/** The parameters of {@link Beta}. */
export interface BetaOptions extends DistributionOptions {
  /** The pseudo-count of successes, often called α. */
  concentration1: number | Tensor;
  /** The pseudo-count of failures, often called β. */
  concentration0: number | Tensor;
}

/** A probability, with density proportional to `x^(concentration1 − 1)·(1 − x)^(concentration0 − 1)`. */
export class Beta extends Distribution {
  override readonly hasRsample = true;
  override readonly support: Constraint = unitInterval;
  readonly concentration1: Tensor;
  readonly concentration0: Tensor;

  constructor(...args: Arguments<BetaOptions, ['concentration1', 'concentration0', 'validateArgs']>) {
    const given = bindElementwise(new.target, args, { concentration1: required, concentration0: required });
    super(given.concentration1.shape, [], given.validateArgs);
    this.concentration1 = this.constrain('concentration1', given.concentration1, positive);
    this.concentration0 = this.constrain('concentration0', given.concentration0, positive);
  }

  /** @internal The distribution of `[x, 1 − x]`. */
  get pair(): Dirichlet {
    return new Dirichlet(stack([this.concentration1, this.concentration0], -1), false);
  }

  override get mean(): Tensor {
    return this.pair.mean.select(-1, 0);
  }

  override get mode(): Tensor {
    return this.pair.mode.select(-1, 0);
  }

  override get variance(): Tensor {
    return this.pair.variance.select(-1, 0);
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    return this.pair.rsample(sampleShape).select(-1, 0);
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    return this.pair.logProb(stack([value, complement(value)], -1));
  }

  override entropy(): Tensor {
    return this.pair.entropy();
  }
}
