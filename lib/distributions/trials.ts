// Distributions of counts: of successes in trials that succeed or fail, and of rare events.
import { required, type Arguments } from '../common/arguments';
import { binaryCrossEntropyWithLogits, logsigmoid, softplus } from '../nn/functional';
import { arange, bernoulli, binomial, broadcastTensors, finfo, noGrad, poisson, zerosLike } from '../tensor';
import type { Tensor } from '../tensor';
import type { Constraint } from './constraint';
import * as constraints from './constraints';
import { Distribution, type SampleShape } from './distribution';
import { Gamma, type RateOptions } from './gamma';
import { bindElementwise, bindFamily, broadcastAll, clampProbs, complement } from './parameters';
import { logOdds, oneOf, type DistributionOptions } from './parameters';

/** The chance of success, given in exactly one of two ways. */
export interface TrialOptions extends DistributionOptions {
  /** The probability. */
  probs?: number | Tensor | null;
  /** The log of the odds. */
  logits?: number | Tensor | null;
}

/** The parameters of {@link Binomial} and {@link NegativeBinomial}. */
export interface CountedTrialOptions extends TrialOptions {
  /** The number of trials, or for the negative binomial the number of failures at which they stop. */
  totalCount?: number | Tensor;
}

/** The defaults of {@link TrialOptions}. */
export const PROBS_OR_LOGITS = { probs: null, logits: null };

/** A distribution that is given the chance of a success, as a probability or as log-odds. */
export abstract class BernoulliBase extends Distribution {
  private readonly form: 'probs' | 'logits';
  /** The probability or the log-odds, whichever was given. */
  private readonly param: Tensor;

  /** `count`, if there is one, broadcasts with `probs`. */
  constructor(
    { probs, logits, validateArgs }: Required<TrialOptions>,
    range: Constraint = constraints.unitInterval,
    count: number | Tensor = 0,
  ) {
    const [form, value] = oneOf(new.target.name, { probs, logits });
    const { [form]: param } = broadcastAll<string>(new.target.name, { [form]: value, totalCount: count });
    super(param.shape, [], validateArgs);
    this.form = form;
    this.param = this.constrain(form, param, form === 'probs' ? range : constraints.real);
  }

  /** The probability of a success. */
  get probs(): Tensor {
    return this.form === 'probs' ? this.param : this.param.sigmoid();
  }

  /** The log of the odds of a success. */
  get logits(): Tensor {
    return this.form === 'logits' ? this.param : logOdds(clampProbs(this.param));
  }

  /** @internal `count` with the shape, dtype and device of `probs`. */
  protected likeParam(count: number | Tensor): Tensor {
    return broadcastAll(this.constructor.name, { count, param: this.param }).count.typeAs(this.param);
  }

  /** @internal 0, 1, … up to `last`, in the dtype of `probs`. */
  protected countsUpTo(last: number): Tensor {
    return arange(last + 1, { dtype: this.param.dtype, device: this.param.device });
  }

  /** @internal The entropy of one trial. */
  protected trialEntropy(): Tensor {
    return binaryCrossEntropyWithLogits(this.logits, this.probs, { reduction: 'none' });
  }

  protected override expandedFields(batchShape: readonly number[]): object {
    return { ...super.expandedFields(batchShape), param: this.param.expand(batchShape) };
  }
}

/** One trial: 1 for a success and 0 for a failure. */
export class Bernoulli extends BernoulliBase {
  override readonly hasEnumerateSupport = true;
  override readonly support: Constraint = constraints.boolean;

  constructor(...args: Arguments<TrialOptions, ['probs', 'logits', 'validateArgs']>) {
    super(bindFamily<TrialOptions>(new.target, args, PROBS_OR_LOGITS));
  }

  override get mean(): Tensor {
    return this.probs;
  }

  override get mode(): Tensor {
    const { probs } = this;
    return probs.gt(0.5).to(probs).maskedFill(probs.eq(0.5), NaN);
  }

  override get variance(): Tensor {
    const { probs } = this;
    return probs.mul(complement(probs));
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    return noGrad(() => bernoulli(this.probs.expand(this.extendedShape(sampleShape))));
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const [logits, target] = broadcastTensors(this.logits, value);
    return binaryCrossEntropyWithLogits(logits, target, { reduction: 'none' }).neg();
  }

  override entropy(): Tensor {
    return this.trialEntropy();
  }

  protected override possibleValues(): Tensor {
    return this.countsUpTo(1);
  }
}

/** The number of failures before the first success. */
export class Geometric extends BernoulliBase {
  override readonly support: Constraint = constraints.nonnegativeInteger;

  constructor(...args: Arguments<TrialOptions, ['probs', 'logits', 'validateArgs']>) {
    const options = bindFamily<TrialOptions>(new.target, args, PROBS_OR_LOGITS);
    super(options);
    if (options.probs !== null) this.constrain('probs', this.probs, constraints.positive);
  }

  override get mean(): Tensor {
    return this.probs.reciprocal().sub(1);
  }

  override get mode(): Tensor {
    return zerosLike(this.probs);
  }

  override get variance(): Tensor {
    return this.mean.div(this.probs);
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    return noGrad(() => {
      const { probs } = this;
      const uniform = probs.newEmpty(this.extendedShape(sampleShape)).uniform_(finfo(probs.dtype).tiny, 1);
      return uniform.log().div(probs.neg().log1p()).floor();
    });
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const [failures, probs] = broadcastTensors(value, this.probs);
    // A certain success with no failure would be 0 · log 0.
    const failing = probs
      .maskedFill(probs.eq(1).logicalAnd(failures.eq(0)), 0)
      .neg()
      .log1p();
    return failures.mul(failing).add(probs.log());
  }

  override entropy(): Tensor {
    return this.trialEntropy().div(this.probs);
  }
}

type CountedOrder = ['totalCount', 'probs', 'logits', 'validateArgs'];

/** The number of successes in `totalCount` trials. */
export class Binomial extends BernoulliBase {
  override readonly hasEnumerateSupport = true;
  override readonly support: Constraint;
  readonly totalCount: Tensor;

  constructor(...args: Arguments<CountedTrialOptions, CountedOrder>) {
    const options = bindFamily<CountedTrialOptions>(new.target, args, { totalCount: 1, ...PROBS_OR_LOGITS });
    super(options, constraints.unitInterval, options.totalCount);
    const count = this.likeParam(options.totalCount);
    this.totalCount = this.constrain('totalCount', count, constraints.nonnegativeInteger);
    this.support = constraints.integerInterval(0, count);
  }

  override get mean(): Tensor {
    return this.totalCount.mul(this.probs);
  }

  override get mode(): Tensor {
    return this.totalCount.add(1).mul(this.probs).floor().minimum(this.totalCount);
  }

  override get variance(): Tensor {
    return this.mean.mul(complement(this.probs));
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    const shape = this.extendedShape(sampleShape);
    return noGrad(() => binomial(this.totalCount.expand(shape), this.probs.expand(shape)));
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const { totalCount: n, logits } = this;
    const logFactorial = (count: Tensor): Tensor => count.add(1).lgamma();
    const ways = logFactorial(n)
      .sub(logFactorial(value.to(n)))
      .sub(logFactorial(n.sub(value)));
    // The high threshold keeps the softplus exact in float64.
    return value
      .mul(logits)
      .sub(n.mul(softplus(logits, 1, 40)))
      .add(ways);
  }

  override entropy(): Tensor {
    const logProbs = this.logProb(this.enumerateSupport(false));
    return logProbs.exp().mul(logProbs).sum(0).neg();
  }

  protected override possibleValues(): Tensor {
    const [least, most] = this.totalCount.aminmax().map((count) => count.item());
    if (least === most) return this.countsUpTo(most);
    throw new RangeError(
      `${this.constructor.name}: listing the values needs one totalCount for the whole batch.`,
    );
  }
}

/** The number of successes before `totalCount` failures. */
export class NegativeBinomial extends BernoulliBase {
  override readonly support: Constraint = constraints.nonnegativeInteger;
  readonly totalCount: Tensor;

  constructor(...args: Arguments<CountedTrialOptions & { totalCount: number | Tensor }, CountedOrder>) {
    const options = bindFamily<CountedTrialOptions>(new.target, args, {
      totalCount: required,
      ...PROBS_OR_LOGITS,
    });
    super(options, constraints.halfOpenInterval(0, 1), options.totalCount);
    this.totalCount = this.constrain(
      'totalCount',
      this.likeParam(options.totalCount),
      constraints.nonnegative,
    );
  }

  override get mean(): Tensor {
    return this.totalCount.mul(this.logits.exp());
  }

  override get mode(): Tensor {
    return this.totalCount.sub(1).mul(this.logits.exp()).floor().clamp(0);
  }

  override get variance(): Tensor {
    return this.mean.div(this.logits.neg().sigmoid());
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    return noGrad(() =>
      poisson(new Gamma(this.totalCount, this.logits.neg().exp(), false).sample(sampleShape)),
    );
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const { totalCount: n, logits } = this;
    const trials = n.add(value);
    const ways = trials.lgamma().sub(value.to(n).add(1).lgamma()).sub(n.lgamma()).maskedFill(trials.eq(0), 0);
    return n
      .mul(logsigmoid(logits.neg()))
      .add(value.mul(logsigmoid(logits)))
      .add(ways);
  }
}

/** The number of events that come independently, `rate` of them on average. */
export class Poisson extends Distribution {
  override readonly support: Constraint = constraints.nonnegativeInteger;
  readonly rate: Tensor;

  constructor(...args: Arguments<RateOptions, ['rate', 'validateArgs']>) {
    const { rate, validateArgs } = bindElementwise(new.target, args, { rate: required });
    super(rate.shape, [], validateArgs);
    this.rate = this.constrain('rate', rate, constraints.nonnegative);
  }

  override get mean(): Tensor {
    return this.rate;
  }

  override get mode(): Tensor {
    return this.rate.floor();
  }

  override get variance(): Tensor {
    return this.rate;
  }

  override sample(sampleShape: SampleShape = []): Tensor {
    return noGrad(() => poisson(this.rate.expand(this.extendedShape(sampleShape))));
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    return value.xlogy(this.rate).sub(this.rate).sub(value.add(1).lgamma());
  }
}
