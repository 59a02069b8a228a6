// Families of positive numbers that are a function of a sample from a simpler one.
import { required, type Arguments } from '../common/arguments';
import { fullLike, onesLike, where, zerosLike, type Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { greaterThanEq, nonnegative, positive } from './constraints';
import { Exponential, Gamma, type GammaOptions } from './gamma';
import { Cauchy, Normal, type LocationScaleArguments } from './location-scale';
import { bindElementwise, complement, EULER, type DistributionOptions } from './parameters';
import { TransformedDistribution } from './transformed';
import { AbsTransform, AffineTransform, ExpTransform, PowerTransform } from './transforms';

/** The exponential of a normal with mean `loc` and standard deviation `scale`. */
export class LogNormal extends TransformedDistribution<Normal> {
  constructor(...args: LocationScaleArguments) {
    const given = bindElementwise(new.target, args, { loc: required, scale: required });
    super(new Normal(given), new ExpTransform(), given.validateArgs);
  }

  /** The mean of the logarithm. */
  get loc(): Tensor {
    return this.baseDist.loc;
  }

  /** The standard deviation of the logarithm. */
  get scale(): Tensor {
    return this.baseDist.scale;
  }

  override get mean(): Tensor {
    return this.loc.add(this.baseDist.variance.div(2)).exp();
  }

  override get mode(): Tensor {
    return this.loc.sub(this.baseDist.variance).exp();
  }

  override get variance(): Tensor {
    return this.baseDist.variance.expm1().mul(this.mean.square());
  }

  override entropy(): Tensor {
    return this.baseDist.entropy().add(this.loc);
  }
}

/** The parameters of {@link HalfNormal} and {@link HalfCauchy}. */
export interface ScaleOptions extends DistributionOptions {
  /** The width, above 0. */
  scale: number | Tensor;
}

/** The absolute value of a distribution that is symmetric about 0. */
abstract class Folded<Base extends Normal | Cauchy> extends TransformedDistribution<Base> {
  override readonly support: Constraint = nonnegative;

  constructor(family: new (...args: LocationScaleArguments) => Base, args: unknown[]) {
    const { scale, validateArgs } = bindElementwise(new.target, args, { scale: required });
    super(new family(0, scale, false), new AbsTransform(), validateArgs);
    this.constrain('scale', scale, positive);
  }

  /** The width before the fold. */
  get scale(): Tensor {
    return this.baseDist.scale;
  }

  override get mode(): Tensor {
    return zerosLike(this.scale);
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    return where(value.ge(0), this.baseDist.logProb(value).add(Math.LN2), -Infinity);
  }

  override cdf(value: Tensor): Tensor {
    this.checkSample('cdf', value);
    return this.baseDist.cdf(value).mul(2).sub(1);
  }

  override icdf(value: Tensor): Tensor {
    return this.baseDist.icdf(value.add(1).div(2));
  }

  override entropy(): Tensor {
    return this.baseDist.entropy().sub(Math.LN2);
  }
}

/** The absolute value of a normal with mean 0. */
export class HalfNormal extends Folded<Normal> {
  constructor(...args: Arguments<ScaleOptions, ['scale', 'validateArgs']>) {
    super(Normal, args);
  }

  override get mean(): Tensor {
    return this.scale.mul(Math.sqrt(2 / Math.PI));
  }

  override get variance(): Tensor {
    return this.scale.square().mul(1 - 2 / Math.PI);
  }
}

/** The absolute value of a Cauchy sample centred on 0. */
export class HalfCauchy extends Folded<Cauchy> {
  constructor(...args: Arguments<ScaleOptions, ['scale', 'validateArgs']>) {
    super(Cauchy, args);
  }

  override get mean(): Tensor {
    return fullLike(this.scale, Infinity);
  }

  override get variance(): Tensor {
    return this.mean;
  }
}

/** The reciprocal of a {@link Gamma} sample. */
export class InverseGamma extends TransformedDistribution<Gamma> {
  constructor(...args: Arguments<GammaOptions, ['concentration', 'rate', 'validateArgs']>) {
    const given = bindElementwise(new.target, args, { concentration: required, rate: required });
    super(new Gamma(given), new PowerTransform(-1), given.validateArgs);
  }

  /** The shape, often called α. */
  get concentration(): Tensor {
    return this.baseDist.concentration;
  }

  /** The rate of the gamma, and so the scale of its reciprocal. */
  get rate(): Tensor {
    return this.baseDist.rate;
  }

  override get mean(): Tensor {
    return where(this.concentration.gt(1), this.rate.div(this.concentration.sub(1)), Infinity);
  }

  override get mode(): Tensor {
    return this.rate.div(this.concentration.add(1));
  }

  override get variance(): Tensor {
    const { concentration: a, rate } = this;
    return where(a.gt(2), rate.div(a.sub(1)).square().div(a.sub(2)), Infinity);
  }

  override entropy(): Tensor {
    const { concentration: a, rate } = this;
    return a.add(rate.log()).add(a.lgamma()).sub(a.add(1).mul(a.digamma()));
  }
}

/** The parameters of {@link Weibull}. */
export interface WeibullOptions extends ScaleOptions {
  /** The shape, often called k. */
  concentration: number | Tensor;
}

/** A lifetime, with `cdf(x) = 1 − exp(−(x / scale)^concentration)`. */
export class Weibull extends TransformedDistribution<Exponential> {
  override readonly support: Constraint = positive;
  readonly scale: Tensor;
  readonly concentration: Tensor;

  constructor(...args: Arguments<WeibullOptions, ['scale', 'concentration', 'validateArgs']>) {
    const defaults = { scale: required, concentration: required };
    const { scale, concentration, validateArgs } = bindElementwise(new.target, args, defaults);
    const transforms = [new PowerTransform(concentration.reciprocal()), new AffineTransform(0, scale)];
    super(new Exponential(onesLike(scale), false), transforms, validateArgs);
    this.scale = this.constrain('scale', scale, positive);
    this.concentration = this.constrain('concentration', concentration, positive);
  }

  override get mean(): Tensor {
    return this.moment(1);
  }

  override get mode(): Tensor {
    const power = this.concentration.reciprocal();
    return this.scale.mul(complement(power).pow(power));
  }

  override get variance(): Tensor {
    return this.moment(2).sub(this.moment(1).square());
  }

  override entropy(): Tensor {
    const power = this.concentration.reciprocal();
    return complement(power).mul(EULER).add(this.scale.mul(power).log()).add(1);
  }

  private moment(order: number): Tensor {
    return this.scale.pow(order).mul(this.concentration.reciprocal().mul(order).add(1).lgamma().exp());
  }
}

/** The parameters of {@link Pareto}. */
export interface ParetoOptions extends ScaleOptions {
  /** How fast the tail falls. */
  alpha: number | Tensor;
}

/** A power law from `scale` up, with `cdf(x) = 1 − (scale / x)^alpha`. */
export class Pareto extends TransformedDistribution<Exponential> {
  override readonly support: Constraint;
  readonly scale: Tensor;
  readonly alpha: Tensor;

  constructor(...args: Arguments<ParetoOptions, ['scale', 'alpha', 'validateArgs']>) {
    const { scale, alpha, validateArgs } = bindElementwise(new.target, args, {
      scale: required,
      alpha: required,
    });
    super(new Exponential(alpha, false), [new ExpTransform(), new AffineTransform(0, scale)], validateArgs);
    this.scale = this.constrain('scale', scale, positive);
    this.alpha = this.constrain('alpha', alpha, positive);
    this.support = greaterThanEq(scale);
  }

  /** Infinite where `alpha` is 1 or less. */
  override get mean(): Tensor {
    const alpha = this.alpha.clamp(1);
    return alpha.mul(this.scale).div(alpha.sub(1));
  }

  override get mode(): Tensor {
    return this.scale;
  }

  /** Infinite where `alpha` is 2 or less. */
  override get variance(): Tensor {
    const alpha = this.alpha.clamp(2);
    return this.scale.div(alpha.sub(1)).square().mul(alpha).div(alpha.sub(2));
  }

  override entropy(): Tensor {
    return this.scale.div(this.alpha).log().add(this.alpha.reciprocal()).add(1);
  }
}
