// Affine layers.
import { required, type Arguments } from '../../common/arguments';
import { bilinear, kernels, type Parameter, type Tensor } from '../../tensor';
import { fans, kaimingUniform_, uniform_ } from '../init';
import { Module } from '../module';
import { settings } from '../printing';
import { bindLayer, checkCount, emptyParameter, FACTORY, type FactoryOptions } from './common';

/** Returns its input. It takes any constructor arguments, so that it can stand in for any layer. */
export class Identity extends Module {
  constructor(..._ignored: unknown[]) {
    super();
  }

  // The last signature is the one that hooks' types read, and it makes this a `Layer`.
  override forward<T>(input: T): T;
  override forward(input: Tensor): Tensor;
  override forward(input: unknown): unknown {
    return input;
  }
}

/** Draws both from U(−1/√fanIn, 1/√fanIn), by PyTorch's arithmetic so that the bits agree. */
export function resetAffine(weight: Parameter, bias: Parameter | null): void {
  kaimingUniform_(weight, Math.sqrt(5));
  const { fanIn } = fans(weight);
  const bound = fanIn > 0 ? 1 / Math.sqrt(fanIn) : 0;
  if (bias) uniform_(bias, -bound, bound);
}

/** Arguments of {@link Linear}. */
export interface LinearOptions extends FactoryOptions {
  inFeatures: number;
  outFeatures: number;
  bias?: boolean;
}

/** Binds and checks the arguments of `new type(…)`, a layer that takes those of {@link Linear}. */
export function bindLinear(type: { name: string }, args: readonly unknown[]): Required<LinearOptions> {
  const defaults = { inFeatures: required, outFeatures: required, bias: true, ...FACTORY };
  const options = bindLayer<LinearOptions>(type, args, defaults);
  checkCount(type, 'inFeatures', options.inFeatures);
  checkCount(type, 'outFeatures', options.outFeatures);
  return options;
}

/** `y = x Wᵀ + b`, from `[…, inFeatures]` to `[…, outFeatures]`. Both start from U(±1/√inFeatures). */
export class Linear extends Module {
  inFeatures: number;
  outFeatures: number;
  /** `[outFeatures, inFeatures]` */
  weight: Parameter;
  bias: Parameter | null;

  constructor(...args: Arguments<LinearOptions, ['inFeatures', 'outFeatures', 'bias', 'device', 'dtype']>) {
    super();
    const options = bindLinear(new.target, args);
    this.inFeatures = options.inFeatures;
    this.outFeatures = options.outFeatures;
    this.weight = emptyParameter([this.outFeatures, this.inFeatures], options);
    this.bias = options.bias ? emptyParameter([this.outFeatures], options) : null;
    this.resetParameters();
  }

  /** Draws the initial weights again. */
  resetParameters(): void {
    resetAffine(this.weight, this.bias);
  }

  override forward(input: Tensor): Tensor {
    return kernels.linear(input, this.weight, this.bias);
  }

  override extraRepr(): string {
    return settings([], {
      inFeatures: this.inFeatures,
      outFeatures: this.outFeatures,
      bias: this.bias !== null,
    });
  }
}

/** Arguments of {@link Bilinear}. */
export interface BilinearOptions extends FactoryOptions {
  in1Features: number;
  in2Features: number;
  outFeatures: number;
  bias?: boolean;
}

/** `y = x₁ᵀ W x₂ + b`, giving `[…, outFeatures]`. Both start from U(±1/√in1Features). */
export class Bilinear extends Module {
  in1Features: number;
  in2Features: number;
  outFeatures: number;
  /** `[outFeatures, in1Features, in2Features]` */
  weight: Parameter;
  bias: Parameter | null;

  constructor(
    ...args: Arguments<
      BilinearOptions,
      ['in1Features', 'in2Features', 'outFeatures', 'bias', 'device', 'dtype']
    >
  ) {
    super();
    const sizes = { in1Features: required, in2Features: required, outFeatures: required };
    const options = bindLayer<BilinearOptions>(new.target, args, { ...sizes, bias: true, ...FACTORY });
    this.in1Features = checkCount(new.target, 'in1Features', options.in1Features, 1);
    this.in2Features = checkCount(new.target, 'in2Features', options.in2Features);
    this.outFeatures = checkCount(new.target, 'outFeatures', options.outFeatures);
    this.weight = emptyParameter([this.outFeatures, this.in1Features, this.in2Features], options);
    this.bias = options.bias ? emptyParameter([this.outFeatures], options) : null;
    this.resetParameters();
  }

  /** Draws the initial weights again. */
  resetParameters(): void {
    const bound = 1 / Math.sqrt(this.in1Features);
    uniform_(this.weight, -bound, bound);
    if (this.bias) uniform_(this.bias, -bound, bound);
  }

  override forward(input1: Tensor, input2: Tensor): Tensor {
    return bilinear(input1, input2, this.weight, this.bias);
  }

  override extraRepr(): string {
    const { in1Features, in2Features, outFeatures } = this;
    return settings([], { in1Features, in2Features, outFeatures, bias: this.bias !== null });
  }
}
