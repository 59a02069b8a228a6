// Element-wise activations that take `inplace`, and those made of several operators.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import * as torch from '../../tensor';
import { checkTensor, kernels, scope, type Tensor } from '../../tensor';

/** The option of functions that can overwrite their input. */
export interface InplaceOptions {
  /** Writes the result into `input`, and returns it. Default false. */
  inplace?: boolean;
}

type InplaceArguments = Arguments<InplaceOptions, ['inplace']>;

function isInplace(call: string, args: InplaceArguments): boolean {
  return args.length > 0 && bindArguments<InplaceOptions>(call, args, { inplace: false }).inplace;
}

/** `max(0, x)`. */
export function relu(input: Tensor, ...args: InplaceArguments): Tensor {
  return isInplace('F.relu', args) ? torch.relu_(input) : torch.relu(input);
}

/** `min(max(0, x), 6)`. */
export function relu6(input: Tensor, ...args: InplaceArguments): Tensor {
  return isInplace('F.relu6', args) ? kernels.relu6_(input) : kernels.relu6(input);
}

/** `1.0507 · elu(x, 1.6733)`, the self-normalising unit. */
export function selu(input: Tensor, ...args: InplaceArguments): Tensor {
  return isInplace('F.selu', args) ? torch.selu_(input) : torch.selu(input);
}

/** `x · sigmoid(x)`, also called swish. */
export function silu(input: Tensor, ...args: InplaceArguments): Tensor {
  return isInplace('F.silu', args) ? kernels.silu_(input) : kernels.silu(input);
}

/** `x · tanh(softplus(x))`. */
export function mish(input: Tensor, ...args: InplaceArguments): Tensor {
  return isInplace('F.mish', args) ? kernels.mish_(input) : kernels.mish(input);
}

/** `relu6(x + 3) / 6`. */
export function hardsigmoid(input: Tensor, ...args: InplaceArguments): Tensor {
  return isInplace('F.hardsigmoid', args) ? kernels.hardsigmoid_(input) : kernels.hardsigmoid(input);
}

/** `x · hardsigmoid(x)`. */
export function hardswish(input: Tensor, ...args: InplaceArguments): Tensor {
  return isInplace('F.hardswish', args) ? kernels.hardswish_(input) : kernels.hardswish(input);
}

/** Options of {@link elu} and {@link celu}. */
export interface EluOptions extends InplaceOptions {
  /** The depth at which negative inputs saturate. Default 1. */
  alpha?: number;
}

/** `x` where positive, and `alpha · (exp(x) - 1)` elsewhere. */
export function elu(input: Tensor, ...args: Arguments<EluOptions, ['alpha', 'inplace']>): Tensor {
  const { alpha, inplace } = bindArguments<EluOptions>('F.elu', args, { alpha: 1, inplace: false });
  return inplace ? kernels.elu_(input, alpha) : kernels.elu(input, alpha);
}

/** `x` where positive, and `alpha · (exp(x / alpha) - 1)` elsewhere. */
export function celu(input: Tensor, ...args: Arguments<EluOptions, ['alpha', 'inplace']>): Tensor {
  const { alpha, inplace } = bindArguments<EluOptions>('F.celu', args, { alpha: 1, inplace: false });
  return inplace ? torch.celu_(input, alpha) : torch.celu(input, alpha);
}

/** Options of {@link leakyRelu}. */
export interface LeakyReluOptions extends InplaceOptions {
  /** Default 0.01. */
  negativeSlope?: number;
}

/** `x` where positive, and `negativeSlope · x` elsewhere. */
export function leakyRelu(
  input: Tensor,
  ...args: Arguments<LeakyReluOptions, ['negativeSlope', 'inplace']>
): Tensor {
  const { negativeSlope, inplace } = bindArguments<LeakyReluOptions>('F.leakyRelu', args, {
    negativeSlope: 0.01,
    inplace: false,
  });
  return inplace ? kernels.leakyRelu_(input, negativeSlope) : kernels.leakyRelu(input, negativeSlope);
}

/** Options of {@link rrelu}. */
export interface RreluOptions extends InplaceOptions {
  /** The least slope. Default 1/8. */
  lower?: number;
  /** The greatest slope. Default 1/3. */
  upper?: number;
  /** Draws a slope for each element, instead of taking the middle one. Default false. */
  training?: boolean;
}

/** {@link leakyRelu} with a random slope. */
export function rrelu(
  input: Tensor,
  ...args: Arguments<RreluOptions, ['lower', 'upper', 'training', 'inplace']>
): Tensor {
  const { lower, upper, training, inplace } = bindArguments<RreluOptions>('F.rrelu', args, {
    lower: 1 / 8,
    upper: 1 / 3,
    training: false,
    inplace: false,
  });
  return inplace ? torch.rrelu_(input, lower, upper, training) : torch.rrelu(input, lower, upper, training);
}

/** Options of {@link hardtanh}. */
export interface HardtanhOptions extends InplaceOptions {
  /** Default -1. */
  minVal?: number;
  /** Default 1. */
  maxVal?: number;
}

/** Clamps `x` between `minVal` and `maxVal`. */
export function hardtanh(
  input: Tensor,
  ...args: Arguments<HardtanhOptions, ['minVal', 'maxVal', 'inplace']>
): Tensor {
  const { minVal, maxVal, inplace } = bindArguments<HardtanhOptions>('F.hardtanh', args, {
    minVal: -1,
    maxVal: 1,
    inplace: false,
  });
  if (minVal > maxVal) throw new RangeError(`F.hardtanh: minVal ${minVal} must not exceed maxVal ${maxVal}.`);
  return inplace ? kernels.hardtanh_(input, minVal, maxVal) : kernels.hardtanh(input, minVal, maxVal);
}

/** Options of {@link threshold}. */
export interface ThresholdOptions extends InplaceOptions {
  threshold: number;
  /** What replaces the elements at or below `threshold`. */
  value: number;
}

/** `x` where it exceeds `threshold`, and `value` elsewhere. */
export function threshold(
  input: Tensor,
  ...args: Arguments<ThresholdOptions, ['threshold', 'value', 'inplace']>
): Tensor {
  const { threshold, value, inplace } = bindArguments<ThresholdOptions>('F.threshold', args, {
    threshold: required,
    value: required,
    inplace: false,
  });
  return inplace ? torch.threshold_(input, threshold, value) : torch.threshold(input, threshold, value);
}

/** `a · sigmoid(b)`, where `a` and `b` are the halves of `input` along `dim` (default -1). */
export const glu = kernels.glu;

/** `x - tanh(x)`. */
export function tanhshrink(input: Tensor): Tensor {
  checkTensor('F.tanhshrink', 'input', input);
  return scope(() => input.sub(input.tanh()));
}

/** `x / (1 + |x|)`. */
export function softsign(input: Tensor): Tensor {
  checkTensor('F.softsign', 'input', input);
  return scope(() => input.div(input.abs().add(1)));
}
