// Families on the whole real line that shift and stretch one standard shape.
import { required, type Arguments } from '../common/arguments';
import { finfo, fullLike, noGrad, normal, where, type Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { positive, real } from './constraints';
import { Distribution, type SampleShape } from './distribution';
import { Chi2 } from './gamma';
import { bindElementwise, EULER, LOG_SQRT_TAU, type DistributionOptions } from './parameters';

/** The parameters of {@link Normal} and its kin. */
export interface LocationScaleOptions extends DistributionOptions {
  /** The centre. */
  loc: number | Tensor;
  /** The width, above 0. */
  scale: number | Tensor;
}

/** The constructor's arguments of {@link Normal} and its kin. */
export type LocationScaleArguments = Arguments<LocationScaleOptions, ['loc', 'scale', 'validateArgs']>;

abstract class LocationScale extends Distribution {
  override readonly hasRsample = true;
  override readonly support: Constraint = real;
  readonly loc: Tensor;
  readonly scale: Tensor;

  constructor(...args: LocationScaleArguments) {
    const { loc, scale, validateArgs } = bindElementwise(new.target, args, {
      loc: required,
      scale: required,
    });
    super(loc.shape, [], validateArgs);
    this.loc = this.constrain('loc', loc, real);
    this.scale = this.constrain('scale', scale, positive);
  }

  override get mean(): Tensor {
    return this.loc;
  }

  override get mode(): Tensor {
    return this.loc;
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    return this.placed(this.drawStandard(this.loc.newEmpty(this.extendedShape(sampleShape))));
  }

  /** @internal Draws from the standard shape, into `memory` where it can. */
  protected abstract drawStandard(memory: Tensor): Tensor;

  /** @internal `loc + z·scale`. */
  protected placed(z: Tensor): Tensor {
    return this.loc.add(z.mul(this.scale));
  }

  /** @internal `(value − loc) / scale`, for a `value` that was given to `method`. */
  protected standardized(method: string, value: Tensor): Tensor {
    this.checkSample(method, value);
    return value.sub(this.loc).div(this.scale);
  }
}

/** The Gaussian with mean `loc` and standard deviation `scale`. */
export class Normal extends LocationScale {
  override get stddev(): Tensor {
    return this.scale;
  }

  override get variance(): Tensor {
    return this.scale.square();
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    const shape = this.extendedShape(sampleShape);
    return noGrad(() => normal(this.loc.expand(shape), this.scale.expand(shape)));
  }

  override logProb(value: Tensor): Tensor {
    return this.standardized('logProb', value).square().mul(-0.5).sub(this.scale.log()).sub(LOG_SQRT_TAU);
  }

  override cdf(value: Tensor): Tensor {
    return this.standardized('cdf', value).div(Math.SQRT2).erf().add(1).mul(0.5);
  }

  override icdf(value: Tensor): Tensor {
    return this.placed(value.mul(2).sub(1).erfinv().mul(Math.SQRT2));
  }

  override entropy(): Tensor {
    return this.scale.log().add(0.5 + LOG_SQRT_TAU);
  }

  /** @internal */
  protected drawStandard(memory: Tensor): Tensor {
    return memory.normal_();
  }
}

/** The double exponential, with density `exp(−|x − loc| / scale) / (2·scale)`. */
export class Laplace extends LocationScale {
  override get variance(): Tensor {
    return this.scale.square().mul(2);
  }

  override logProb(value: Tensor): Tensor {
    return this.standardized('logProb', value).abs().add(this.scale.mul(2).log()).neg();
  }

  override cdf(value: Tensor): Tensor {
    const z = this.standardized('cdf', value);
    return z.abs().neg().expm1().mul(z.sign()).mul(-0.5).add(0.5);
  }

  override icdf(value: Tensor): Tensor {
    return this.placed(Laplace.fromSigned(value.mul(2).sub(1)));
  }

  override entropy(): Tensor {
    return this.scale.mul(2).log().add(1);
  }

  /** @internal */
  protected drawStandard(memory: Tensor): Tensor {
    return Laplace.fromSigned(memory.uniform_(finfo(memory.dtype).eps - 1, 1));
  }

  /** The standard quantile function, of a probability stretched to (−1, 1). */
  private static fromSigned(u: Tensor): Tensor {
    return u.abs().neg().log1p().mul(u.sign()).neg();
  }
}

/** The ratio of two normals, whose tails are so heavy that it has no mean. */
export class Cauchy extends LocationScale {
  override get mean(): Tensor {
    return fullLike(this.loc, NaN);
  }

  override get variance(): Tensor {
    return fullLike(this.loc, Infinity);
  }

  override logProb(value: Tensor): Tensor {
    return this.standardized('logProb', value).square().log1p().add(this.scale.mul(Math.PI).log()).neg();
  }

  override cdf(value: Tensor): Tensor {
    return this.standardized('cdf', value).atan().div(Math.PI).add(0.5);
  }

  override icdf(value: Tensor): Tensor {
    return this.placed(value.sub(0.5).mul(Math.PI).tan());
  }

  override entropy(): Tensor {
    return this.scale.mul(4 * Math.PI).log();
  }

  /** @internal */
  protected drawStandard(memory: Tensor): Tensor {
    return memory.cauchy_();
  }
}

/** The distribution of the largest of many samples, with `cdf(x) = exp(−exp(−(x − loc) / scale))`. */
export class Gumbel extends LocationScale {
  override get mean(): Tensor {
    return this.loc.add(this.scale.mul(EULER));
  }

  override get variance(): Tensor {
    return this.scale.square().mul(Math.PI ** 2 / 6);
  }

  override logProb(value: Tensor): Tensor {
    const z = this.standardized('logProb', value);
    return z.add(z.neg().exp()).add(this.scale.log()).neg();
  }

  override cdf(value: Tensor): Tensor {
    return this.standardized('cdf', value).neg().exp().neg().exp();
  }

  override icdf(value: Tensor): Tensor {
    return this.placed(value.log().neg().log().neg());
  }

  override entropy(): Tensor {
    return this.scale.log().add(1 + EULER);
  }

  /** @internal */
  protected drawStandard(memory: Tensor): Tensor {
    const { eps, tiny } = finfo(memory.dtype);
    return memory
      .uniform_()
      .mul_(1 - eps)
      .add_(tiny)
      .log_()
      .neg_()
      .log_()
      .neg_();
  }
}

/** The parameters of {@link StudentT}. */
export interface StudentTOptions extends Partial<LocationScaleOptions> {
  /** The degrees of freedom. */
  df: number | Tensor;
}

/** Student's t: a normal whose variance is itself uncertain, which makes its tails heavy. */
export class StudentT extends LocationScale {
  readonly df: Tensor;

  constructor(...args: Arguments<StudentTOptions, ['df', 'loc', 'scale', 'validateArgs']>) {
    const { df, ...rest } = bindElementwise(new.target, args, { df: required, loc: 0, scale: 1 });
    super(rest);
    this.df = this.constrain('df', df, positive);
  }

  override get mean(): Tensor {
    return this.loc.maskedFill(this.df.le(1), NaN);
  }

  override get variance(): Tensor {
    const { df } = this;
    const isFinite = df.gt(2);
    const finite = this.scale
      .square()
      .mul(df)
      .div(where(isFinite, df.sub(2), 1));
    return where(isFinite, finite, Infinity).maskedFill(df.le(1), NaN);
  }

  override logProb(value: Tensor): Tensor {
    const tail = this.standardized('logProb', value).square().div(this.df).log1p();
    return tail.mul(this.df.add(1)).mul(-0.5).sub(this.logNormalizer());
  }

  override entropy(): Tensor {
    const half = this.df.mul(0.5);
    const next = half.add(0.5);
    return next.digamma().sub(half.digamma()).mul(next).add(this.logNormalizer());
  }

  /** @internal */
  protected drawStandard(memory: Tensor): Tensor {
    const z = memory.normal_();
    const squares = new Chi2(this.df.expand(z.shape), false).rsample();
    return z.mul(squares.div(this.df).rsqrt());
  }

  private logNormalizer(): Tensor {
    const half = this.df.mul(0.5);
    const gammas = half.lgamma().sub(half.add(0.5).lgamma());
    return this.df.mul(Math.PI).log().mul(0.5).add(this.scale.log()).add(gammas);
  }
}
