// A batch of distributions, taken as one distribution over larger events.
import { required, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import type { Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { independent } from './constraints';
import { checkDistribution, Distribution, sizesOf, type SampleShape } from './distribution';
import { bindFamily, dropLast, sumLast, type DistributionOptions } from './parameters';

/** The parameters of {@link Independent}. */
export interface IndependentOptions<Base extends Distribution = Distribution> extends DistributionOptions {
  baseDistribution: Base;
  /** How many of the batch's last dimensions join the event. */
  reinterpretedBatchNdims: number;
}

type Rest = Omit<IndependentOptions, 'baseDistribution'>;

/**
 * Moves the last dimensions of a batch into the event, so that `logProb`, `entropy` and `klDivergence` sum over them.
 *
 * @example
 * const posterior = new Independent(new Normal(loc, scale), 1); // A Gaussian with a diagonal covariance.
 */
export class Independent<Base extends Distribution = Distribution> extends Distribution {
  override readonly hasRsample: boolean;
  override readonly hasEnumerateSupport: boolean;
  override readonly support: Constraint | null;
  readonly baseDist: Base;
  readonly reinterpretedBatchNdims: number;

  constructor(baseDistribution: Base, ...args: Arguments<Rest, ['reinterpretedBatchNdims', 'validateArgs']>);
  constructor(options: IndependentOptions<Base>);
  constructor(...args: unknown[]) {
    const call = new.target.name;
    const defaults = { baseDistribution: required, reinterpretedBatchNdims: required };
    const options = bindFamily<IndependentOptions<Base>>(new.target, args, defaults);
    const base = options.baseDistribution;
    checkDistribution(call, 'baseDistribution', base);
    const count = checkWhole(
      call,
      'reinterpretedBatchNdims',
      options.reinterpretedBatchNdims,
      0,
      base.batchShape.length,
    );
    const batchShape = dropLast(base.batchShape, count);
    super(
      batchShape,
      [...base.batchShape.slice(batchShape.length), ...base.eventShape],
      options.validateArgs,
    );
    this.baseDist = base;
    this.reinterpretedBatchNdims = count;
    this.hasRsample = base.hasRsample;
    this.hasEnumerateSupport = base.hasEnumerateSupport && count === 0;
    this.support = base.support && independent(base.support, count);
  }

  override get mean(): Tensor {
    return this.baseDist.mean;
  }

  override get mode(): Tensor {
    return this.baseDist.mode;
  }

  override get variance(): Tensor {
    return this.baseDist.variance;
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    return this.baseDist.sample(sizesOf(this, sampleShape));
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    return this.baseDist.rsample(sizesOf(this, sampleShape));
  }

  override logProb(value: Tensor): Tensor {
    return sumLast(this.baseDist.logProb(value), this.reinterpretedBatchNdims);
  }

  override entropy(): Tensor {
    return sumLast(this.baseDist.entropy(), this.reinterpretedBatchNdims);
  }

  protected override possibleValues(): Tensor {
    return this.hasEnumerateSupport ? this.baseDist.enumerateSupport(false) : super.possibleValues();
  }

  protected override expandedFields(batchShape: readonly number[]): object {
    const joined = this.eventShape.slice(0, this.reinterpretedBatchNdims);
    return { baseDist: this.baseDist.expand([...batchShape, ...joined]) };
  }
}
