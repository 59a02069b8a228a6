// The gamma distribution and its special cases.
import { required, type Arguments } from '../common/arguments';
import { finfo, kernels, special, zerosLike, type Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { nonnegative, positive } from './constraints';
import { Distribution, type SampleShape } from './distribution';
import { bindElementwise, complement, type DistributionOptions } from './parameters';

/** The parameters of {@link Exponential} and `Poisson`. */
export interface RateOptions extends DistributionOptions {
  /** How many events are expected in a unit of time. */
  rate: number | Tensor;
}

/** The time until an event, with density `rate·exp(−rate·x)`. */
export class Exponential extends Distribution {
  override readonly hasRsample = true;
  override readonly support: Constraint = nonnegative;
  readonly rate: Tensor;

  constructor(...args: Arguments<RateOptions, ['rate', 'validateArgs']>) {
    const { rate, validateArgs } = bindElementwise(new.target, args, { rate: required });
    super(rate.shape, [], validateArgs);
    this.rate = this.constrain('rate', rate, positive);
  }

  override get mean(): Tensor {
    return this.rate.reciprocal();
  }

  override get mode(): Tensor {
    return zerosLike(this.rate);
  }

  override get variance(): Tensor {
    return this.rate.pow(-2);
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    return this.rate.newEmpty(this.extendedShape(sampleShape)).exponential_().div(this.rate);
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    return this.rate.log().sub(this.rate.mul(value));
  }

  override cdf(value: Tensor): Tensor {
    this.checkSample('cdf', value);
    return this.rate.mul(value).neg().expm1().neg();
  }

  override icdf(value: Tensor): Tensor {
    return value.neg().log1p().neg().div(this.rate);
  }

  override entropy(): Tensor {
    return complement(this.rate.log());
  }
}

/** The parameters of {@link Gamma} and `InverseGamma`. */
export interface GammaOptions extends RateOptions {
  /** The shape, often called α. */
  concentration: number | Tensor;
}

/** The time until `concentration` events, with density proportional to `x^(concentration − 1)·exp(−rate·x)`. */
export class Gamma extends Distribution {
  override readonly hasRsample = true;
  override readonly support: Constraint = nonnegative;
  readonly concentration: Tensor;
  readonly rate: Tensor;

  constructor(...args: Arguments<GammaOptions, ['concentration', 'rate', 'validateArgs']>) {
    const given = bindElementwise(new.target, args, { concentration: required, rate: required });
    super(given.rate.shape, [], given.validateArgs);
    this.concentration = this.constrain('concentration', given.concentration, positive);
    this.rate = this.constrain('rate', given.rate, positive);
  }

  override get mean(): Tensor {
    return this.concentration.div(this.rate);
  }

  override get mode(): Tensor {
    return this.concentration.sub(1).div(this.rate).clamp(0);
  }

  override get variance(): Tensor {
    return this.concentration.div(this.rate.square());
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    const concentration = this.concentration.expand(this.extendedShape(sampleShape));
    const value = kernels._standardGamma(concentration).div(this.rate);
    // A sample that underflowed would have no logarithm. It is raised outside the graph, and so keeps its gradient.
    value.detach().clamp_(finfo(value.dtype).tiny);
    return value;
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const { concentration, rate } = this;
    const powers = concentration.xlogy(rate).add(concentration.sub(1).xlogy(value));
    return powers.sub(rate.mul(value)).sub(concentration.lgamma());
  }

  override cdf(value: Tensor): Tensor {
    this.checkSample('cdf', value);
    return special.gammainc(this.concentration, this.rate.mul(value));
  }

  override entropy(): Tensor {
    const { concentration: a, rate } = this;
    return a.sub(rate.log()).add(a.lgamma()).add(complement(a).mul(a.digamma()));
  }
}

/** The parameters of {@link Chi2}. */
export interface Chi2Options extends DistributionOptions {
  /** The degrees of freedom. */
  df: number | Tensor;
}

/** The sum of the squares of `df` standard normals. */
export class Chi2 extends Gamma {
  constructor(...args: Arguments<Chi2Options, ['df', 'validateArgs']>) {
    const { df, validateArgs } = bindElementwise(new.target, args, { df: required });
    super(df.mul(0.5), 0.5, validateArgs);
  }

  /** The degrees of freedom. */
  get df(): Tensor {
    return this.concentration.mul(2);
  }
}
