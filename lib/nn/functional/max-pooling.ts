// Max pooling over fixed, adaptive and fractional windows. Each can also say where its maxima were.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import * as torch from '../../tensor';
import { kernels, scope, type Tensor } from '../../tensor';
import { checkRank, perDimension, resolveOutputSize, type OutputSize, type Size } from './checks';

/** The maxima, and the index of each within its flattened input plane. */
export type PooledWithIndices = [output: Tensor, indices: Tensor];

type Returning<Options, Flag> = Options & { returnIndices?: Flag };
type ThenReturnIndices<Order extends PropertyKey[]> = [...Order, 'returnIndices'];

/** A pooling function that returns the maxima, and with `returnIndices` their indices too. */
export interface MaxPooling<Options, Order extends PropertyKey[]> {
  (input: Tensor, ...args: Arguments<Returning<Options, false>, ThenReturnIndices<Order>>): Tensor;
  (
    input: Tensor,
    ...args: Arguments<Options & { returnIndices: true }, ThenReturnIndices<Order>>
  ): PooledWithIndices;
  (
    input: Tensor,
    ...args: Arguments<Returning<Options, boolean>, ThenReturnIndices<Order>>
  ): Tensor | PooledWithIndices;
}

/** A pooling function that returns the indices whatever `returnIndices` says. */
export type MaxPoolingWithIndices<Options, Order extends PropertyKey[]> = (
  input: Tensor,
  ...args: Arguments<Returning<Options, boolean>, ThenReturnIndices<Order>>
) => PooledWithIndices;

type Kernel<Options, Result> = (call: string, input: Tensor, options: Required<Options>) => Result;

/** The two public forms of a pooling. `valuesOnly` is for those that are faster without indices. */
function forms<Options extends object, Order extends PropertyKey[]>(
  name: string,
  parameters: Required<Returning<Options, boolean>>,
  withIndices: Kernel<Options, PooledWithIndices>,
  valuesOnly: Kernel<Options, Tensor> = (...args) => scope(() => withIndices(...args)[0]),
): [MaxPooling<Options, Order>, MaxPoolingWithIndices<Options, Order>] {
  const bind = (call: string, args: unknown[]) =>
    bindArguments(call, args, parameters) as Required<Options> & { returnIndices: boolean };
  const pool = (input: Tensor, ...args: unknown[]) => {
    const options = bind(name, args);
    return (options.returnIndices ? withIndices : valuesOnly)(name, input, options);
  };
  const call = `${name}WithIndices`;
  return [pool as MaxPooling<Options, Order>, (input, ...args) => withIndices(call, input, bind(call, args))];
}

/** Options of {@link maxPool1d}, {@link maxPool2d} and {@link maxPool3d}. */
export interface MaxPoolOptions {
  kernelSize: Size;
  /** Default `kernelSize`. */
  stride?: Size | null;
  /** Negative infinity added on both sides. Default 0. */
  padding?: Size;
  /** The step between the elements of a window. Default 1. */
  dilation?: Size;
  /** Keeps a last window that overhangs the input. Default false. */
  ceilMode?: boolean;
}

type Window = [kernelSize: Size, stride: Size, padding: Size, dilation: Size, ceilMode: boolean];

function fixed(
  name: string,
  withIndices: (input: Tensor, ...window: Window) => PooledWithIndices,
  valuesOnly: (input: Tensor, ...window: Window) => Tensor,
) {
  const windowOf = (o: Required<MaxPoolOptions>): Window => [
    o.kernelSize,
    o.stride ?? [],
    o.padding,
    o.dilation,
    o.ceilMode,
  ];
  return forms<MaxPoolOptions, ['kernelSize', 'stride', 'padding', 'dilation', 'ceilMode']>(
    name,
    { kernelSize: required, stride: null, padding: 0, dilation: 1, ceilMode: false, returnIndices: false },
    (_call, input, options) => withIndices(input, ...windowOf(options)),
    (_call, input, options) => valuesOnly(input, ...windowOf(options)),
  );
}

export const [
  /** The maximum of each window of `[N, C, L]` or `[C, L]`. */
  maxPool1d,
  /** {@link maxPool1d} with `returnIndices`. */
  maxPool1dWithIndices,
] = fixed('F.maxPool1d', torch.maxPool1dWithIndices, torch.maxPool1d);

export const [
  /** The maximum of each window of `[N, C, H, W]` or `[C, H, W]`. */
  maxPool2d,
  /** {@link maxPool2d} with `returnIndices`. */
  maxPool2dWithIndices,
] = fixed('F.maxPool2d', kernels.maxPool2dWithIndices, torch.maxPool2d);

export const [
  /** The maximum of each window of `[N, C, D, H, W]` or `[C, D, H, W]`. */
  maxPool3d,
  /** {@link maxPool3d} with `returnIndices`. */
  maxPool3dWithIndices,
] = fixed('F.maxPool3d', kernels.maxPool3dWithIndices, torch.maxPool3d);

/** Options of the adaptive poolings. */
export interface AdaptivePoolOptions {
  /** The spatial size of the result. A `null` keeps that dimension's size. */
  outputSize: OutputSize;
}

function adaptive(name: string, kernel: (input: Tensor, outputSize: Size) => PooledWithIndices) {
  return forms<AdaptivePoolOptions, ['outputSize']>(
    name,
    { outputSize: required, returnIndices: false },
    (call, input, { outputSize }) => kernel(input, resolveOutputSize(call, input, outputSize)),
  );
}

export const [
  /** The maxima of `[N, C, L]` over windows chosen to give `outputSize`. */
  adaptiveMaxPool1d,
  /** {@link adaptiveMaxPool1d} with `returnIndices`. */
  adaptiveMaxPool1dWithIndices,
] = adaptive('F.adaptiveMaxPool1d', torch.adaptiveMaxPool1d);

export const [
  /** The maxima of `[N, C, H, W]` over windows chosen to give `outputSize`. */
  adaptiveMaxPool2d,
  /** {@link adaptiveMaxPool2d} with `returnIndices`. */
  adaptiveMaxPool2dWithIndices,
] = adaptive('F.adaptiveMaxPool2d', kernels.adaptiveMaxPool2d);

export const [
  /** The maxima of `[N, C, D, H, W]` over windows chosen to give `outputSize`. */
  adaptiveMaxPool3d,
  /** {@link adaptiveMaxPool3d} with `returnIndices`. */
  adaptiveMaxPool3dWithIndices,
] = adaptive('F.adaptiveMaxPool3d', kernels.adaptiveMaxPool3d);

/** Options of the fractional poolings, which need `outputSize` or `outputRatio`. */
export interface FractionalMaxPoolOptions {
  kernelSize: Size;
  outputSize?: Size | null;
  /** The output's size as a fraction of the input's. */
  outputRatio?: Size | null;
  /** Uniform samples `[N, C, dimensions]` that place the windows, instead of fresh ones. */
  _randomSamples?: Tensor | null;
}

function fractional(
  name: string,
  dimensions: number,
  kernel: (input: Tensor, kernelSize: Size, outputSize: Size, samples: Tensor) => PooledWithIndices,
) {
  return forms<FractionalMaxPoolOptions, ['kernelSize', 'outputSize', 'outputRatio']>(
    name,
    { kernelSize: required, outputSize: null, outputRatio: null, returnIndices: false, _randomSamples: null },
    (call, input, { kernelSize, outputSize, outputRatio, _randomSamples }) => {
      checkRank(call, 'input', input, [dimensions + 1, dimensions + 2]);
      if (outputSize === null) {
        if (outputRatio === null) throw new TypeError(`${call}: give either 'outputSize' or 'outputRatio'.`);
        const ratios = perDimension(call, 'outputRatio', outputRatio, dimensions);
        outputSize = ratios.map((ratio, d) => Math.trunc(input.size(d - dimensions) * ratio));
      }
      const [batch, channels] = [1, ...input.shape].slice(-dimensions - 2);
      const draw = () =>
        torch.rand([batch, channels, dimensions], { dtype: input.dtype, device: input.device });
      return scope(() => kernel(input, kernelSize, outputSize, _randomSamples ?? draw()));
    },
  );
}

export const [
  /** The maxima of `[N, C, H, W]` over windows at random steps, which shrink it by any factor. */
  fractionalMaxPool2d,
  /** {@link fractionalMaxPool2d} with `returnIndices`. */
  fractionalMaxPool2dWithIndices,
] = fractional('F.fractionalMaxPool2d', 2, kernels.fractionalMaxPool2d);

export const [
  /** The maxima of `[N, C, D, H, W]` over windows at random steps, which shrink it by any factor. */
  fractionalMaxPool3d,
  /** {@link fractionalMaxPool3d} with `returnIndices`. */
  fractionalMaxPool3dWithIndices,
] = fractional('F.fractionalMaxPool3d', 3, kernels.fractionalMaxPool3d);
