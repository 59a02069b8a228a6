// The ReLU family: activations that are zero, or nearly so, for negative inputs.
import { checkChoice, required, type Arguments } from '../../common/arguments';
import { relu, type Parameter, type Tensor } from '../../tensor';
import * as F from '../functional';
import { constant_ } from '../init';
import { Module } from '../module';
import { pythonFloat, settings, unless } from '../printing';
import { bindLayer, checkCount, emptyParameter, FACTORY, type FactoryOptions } from './common';
import { InPlaceActivation } from './in-place-activation';

/** `max(0, x)` */
export class ReLU extends InPlaceActivation {
  override forward(input: Tensor): Tensor {
    return this.inplace ? input.relu_() : relu(input);
  }
}

/** `min(max(0, x), 6)` */
export class ReLU6 extends InPlaceActivation {
  override forward(input: Tensor): Tensor {
    return F.relu6(input, this.inplace);
  }
}

/** Arguments of {@link LeakyReLU}. */
export interface LeakyReLUOptions {
  negativeSlope?: number;
  inplace?: boolean;
}

/** `x`, times `negativeSlope` where it is negative. */
export class LeakyReLU extends Module {
  negativeSlope: number;
  inplace: boolean;

  constructor(...args: Arguments<LeakyReLUOptions, ['negativeSlope', 'inplace']>) {
    super();
    const options = bindLayer<LeakyReLUOptions>(new.target, args, { negativeSlope: 0.01, inplace: false });
    this.negativeSlope = options.negativeSlope;
    this.inplace = options.inplace;
  }

  override forward(input: Tensor): Tensor {
    return F.leakyRelu(input, this.negativeSlope, this.inplace);
  }

  override extraRepr(): string {
    return settings([], { negativeSlope: this.negativeSlope, inplace: unless(this.inplace, false) });
  }
}

/** Arguments of {@link RReLU}. */
export interface RReLUOptions {
  lower?: number;
  upper?: number;
  inplace?: boolean;
}

/** A leaky ReLU whose slopes are drawn from U(lower, upper) in training, and are their mean otherwise. */
export class RReLU extends Module {
  lower: number;
  upper: number;
  inplace: boolean;

  constructor(...args: Arguments<RReLUOptions, ['lower', 'upper', 'inplace']>) {
    super();
    const options = bindLayer<RReLUOptions>(new.target, args, { lower: 1 / 8, upper: 1 / 3, inplace: false });
    this.lower = options.lower;
    this.upper = options.upper;
    this.inplace = options.inplace;
  }

  override forward(input: Tensor): Tensor {
    return F.rrelu(input, this.lower, this.upper, this.training, this.inplace);
  }

  override extraRepr(): string {
    return settings([], { lower: this.lower, upper: this.upper, inplace: unless(this.inplace, false) });
  }
}

/** Arguments of {@link PReLU}. */
export interface PReLUOptions extends FactoryOptions {
  numParameters?: number;
  init?: number;
}

/** A leaky ReLU with a learned slope, one in all or one for each channel, that starts at `init`. */
export class PReLU extends Module {
  numParameters: number;
  init: number;
  weight: Parameter;

  constructor(...args: Arguments<PReLUOptions, ['numParameters', 'init', 'device', 'dtype']>) {
    super();
    const options = bindLayer<PReLUOptions>(new.target, args, { numParameters: 1, init: 0.25, ...FACTORY });
    this.numParameters = checkCount(new.target, 'numParameters', options.numParameters);
    this.init = options.init;
    this.weight = emptyParameter([this.numParameters], options);
    this.resetParameters();
  }

  /** Sets the slopes back to `init`. */
  resetParameters(): void {
    constant_(this.weight, this.init);
  }

  override forward(input: Tensor): Tensor {
    return F.prelu(input, this.weight);
  }

  override extraRepr(): string {
    return settings([], { numParameters: this.numParameters });
  }
}

/** Arguments of {@link Threshold}. */
export interface ThresholdOptions {
  threshold: number;
  value: number;
  inplace?: boolean;
}

/** `x` where it exceeds `threshold`, and `value` elsewhere. */
export class Threshold extends Module {
  threshold: number;
  value: number;
  inplace: boolean;

  constructor(...args: Arguments<ThresholdOptions, ['threshold', 'value', 'inplace']>) {
    super();
    const options = bindLayer<ThresholdOptions>(new.target, args, {
      threshold: required,
      value: required,
      inplace: false,
    });
    this.threshold = options.threshold;
    this.value = options.value;
    this.inplace = options.inplace;
  }

  override forward(input: Tensor): Tensor {
    return F.threshold(input, this.threshold, this.value, this.inplace);
  }

  override extraRepr(): string {
    return settings([], {
      threshold: this.threshold,
      value: this.value,
      inplace: unless(this.inplace, false),
    });
  }
}

/** Arguments of {@link ELU}. */
export interface ELUOptions {
  alpha?: number;
  inplace?: boolean;
}

/** `x`, and `alpha · (eˣ − 1)` where it is negative. */
export class ELU extends Module {
  alpha: number;
  inplace: boolean;

  constructor(...args: Arguments<ELUOptions, ['alpha', 'inplace']>) {
    super();
    const options = bindLayer<ELUOptions>(new.target, args, { alpha: 1, inplace: false });
    this.alpha = options.alpha;
    this.inplace = options.inplace;
  }

  override forward(input: Tensor): Tensor {
    return F.elu(input, this.alpha, this.inplace);
  }

  override extraRepr(): string {
    return settings([], { alpha: pythonFloat(this.alpha), inplace: unless(this.inplace, false) });
  }
}

/** Arguments of {@link CELU}. */
export interface CELUOptions {
  alpha?: number;
  inplace?: boolean;
}

/** `x`, and `alpha · (exp(x / alpha) − 1)` where it is negative. */
export class CELU extends Module {
  alpha: number;
  inplace: boolean;

  constructor(...args: Arguments<CELUOptions, ['alpha', 'inplace']>) {
    super();
    const options = bindLayer<CELUOptions>(new.target, args, { alpha: 1, inplace: false });
    this.alpha = options.alpha;
    this.inplace = options.inplace;
  }

  override forward(input: Tensor): Tensor {
    return F.celu(input, this.alpha, this.inplace);
  }

  override extraRepr(): string {
    return settings([], { alpha: pythonFloat(this.alpha), inplace: unless(this.inplace, false) });
  }
}

/** An ELU scaled so that activations keep a mean of 0 and a variance of 1. */
export class SELU extends InPlaceActivation {
  override forward(input: Tensor): Tensor {
    return F.selu(input, this.inplace);
  }
}

/** Arguments of {@link GELU}. */
export interface GELUOptions {
  approximate?: 'none' | 'tanh';
}

/** `x · Φ(x)`, with Φ the normal distribution function or its `tanh` approximation. */
export class GELU extends Module {
  approximate: 'none' | 'tanh';

  constructor(...args: Arguments<GELUOptions, ['approximate']>) {
    super();
    const options = bindLayer<GELUOptions>(new.target, args, { approximate: 'none' });
    this.approximate = checkChoice('GELU', 'approximate', options.approximate, ['none', 'tanh']);
  }

  override forward(input: Tensor): Tensor {
    return F.gelu(input, { approximate: this.approximate });
  }

  override extraRepr(): string {
    return `approximate='${this.approximate}'`;
  }
}

/** `x · sigmoid(x)`, also called swish. */
export class SiLU extends InPlaceActivation {
  override forward(input: Tensor): Tensor {
    return F.silu(input, this.inplace);
  }
}

/** `x · tanh(softplus(x))` */
export class Mish extends InPlaceActivation {
  override forward(input: Tensor): Tensor {
    return F.mish(input, this.inplace);
  }
}

/** `x · relu6(x + 3) / 6` */
export class Hardswish extends InPlaceActivation {
  override forward(input: Tensor): Tensor {
    return F.hardswish(input, this.inplace);
  }

  override extraRepr(): string {
    return '';
  }
}

/** Arguments of {@link Softplus}. */
export interface SoftplusOptions {
  beta?: number;
  threshold?: number;
}

/** `log(1 + exp(beta · x)) / beta`, and `x` itself once `beta · x` exceeds `threshold`. */
export class Softplus extends Module {
  beta: number;
  threshold: number;

  constructor(...args: Arguments<SoftplusOptions, ['beta', 'threshold']>) {
    super();
    const options = bindLayer<SoftplusOptions>(new.target, args, { beta: 1, threshold: 20 });
    this.beta = options.beta;
    this.threshold = options.threshold;
  }

  override forward(input: Tensor): Tensor {
    return F.softplus(input, this.beta, this.threshold);
  }

  override extraRepr(): string {
    return settings([], { beta: pythonFloat(this.beta), threshold: pythonFloat(this.threshold) });
  }
}
