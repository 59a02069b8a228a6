// A weighted mixture of distributions of one family.
import { required, type Arguments } from '../common/arguments';
import { sameShape } from '../common/shapes';
import { describe } from '../common/values';
import type { Tensor } from '../tensor';
import { Categorical } from './categorical';
import { MixtureConstraint, type Constraint } from './constraint';
import { checkDistribution, Distribution, sizesOf, type SampleShape } from './distribution';
import { bindFamily, commonShape, type DistributionOptions } from './parameters';

/** The parameters of {@link MixtureSameFamily}. */
export interface MixtureOptions extends DistributionOptions {
  /** The weights of the components. */
  mixtureDistribution: Categorical;
  /** The components, along the last dimension of its batch. */
  componentDistribution: Distribution;
}

/** Picks a component by weight, and then draws from it. */
export class MixtureSameFamily extends Distribution {
  override readonly support: Constraint | null;
  readonly mixtureDistribution: Categorical;
  readonly componentDistribution: Distribution;

  constructor(
    ...args: Arguments<MixtureOptions, ['mixtureDistribution', 'componentDistribution', 'validateArgs']>
  ) {
    const call = new.target.name;
    const defaults = { mixtureDistribution: required, componentDistribution: required };
    const options = bindFamily<MixtureOptions>(new.target, args, defaults);
    const { mixtureDistribution: weights, componentDistribution: components } = options;
    if (!(weights instanceof Categorical)) {
      throw new TypeError(
        `${call}: 'mixtureDistribution' must be a Categorical, received ${describe(weights)}.`,
      );
    }
    checkDistribution(call, 'componentDistribution', components);
    const count = weights.logits.size(-1);
    if (components.batchShape.at(-1) !== count) {
      throw new RangeError(
        `${call}: with ${count} weights, the components' batch must end in ${count}, and is ${describe(components.batchShape)}.`,
      );
    }
    const batchShape = commonShape(call, weights.batchShape, components.batchShape.slice(0, -1));
    super(batchShape, components.eventShape, options.validateArgs);
    const isWhole = sameShape(components.batchShape.slice(0, -1), batchShape);
    this.mixtureDistribution = weights;
    this.componentDistribution = isWhole ? components : components.expand([...batchShape, count]);
    this.support = components.support && new MixtureConstraint(components.support);
  }

  override get mean(): Tensor {
    return this.average(this.componentDistribution.mean);
  }

  override get variance(): Tensor {
    const { mean, variance } = this.componentDistribution;
    return this.average(variance.add(mean.sub(this.mean.unsqueeze(this.componentDim)).square()));
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    const sizes = sizesOf(this, sampleShape);
    const picks = this.mixtureDistribution.expand(this.batchShape).sample(sizes);
    const draws = this.componentDistribution.sample(sizes);
    const index = picks.reshape([...picks.shape, 1, ...this.eventShape.map(() => 1)]);
    return draws.takeAlongDim(index, this.componentDim).squeeze(this.componentDim);
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const each = this.componentDistribution.logProb(value.unsqueeze(this.componentDim));
    return each.add(this.mixtureDistribution.logits.logSoftmax(-1)).logsumexp(-1);
  }

  override cdf(value: Tensor): Tensor {
    return this.average(this.componentDistribution.cdf(value.unsqueeze(this.componentDim)));
  }

  protected override expandedFields(batchShape: readonly number[]): object {
    const components = this.componentDistribution;
    return {
      mixtureDistribution: this.mixtureDistribution.expand(batchShape),
      componentDistribution: components.expand([...batchShape, ...components.batchShape.slice(-1)]),
    };
  }

  /** Where the components lie in a sample of them all, counted from the end. */
  private get componentDim(): number {
    return -1 - this.eventShape.length;
  }

  private average(each: Tensor): Tensor {
    const { probs } = this.mixtureDistribution;
    return each.mul(probs.reshape([...probs.shape, ...this.eventShape.map(() => 1)])).sum(this.componentDim);
  }
}
