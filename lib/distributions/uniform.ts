// The uniform distribution.
import { required, type Arguments } from '../common/arguments';
import type { Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { greaterThan, interval, lessThan } from './constraints';
import { Distribution, type SampleShape } from './distribution';
import { bindElementwise, type DistributionOptions } from './parameters';

/** The parameters of {@link Uniform}. */
export interface UniformOptions extends DistributionOptions {
  /** The lower bound, which is included. */
  low: number | Tensor;
  /** The upper bound, which is not. */
  high: number | Tensor;
}

/** Every number from `low` to below `high` is as likely. */
export class Uniform extends Distribution {
  override readonly hasRsample = true;
  override readonly support: Constraint;
  readonly low: Tensor;
  readonly high: Tensor;

  constructor(...args: Arguments<UniformOptions, ['low', 'high', 'validateArgs']>) {
    const { low, high, validateArgs } = bindElementwise(new.target, args, { low: required, high: required });
    super(low.shape, [], validateArgs);
    this.low = this.constrain('low', low, lessThan(high));
    this.high = this.constrain('high', high, greaterThan(low));
    this.support = interval(low, high);
  }

  override get mean(): Tensor {
    return this.high.add(this.low).div(2);
  }

  override get mode(): Tensor {
    return this.high.mul(NaN);
  }

  override get variance(): Tensor {
    return this.high.sub(this.low).square().div(12);
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    return this.icdf(this.low.newEmpty(this.extendedShape(sampleShape)).uniform_());
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const inside = this.low.le(value).logicalAnd(this.high.gt(value));
    return inside.typeAs(this.low).log().sub(this.entropy());
  }

  override cdf(value: Tensor): Tensor {
    this.checkSample('cdf', value);
    return value.sub(this.low).div(this.high.sub(this.low)).clamp(0, 1);
  }

  override icdf(value: Tensor): Tensor {
    return value.mul(this.high.sub(this.low)).add(this.low);
  }

  override entropy(): Tensor {
    return this.high.sub(this.low).log();
  }
}
