// Adaptive average pooling and power-average pooling.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { product } from '../../common/shapes';
import * as torch from '../../tensor';
import { checkTensor, kernels, scope, type Tensor } from '../../tensor';
import { perDimension, resolveOutputSize, type Size } from './checks';
import type { AdaptivePoolOptions } from './max-pooling';

type AdaptiveArguments = Arguments<AdaptivePoolOptions, ['outputSize']>;

function bindOutputSize(call: string, input: Tensor, args: AdaptiveArguments): Size {
  const { outputSize } = bindArguments<AdaptivePoolOptions>(call, args, { outputSize: required });
  return resolveOutputSize(call, input, outputSize);
}

/** Averages `[N, C, H, W]` over windows chosen to give `outputSize`. */
export function adaptiveAvgPool2d(input: Tensor, ...args: AdaptiveArguments): Tensor {
  return kernels.adaptiveAvgPool2d(input, bindOutputSize('F.adaptiveAvgPool2d', input, args));
}

/** Averages `[N, C, D, H, W]` over windows chosen to give `outputSize`. */
export function adaptiveAvgPool3d(input: Tensor, ...args: AdaptiveArguments): Tensor {
  return kernels.adaptiveAvgPool3d(input, bindOutputSize('F.adaptiveAvgPool3d', input, args));
}

/** Options of {@link lpPool1d}, {@link lpPool2d} and {@link lpPool3d}. */
export interface LpPoolOptions {
  /** The power `p`: anything but zero, infinities included. */
  normType: number;
  kernelSize: Size;
  /** Default `kernelSize`. */
  stride?: Size | null;
  /** Keeps a last window that overhangs the input. Default false. */
  ceilMode?: boolean;
}

type LpPoolArguments = Arguments<LpPoolOptions, ['normType', 'kernelSize', 'stride', 'ceilMode']>;

const averagePools = { 1: torch.avgPool1d, 2: kernels.avgPool2d, 3: kernels.avgPool3d };
const maxPools = { 1: torch.maxPool1d, 2: torch.maxPool2d, 3: torch.maxPool3d };

function lpPool(dimensions: 1 | 2 | 3, input: Tensor, args: LpPoolArguments): Tensor {
  const call = `F.lpPool${dimensions}d`;
  checkTensor(call, 'input', input);
  const { normType, kernelSize, stride, ceilMode } = bindArguments<LpPoolOptions>(call, args, {
    normType: required,
    kernelSize: required,
    stride: null,
    ceilMode: false,
  });
  if (normType === 0) throw new RangeError(`${call}: 'normType' must not be zero.`);
  const window = perDimension(call, 'kernelSize', kernelSize, dimensions);
  const max = (x: Tensor) => maxPools[dimensions](x, window, stride ?? [], 0, 1, ceilMode);

  return scope(() => {
    if (normType === Infinity) return max(input.abs());
    if (normType === -Infinity) return max(input.abs().neg()).neg();
    const mean = averagePools[dimensions](input.pow(normType), window, stride ?? [], 0, ceilMode);
    // The root's gradient is infinite at zero; passing through relu makes it zero there.
    const guarded = mean.sign().mul(mean.abs().relu());
    return guarded.mul(product(window)).pow(1 / normType);
  });
}

/** `sum(xᵖ)^(1/p)` over each window of `[N, C, L]`. */
export function lpPool1d(input: Tensor, ...args: LpPoolArguments): Tensor {
  return lpPool(1, input, args);
}

/** `sum(xᵖ)^(1/p)` over each window of `[N, C, H, W]`. */
export function lpPool2d(input: Tensor, ...args: LpPoolArguments): Tensor {
  return lpPool(2, input, args);
}

/** `sum(xᵖ)^(1/p)` over each window of `[N, C, D, H, W]`. */
export function lpPool3d(input: Tensor, ...args: LpPoolArguments): Tensor {
  return lpPool(3, input, args);
}
