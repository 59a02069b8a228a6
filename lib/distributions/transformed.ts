// The distribution of a function of a sample.
import { required, type Arguments } from '../common/arguments';
import { sameShape } from '../common/shapes';
import { describe, isArray } from '../common/values';
import { noGrad, type Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { independent } from './constraints';
import { checkDistribution, Distribution, sizesOf, type SampleShape } from './distribution';
import { Independent } from './independent';
import { bindFamily, dropLast, sumLast, type DistributionOptions } from './parameters';
import { checkTransforms, ComposeTransform, type Transform } from './transform';

/** The parameters of {@link TransformedDistribution}. */
export interface TransformedOptions extends DistributionOptions {
  baseDistribution: Distribution;
  /** Applied in order. */
  transforms: Transform | readonly Transform[];
}

/** `base`, with a batch and events as large as `chain` needs. */
function fitBase(call: string, base: Distribution, chain: Transform): Distribution {
  const shape = [...base.batchShape, ...base.eventShape];
  const { eventDim } = chain.domain;
  if (shape.length < eventDim) {
    throw new RangeError(
      `${call}: the transforms act on ${eventDim} dimensions, and a sample has the shape ${describe(shape)}.`,
    );
  }
  const needed = chain.inverseShape(chain.forwardShape(shape));
  const expanded = sameShape(needed, shape) ? base : base.expand(dropLast(needed, base.eventShape.length));
  return eventDim > base.eventShape.length
    ? new Independent(expanded, eventDim - base.eventShape.length)
    : expanded;
}

/**
 * Draws from a base distribution and applies transforms. The density follows by the change of variables.
 *
 * @example
 * const policy = new TransformedDistribution(new Normal(loc, scale), new TanhTransform({ cacheSize: 1 }));
 */
export class TransformedDistribution<Base extends Distribution = Distribution> extends Distribution {
  override readonly hasRsample: boolean;
  override readonly support: Constraint | null;
  /** The base distribution, within an `Independent` if the transforms act on larger events than it has. */
  readonly baseDist: Base;
  readonly transforms: readonly Transform[];

  constructor(...args: Arguments<TransformedOptions, ['baseDistribution', 'transforms', 'validateArgs']>) {
    const call = new.target.name;
    const defaults = { baseDistribution: required, transforms: required };
    const options = bindFamily<TransformedOptions>(new.target, args, defaults);
    checkDistribution(call, 'baseDistribution', options.baseDistribution);
    const parts = checkTransforms(
      call,
      isArray(options.transforms) ? options.transforms : [options.transforms],
    );
    const chain = new ComposeTransform(parts);
    const base = fitBase(call, options.baseDistribution, chain);
    const shape = chain.forwardShape([...base.batchShape, ...base.eventShape]);
    const eventDim = base.eventShape.length + chain.codomain.eventDim - chain.domain.eventDim;
    super(dropLast(shape, eventDim), shape.slice(shape.length - eventDim), options.validateArgs);
    this.baseDist = base as Base;
    this.transforms = chain.parts;
    this.hasRsample = base.hasRsample;
    this.support =
      parts.length > 0 ? independent(chain.codomain, eventDim - chain.codomain.eventDim) : base.support;
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    return noGrad(() => this.applied(this.baseDist.sample(sizesOf(this, sampleShape))));
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    return this.applied(this.baseDist.rsample(sizesOf(this, sampleShape)));
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    let eventDim = this.eventShape.length;
    const stretches = this.transforms.toReversed().map((transform) => {
      const output = value;
      value = transform.invert(output);
      const stretch = sumLast(
        transform.logAbsDetJacobian(value, output),
        eventDim - transform.codomain.eventDim,
      );
      eventDim += transform.domain.eventDim - transform.codomain.eventDim;
      return stretch;
    });
    return stretches.reduce((total, stretch) => total.sub(stretch), this.baseDist.logProb(value));
  }

  override cdf(value: Tensor): Tensor {
    return this.oriented(this.baseDist.cdf(this.transforms.reduceRight((y, part) => part.invert(y), value)));
  }

  override icdf(value: Tensor): Tensor {
    return this.applied(this.baseDist.icdf(this.oriented(value)));
  }

  protected override expandedFields(batchShape: readonly number[]): object {
    return { ...super.expandedFields(batchShape), baseDist: this.baseDist.expand(batchShape) };
  }

  private applied(x: Tensor): Tensor {
    return this.transforms.reduce((value, transform) => transform.forward(value), x);
  }

  /** `probability`, or its complement where the transforms decrease. */
  private oriented(probability: Tensor): Tensor {
    const { sign } = new ComposeTransform(this.transforms);
    return sign === 1 ? probability : probability.sub(0.5).mul(sign).add(0.5);
  }
}
