// Choices among categories: as an index, as a one-hot vector, and counted over several draws.
import type { Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { product } from '../common/shapes';
import { arange, broadcastTensors, eye, finfo, kernels, multinomial, noGrad, onesLike } from '../tensor';
import type { Tensor } from '../tensor';
import type { Constraint } from './constraint';
import * as constraints from './constraints';
import { Distribution, sizesOf, type SampleShape } from './distribution';
import { bindFamily, checkDimensions, clampProbs, complement, oneOf } from './parameters';
import type { DistributionOptions } from './parameters';
import { Binomial, PROBS_OR_LOGITS } from './trials';

/** The weights of the categories, along the last dimension, given in exactly one of two ways. */
export interface CategoricalOptions extends DistributionOptions {
  /** Weights that are not negative. They are divided by their sum. */
  probs?: Tensor | null;
  /** The logarithms of such weights. `-Infinity` rules a category out. */
  logits?: Tensor | null;
}

type CategoricalArguments = Arguments<CategoricalOptions, ['probs', 'logits', 'validateArgs']>;

/** A distribution that is given the weights of categories. Its event is an index, or a vector over them. */
export abstract class CategoricalBase extends Distribution {
  /** @internal The number of categories. */
  protected readonly count: number;
  private readonly form: 'probs' | 'logits';
  private readonly weights: Tensor;

  constructor({ probs, logits, validateArgs }: Required<CategoricalOptions>, event: 'index' | 'vector') {
    const [form, given] = oneOf(new.target.name, { probs, logits });
    checkDimensions(new.target.name, form, given, 1);
    super(given.shape.slice(0, -1), event === 'index' ? [] : given.shape.slice(-1), validateArgs);
    this.count = given.size(-1);
    this.form = form;
    this.weights =
      form === 'probs'
        ? this.constrain(form, given.div(given.sum(-1, true)), constraints.simplex)
        : this.constrain(form, given.sub(given.logsumexp(-1, true)), constraints.realVector);
  }

  /** The probability of each category. */
  get probs(): Tensor {
    return this.form === 'probs' ? this.weights : this.weights.softmax(-1);
  }

  /** The log-probability of each category. */
  get logits(): Tensor {
    return this.form === 'logits' ? this.weights : clampProbs(this.weights).log();
  }

  /** @internal Draws indices, `[…sizes, …batchShape]`. */
  protected drawIndices(sizes: readonly number[]): Tensor {
    const draws = product(sizes);
    const rows = noGrad(() => multinomial(this.probs.reshape(-1, this.count), draws, true));
    return rows.t().reshape([...sizes, ...this.batchShape]);
  }

  /** @internal The log-probability of each of `indices`, which broadcast with the batch. */
  protected logProbAt(indices: Tensor): Tensor {
    const [columns, logits] = broadcastTensors(indices.long().unsqueeze(-1), this.logits);
    return logits.gather(-1, columns.narrow(-1, 0, 1)).squeeze(-1);
  }

  /** @internal The entropy of one choice. */
  protected choiceEntropy(): Tensor {
    const { logits } = this;
    return logits.clamp(finfo(logits.dtype).min).mul(this.probs).sum(-1).neg();
  }

  protected override expandedFields(batchShape: readonly number[]): object {
    return { weights: this.weights.expand([...batchShape, this.count]) };
  }
}

/** The index of one category, as int64. */
export class Categorical extends CategoricalBase {
  override readonly hasEnumerateSupport = true;
  override readonly support: Constraint = constraints.integerInterval(0, this.count - 1);

  constructor(...args: CategoricalArguments) {
    super(bindFamily<CategoricalOptions>(new.target, args, PROBS_OR_LOGITS), 'index');
  }

  /** NaN, because categories have no order. */
  override get mean(): Tensor {
    return this.probs.newFull(this.batchShape, NaN);
  }

  override get mode(): Tensor {
    return this.probs.argmax(-1);
  }

  /** NaN, because categories have no order. */
  override get variance(): Tensor {
    return this.mean;
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    return this.drawIndices(sizesOf(this, sampleShape));
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    return this.logProbAt(value);
  }

  override entropy(): Tensor {
    return this.choiceEntropy();
  }

  protected override possibleValues(): Tensor {
    return arange(this.count, { dtype: 'int64', device: this.logits.device });
  }
}

/** One category, as a vector of zeros with a single 1. */
export class OneHotCategorical extends CategoricalBase {
  override readonly hasEnumerateSupport = true;
  override readonly support: Constraint = constraints.oneHot;

  constructor(...args: CategoricalArguments) {
    super(bindFamily<CategoricalOptions>(new.target, args, PROBS_OR_LOGITS), 'vector');
  }

  override get mean(): Tensor {
    return this.probs;
  }

  override get mode(): Tensor {
    const { probs } = this;
    return kernels.oneHot(probs.argmax(-1), this.count).to(probs);
  }

  override get variance(): Tensor {
    const { probs } = this;
    return probs.mul(complement(probs));
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    return kernels.oneHot(this.drawIndices(sizesOf(this, sampleShape)), this.count).to(this.logits);
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    return this.logProbAt(value.argmax(-1));
  }

  override entropy(): Tensor {
    return this.choiceEntropy();
  }

  protected override possibleValues(): Tensor {
    const { dtype, device } = this.logits;
    return eye(this.count, { dtype, device });
  }
}

/** {@link OneHotCategorical} whose `rsample` has the gradient of the probabilities (Bengio et al., 2013). */
export class OneHotCategoricalStraightThrough extends OneHotCategorical {
  override readonly hasRsample = true;

  override rsample(sampleShape: SampleShape = []): Tensor {
    const { probs } = this;
    return this.sample(sampleShape).add(probs.sub(probs.detach()));
  }
}

/** The parameters of {@link Multinomial}. */
export interface MultinomialOptions extends CategoricalOptions {
  /** The number of draws. Default 1. */
  totalCount?: number;
}

/** How often each category comes up in `totalCount` draws. */
export class Multinomial extends CategoricalBase {
  override readonly support: Constraint;
  readonly totalCount: number;

  constructor(...args: Arguments<MultinomialOptions, ['totalCount', 'probs', 'logits', 'validateArgs']>) {
    const options = bindFamily<MultinomialOptions>(new.target, args, { totalCount: 1, ...PROBS_OR_LOGITS });
    super(options, 'vector');
    this.totalCount = checkWhole(new.target.name, 'totalCount', options.totalCount);
    this.support = constraints.multinomial(this.totalCount);
  }

  override get mean(): Tensor {
    return this.probs.mul(this.totalCount);
  }

  override get variance(): Tensor {
    return this.mean.mul(complement(this.probs));
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    const draws = this.drawIndices([this.totalCount, ...sizesOf(this, sampleShape)]).movedim(0, -1);
    return draws
      .newZeros(this.extendedShape(sampleShape))
      .scatterAdd_(-1, draws, onesLike(draws))
      .to(this.logits);
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const [logits, counts] = broadcastTensors(this.logits, value);
    const ways = counts.sum(-1).add(1).lgamma().sub(counts.add(1).lgamma().sum(-1));
    // A category that is ruled out and never came up would be 0 · log 0.
    const possible = logits.maskedFill(counts.eq(0).logicalAnd(logits.isneginf()), 0);
    return possible.mul(counts).sum(-1).add(ways);
  }

  override entropy(): Tensor {
    const { probs, totalCount } = this;
    const marginals = new Binomial({ totalCount, probs, validateArgs: false });
    const counts = marginals.enumerateSupport(false);
    const expected = marginals.logProb(counts).exp().mul(counts.add(1).lgamma()).sum([0, -1]);
    const logOrders = probs.newFull([], totalCount + 1).lgamma();
    return this.choiceEntropy().mul(totalCount).sub(logOrders).add(expected);
  }
}
