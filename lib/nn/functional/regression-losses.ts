// Losses between predicted and observed quantities.
import { refuseLater } from '../../capture';
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { sameShape } from '../../common/shapes';
import { describe } from '../../common/values';
import { warnOnce } from '../../common/warn';
import * as torch from '../../tensor';
import { checkTensor, kernels, scope, type Tensor } from '../../tensor';
import { checkShape } from './checks';
import { reduce, reductionCode, type Reduction, type ReductionOptions } from './reduction';

type Kernel = (input: Tensor, target: Tensor, reduction: number) => Tensor;

/** Runs `kernel` on operands of one shape. Broadcasting them is allowed, but is usually a mistake. */
function compare(call: string, input: Tensor, target: Tensor, reduction: Reduction, kernel: Kernel): Tensor {
  checkTensor(call, 'input', input);
  checkTensor(call, 'target', target);
  const code = reductionCode(call, reduction);
  if (sameShape(input.shape, target.shape)) return kernel(input, target, code);
  warnOnce(
    `${call}: the input ${describe(input.shape)} and the target ${describe(target.shape)} differ in shape, ` +
      'so they are broadcast against each other, which is rarely meant. Give them the same shape.',
  );
  return scope(() => {
    const [inputs, targets] = torch.broadcastTensors(input, target);
    return kernel(inputs, targets, code);
  });
}

/** Options of {@link l1Loss} and {@link mseLoss}. */
export interface WeightedErrorOptions extends ReductionOptions {
  /** A factor for each element, in the shape of the input. */
  weight?: Tensor | null;
}

type WeightedErrorArguments = Arguments<WeightedErrorOptions, ['reduction', 'weight']>;

function weightedError(
  call: string,
  input: Tensor,
  target: Tensor,
  args: WeightedErrorArguments,
  kernel: Kernel,
): Tensor {
  const { reduction, weight } = bindArguments<WeightedErrorOptions>(call, args, {
    reduction: 'mean',
    weight: null,
  });
  if (weight === null) return compare(call, input, target, reduction, kernel);
  return scope(() => {
    const errors = compare(call, input, target, 'none', kernel);
    checkShape(call, 'weight', weight, input.shape);
    const weighted = errors.mul(weight);
    return reduction === 'mean' ? weighted.sum().div(weight.sum()) : reduce(call, weighted, reduction);
  });
}

/** `|input - target|`. With `weight`, the mean divides by the sum of the weights. */
export function l1Loss(input: Tensor, target: Tensor, ...args: WeightedErrorArguments): Tensor {
  return weightedError('F.l1Loss', input, target, args, kernels.l1Loss);
}

/** `(input - target)²`. With `weight`, the mean divides by the sum of the weights. */
export function mseLoss(input: Tensor, target: Tensor, ...args: WeightedErrorArguments): Tensor {
  return weightedError('F.mseLoss', input, target, args, kernels.mseLoss);
}

/** Options of {@link smoothL1Loss}. */
export interface SmoothL1LossOptions extends ReductionOptions {
  /** The error at which the loss turns from quadratic to linear. Default 1. */
  beta?: number;
}

/** `d² / (2 · beta)` for an error `|d| < beta`, and `|d| - beta / 2` beyond. */
export function smoothL1Loss(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<SmoothL1LossOptions, ['reduction', 'beta']>
): Tensor {
  const call = 'F.smoothL1Loss';
  const { reduction, beta } = bindArguments<SmoothL1LossOptions>(call, args, { reduction: 'mean', beta: 1 });
  const kernel: Kernel =
    beta === 0 ? kernels.l1Loss : (...operands) => kernels.smoothL1Loss(...operands, beta);
  return compare(call, input, target, reduction, kernel);
}

/** Options of {@link huberLoss}. */
export interface HuberLossOptions extends WeightedErrorOptions {
  /** The error at which the loss turns from quadratic to linear. Default 1. */
  delta?: number;
}

/** `d² / 2` for an error `|d| < delta`, and `delta · (|d| - delta / 2)` beyond. */
export function huberLoss(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<HuberLossOptions, ['reduction', 'delta', 'weight']>
): Tensor {
  const call = 'F.huberLoss';
  const { reduction, delta, weight } = bindArguments<HuberLossOptions>(call, args, {
    reduction: 'mean',
    delta: 1,
    weight: null,
  });
  const kernel: Kernel = (...operands) => kernels.huberLoss(...operands, delta);
  if (weight === null) return compare(call, input, target, reduction, kernel);
  return scope(() => {
    const errors = compare(call, input, target, 'none', kernel);
    checkShape(call, 'weight', weight, input.shape);
    return reduce(call, errors.mul(weight), reduction);
  });
}

/** Options of {@link poissonNllLoss}. */
export interface PoissonNllLossOptions extends ReductionOptions {
  /** Whether the input is the logarithm of the rate. Default true. */
  logInput?: boolean;
  /** Adds Stirling's estimate of `log(target!)`. Default false. */
  full?: boolean;
  /** Added to a rate before its logarithm is taken. Default 1e-8. */
  eps?: number;
}

/** The negative log likelihood of the counts `target` under Poisson distributions. */
export function poissonNllLoss(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<PoissonNllLossOptions, ['logInput', 'full', 'eps', 'reduction']>
): Tensor {
  const call = 'F.poissonNllLoss';
  const { logInput, full, eps, reduction } = bindArguments<PoissonNllLossOptions>(call, args, {
    logInput: true,
    full: false,
    eps: 1e-8,
    reduction: 'mean',
  });
  return torch.poissonNllLoss(input, target, logInput, full, eps, reductionCode(call, reduction));
}

/** Options of {@link gaussianNllLoss}. */
export interface GaussianNllLossOptions extends ReductionOptions {
  /** The variances: in the input's shape, that with one size of 1, that without its last size, or a number. */
  var: Tensor | number;
  /** Adds the constant `log(2π) / 2`. Default false. */
  full?: boolean;
  /** The least variance used; gradients ignore the clamping. Default 1e-6. */
  eps?: number;
}

function alignVariance(call: string, input: Tensor, variance: Tensor | number): Tensor {
  if (typeof variance === 'number') return torch.fullLike(input, variance);
  checkTensor(call, 'var', variance);
  const { shape } = input;
  if (shape.length > 0 && sameShape(variance.shape, shape.slice(0, -1))) return variance.unsqueeze(-1);
  const differing = variance.shape.filter((size, d) => size !== shape[d]);
  if (variance.dim() === shape.length && (differing.length === 0 || sameShape(differing, [1])))
    return variance;
  throw new RangeError(
    `${call}: 'var' ${describe(variance.shape)} must have the input's shape ${describe(shape)}, ` +
      'that with one size of 1, or that without its last size.',
  );
}

/** The negative log likelihood of `target` under normal distributions with the means `input`. */
export function gaussianNllLoss(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<GaussianNllLossOptions, ['var', 'full', 'eps', 'reduction']>
): Tensor {
  const call = 'F.gaussianNllLoss';
  checkTensor(call, 'input', input);
  const options = bindArguments<GaussianNllLossOptions>(call, args, {
    var: required,
    full: false,
    eps: 1e-6,
    reduction: 'mean',
  });
  return scope(() => {
    const variance = alignVariance(call, input, options.var).clone();
    const negative = variance.lt(0);
    const refusal = `${call}: 'var' must have no negative entries.`;
    if (!refuseLater(negative, () => negative, refusal) && negative.any().item())
      throw new RangeError(refusal);
    variance.detach().clampMin_(options.eps);
    const losses = variance.log().add(input.sub(target).square().div(variance)).mul(0.5);
    return reduce(call, options.full ? losses.add_(Math.log(2 * Math.PI) / 2) : losses, options.reduction);
  });
}
