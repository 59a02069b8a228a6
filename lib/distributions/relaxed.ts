// Continuous stand-ins for discrete choices, which gradients can pass through (Maddison et al.; Jang et al., 2017).
import { required, type Arguments } from '../common/arguments';
import { softplus } from '../nn/functional';
import { checkTensor, type Tensor } from '../tensor';
import { CategoricalBase, type CategoricalOptions } from './categorical';
import type { Constraint } from './constraint';
import { real, realVector, simplex } from './constraints';
import type { SampleShape } from './distribution';
import { bindFamily, clampProbs, logOdds } from './parameters';
import { TransformedDistribution } from './transformed';
import { ExpTransform, SigmoidTransform } from './transforms';
import { PROBS_OR_LOGITS, BernoulliBase, type TrialOptions } from './trials';

/** The parameter that a relaxed distribution takes first. */
export interface TemperatureOptions {
  /** Samples come nearer to the discrete ones as it falls towards 0. */
  temperature: number | Tensor;
}

type Order = ['temperature', 'probs', 'logits', 'validateArgs'];

const DEFAULTS = { temperature: required, ...PROBS_OR_LOGITS };

function temperatureOf(call: string, temperature: number | Tensor, like: Tensor): Tensor {
  if (typeof temperature === 'number') return like.newFull([], temperature);
  checkTensor(call, 'temperature', temperature);
  return temperature;
}

const uniformLike = (like: Tensor, shape: number[]): Tensor => clampProbs(like.newEmpty(shape).uniform_());

/** The logit of a {@link RelaxedBernoulli} sample, which does not saturate. */
export class LogitRelaxedBernoulli extends BernoulliBase {
  override readonly hasRsample = true;
  override readonly support: Constraint = real;
  readonly temperature: Tensor;

  constructor(...args: Arguments<TemperatureOptions & TrialOptions, Order>) {
    const options = bindFamily<TemperatureOptions & TrialOptions>(new.target, args, DEFAULTS);
    super(options);
    this.temperature = temperatureOf(new.target.name, options.temperature, this.logits);
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    const probs = clampProbs(this.probs);
    const noise = logOdds(uniformLike(probs, this.extendedShape(sampleShape)));
    return noise.add(logOdds(probs)).div(this.temperature);
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const gap = this.logits.sub(value.mul(this.temperature));
    return this.temperature
      .log()
      .add(gap)
      .sub(softplus(gap, 1, 40).mul(2));
  }
}

/** A number between 0 and 1 that stands for a Bernoulli trial. */
export class RelaxedBernoulli extends TransformedDistribution<LogitRelaxedBernoulli> {
  constructor(...args: Arguments<TemperatureOptions & TrialOptions, Order>) {
    const options = bindFamily<TemperatureOptions & TrialOptions>(new.target, args, DEFAULTS);
    super(new LogitRelaxedBernoulli(options), new SigmoidTransform(), options.validateArgs);
  }

  /** How far the samples are from 0 and 1. */
  get temperature(): Tensor {
    return this.baseDist.temperature;
  }

  /** The probability of a success. */
  get probs(): Tensor {
    return this.baseDist.probs;
  }

  /** The log of the odds of a success. */
  get logits(): Tensor {
    return this.baseDist.logits;
  }
}

/** The logarithm of a {@link RelaxedOneHotCategorical} sample, which does not underflow. */
export class ExpRelaxedCategorical extends CategoricalBase {
  override readonly hasRsample = true;
  override readonly support: Constraint = realVector;
  readonly temperature: Tensor;

  constructor(...args: Arguments<TemperatureOptions & CategoricalOptions, Order>) {
    const options = bindFamily<TemperatureOptions & CategoricalOptions>(new.target, args, DEFAULTS);
    super(options, 'vector');
    this.temperature = temperatureOf(new.target.name, options.temperature, this.logits);
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    const { logits } = this;
    const gumbels = uniformLike(logits, this.extendedShape(sampleShape)).log().neg().log().neg();
    return logits.add(gumbels).div(this.temperature).logSoftmax(-1);
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const { count, temperature } = this;
    const logScale = temperature
      .newFull([], count)
      .lgamma()
      .add(temperature.log().mul(count - 1));
    return this.logits.sub(value.mul(temperature)).logSoftmax(-1).sum(-1).add(logScale);
  }
}

/** A vector of probabilities that stands for a one-hot choice: the Gumbel-softmax. */
export class RelaxedOneHotCategorical extends TransformedDistribution<ExpRelaxedCategorical> {
  override readonly support: Constraint = simplex;

  constructor(...args: Arguments<TemperatureOptions & CategoricalOptions, Order>) {
    const options = bindFamily<TemperatureOptions & CategoricalOptions>(new.target, args, DEFAULTS);
    super(new ExpRelaxedCategorical(options), new ExpTransform(), options.validateArgs);
  }

  /** How far the samples are from one-hot vectors. */
  get temperature(): Tensor {
    return this.baseDist.temperature;
  }

  /** The probability of each category. */
  get probs(): Tensor {
    return this.baseDist.probs;
  }

  /** The log-probability of each category. */
  get logits(): Tensor {
    return this.baseDist.logits;
  }
}
