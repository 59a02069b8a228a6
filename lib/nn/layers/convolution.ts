// Convolutions and their transposes, in one to three dimensions. Each also takes an input without the batch
// dimension. Weights and biases start from U(±1/√fanIn).
import { checkChoice, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import * as torch from '../../tensor';
import type { Parameter, Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { settings, unless } from '../printing';
import {
  bindLayer,
  checkCount,
  checkDivisible,
  emptyParameter,
  expandSize,
  FACTORY,
  type FactoryOptions,
  type Size,
} from './common';
import { resetAffine } from './linear';

const PADDING_MODES = ['zeros', 'reflect', 'replicate', 'circular'] as const;

/** Arguments of the `Conv` layers. */
export interface ConvOptions extends FactoryOptions {
  inChannels: number;
  outChannels: number;
  kernelSize: Size;
  stride?: Size;
  /** Added on both sides. `'same'` keeps the input's size, and `'valid'` is 0. */
  padding?: Size | 'same' | 'valid';
  dilation?: Size;
  /** The number of separate convolutions that the channels are divided among. */
  groups?: number;
  bias?: boolean;
  paddingMode?: (typeof PADDING_MODES)[number];
}

/** Arguments of the `ConvTranspose` layers. */
export interface ConvTransposeOptions extends ConvOptions {
  padding?: Size;
  /** Added to one side of the output, to choose among the sizes that a strided convolution maps alike. */
  outputPadding?: Size;
  paddingMode?: 'zeros';
}

type Start = ['inChannels', 'outChannels', 'kernelSize', 'stride', 'padding'];
type End = ['paddingMode', 'device', 'dtype'];

const START = { inChannels: required, outChannels: required, kernelSize: required, stride: 1, padding: 0 };
const END = { paddingMode: 'zeros', ...FACTORY } as const;

abstract class Convolution extends Module {
  static readonly dims: 1 | 2 | 3;
  inChannels: number;
  outChannels: number;
  kernelSize: number[];
  stride: number[];
  padding: number[] | 'same' | 'valid';
  dilation: number[];
  outputPadding: number[];
  groups: number;
  paddingMode: (typeof PADDING_MODES)[number];
  /** `[out, in / groups, …kernelSize]`, or for a transposed convolution `[in, out / groups, …kernelSize]`. */
  weight: Parameter;
  bias: Parameter | null;

  constructor(
    options: Required<ConvOptions> & { outputPadding: Size },
    readonly transposed: boolean,
  ) {
    super();
    const type = new.target;
    const { padding } = options;
    this.inChannels = checkCount(type, 'inChannels', options.inChannels);
    this.outChannels = checkCount(type, 'outChannels', options.outChannels);
    this.kernelSize = expandSize(type, 'kernelSize', options.kernelSize, type.dims, 1);
    this.stride = expandSize(type, 'stride', options.stride, type.dims, 1);
    this.padding =
      typeof padding === 'string' && !transposed
        ? checkChoice(type.name, 'padding', padding, ['same', 'valid'])
        : expandSize(type, 'padding', padding as Size, type.dims);
    this.dilation = expandSize(type, 'dilation', options.dilation, type.dims, 1);
    this.outputPadding = expandSize(type, 'outputPadding', options.outputPadding, type.dims);
    this.groups = checkCount(type, 'groups', options.groups, 1);
    this.paddingMode = checkChoice(
      type.name,
      'paddingMode',
      options.paddingMode,
      transposed ? ['zeros'] : PADDING_MODES,
    );
    checkDivisible(type, ['inChannels', this.inChannels], ['groups', this.groups]);
    checkDivisible(type, ['outChannels', this.outChannels], ['groups', this.groups]);
    if (padding === 'same' && this.stride.some((step) => step !== 1)) {
      throw new RangeError(
        `${type.name}: padding 'same' needs a stride of 1, received ${describe(options.stride)}.`,
      );
    }

    const [rows, columns] = transposed
      ? [this.inChannels, this.outChannels]
      : [this.outChannels, this.inChannels];
    this.weight = emptyParameter([rows, columns / this.groups, ...this.kernelSize], options);
    this.bias = options.bias ? emptyParameter([this.outChannels], options) : null;
    this.resetParameters();
  }

  /** Draws the initial weights again. */
  resetParameters(): void {
    resetAffine(this.weight, this.bias);
  }

  override extraRepr(): string {
    return settings([this.inChannels, this.outChannels], {
      kernelSize: this.kernelSize,
      stride: this.stride,
      padding: unless(this.padding, 0),
      dilation: unless(this.dilation, 1),
      outputPadding: unless(this.outputPadding, 0),
      groups: unless(this.groups, 1),
      bias: unless(this.bias !== null, true),
      paddingMode: unless(this.paddingMode, 'zeros'),
    });
  }
}

abstract class Conv extends Convolution {
  constructor(...args: Arguments<ConvOptions, [...Start, 'dilation', 'groups', 'bias', ...End]>) {
    const defaults = { ...START, dilation: 1, groups: 1, bias: true, ...END };
    super({ ...bindLayer<ConvOptions>(new.target, args, defaults), outputPadding: 0 }, false);
  }

  override forward(input: Tensor): Tensor {
    const { weight, bias, stride, padding, dilation, groups, paddingMode } = this;
    const convolve = [torch.conv1d, torch.conv2d, torch.conv3d][stride.length - 1];
    if (paddingMode !== 'zeros') {
      return torch.scope(() =>
        convolve(F.pad(input, this.margins(), paddingMode), weight, bias, stride, 0, dilation, groups),
      );
    }
    // The two calls differ only in the overload that they select.
    return typeof padding === 'string'
      ? convolve(input, weight, bias, stride, padding, dilation, groups)
      : convolve(input, weight, bias, stride, padding, dilation, groups);
  }

  /** The padding as `F.pad` takes it: before and after each dimension, from the last. */
  private margins(): number[] {
    const { padding } = this;
    const pairs = this.kernelSize.map((size, d) => {
      if (typeof padding !== 'string') return [padding[d], padding[d]];
      const total = padding === 'same' ? this.dilation[d] * (size - 1) : 0;
      return [Math.floor(total / 2), Math.ceil(total / 2)];
    });
    return pairs.reverse().flat();
  }
}

type Sized = { outputSize?: readonly number[] | null };

abstract class ConvTranspose extends Convolution {
  declare padding: number[];

  constructor(
    ...args: Arguments<
      ConvTransposeOptions,
      [...Start, 'outputPadding', 'groups', 'bias', 'dilation', ...End]
    >
  ) {
    const defaults = { ...START, outputPadding: 0, groups: 1, bias: true, dilation: 1, ...END };
    super(bindLayer<ConvTransposeOptions>(new.target, args, defaults), true);
  }

  /** `outputSize`, the spatial sizes or the whole shape wanted, takes the place of `outputPadding`. */
  override forward(input: Tensor, ...args: Arguments<Sized, ['outputSize']>): Tensor {
    const { outputSize } = bindLayer<Sized>(this.constructor, args, { outputSize: null });
    const extra = outputSize ? this.paddingToReach(input, outputSize) : this.outputPadding;
    const convolve = [torch.convTranspose1d, torch.convTranspose2d, torch.convTranspose3d][extra.length - 1];
    return convolve(
      input,
      this.weight,
      this.bias,
      this.stride,
      this.padding,
      extra,
      this.groups,
      this.dilation,
    );
  }

  private paddingToReach(input: Tensor, outputSize: readonly number[]): number[] {
    const { kernelSize, stride, padding, dilation } = this;
    const dims = stride.length;
    const least = input.shape
      .slice(-dims)
      .map((size, d) => (size - 1) * stride[d] - 2 * padding[d] + dilation[d] * (kernelSize[d] - 1) + 1);
    const extra = outputSize.slice(-dims).map((size, d) => size - least[d]);
    const isShape = outputSize.length === dims || outputSize.length === input.dim();
    if (isShape && extra.every((amount, d) => amount >= 0 && amount < stride[d])) return extra;
    const most = least.map((size, d) => size + stride[d] - 1);
    throw new RangeError(
      `${this.constructor.name}: outputSize must lie between ${describe(least)} and ${describe(most)} ` +
        `for an input of shape ${describe(input.shape)}, received ${describe(outputSize)}.`,
    );
  }
}

/** Cross-correlates `[N, C, L]` with learned kernels, from `inChannels` to `outChannels`. */
export class Conv1d extends Conv {
  static override readonly dims = 1;
}

/** Cross-correlates `[N, C, H, W]` with learned kernels, from `inChannels` to `outChannels`. */
export class Conv2d extends Conv {
  static override readonly dims = 2;
}

/** Cross-correlates `[N, C, D, H, W]` with learned kernels, from `inChannels` to `outChannels`. */
export class Conv3d extends Conv {
  static override readonly dims = 3;
}

/** The gradient of {@link Conv1d} with respect to its input: a learned upsampling. */
export class ConvTranspose1d extends ConvTranspose {
  static override readonly dims = 1;
}

/** The gradient of {@link Conv2d} with respect to its input: a learned upsampling. */
export class ConvTranspose2d extends ConvTranspose {
  static override readonly dims = 2;
}

/** The gradient of {@link Conv3d} with respect to its input: a learned upsampling. */
export class ConvTranspose3d extends ConvTranspose {
  static override readonly dims = 3;
}
