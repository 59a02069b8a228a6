// Checks a backward pass against finite differences.
import { bindArguments, checkFunction } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { warn } from '../../common/warn';
import { cat, onesLike, randLike, stack, viewAsReal, zerosLike } from '../generated/torch';
import { enableGrad } from '../modes';
import { Tensor } from '../tensor';
import { grad } from './backward';

/** What {@link gradcheck} throws when the two derivatives differ. */
export class GradcheckError extends Error {
  override name = 'GradcheckError';
}

/** The options of {@link gradcheck}. The defaults suit float64. */
export interface GradcheckOptions {
  /** How far each element is moved. Default: 1e-6. */
  eps?: number;
  /** The absolute tolerance. Default: 1e-5. */
  atol?: number;
  /** The relative tolerance. Default: 1e-3. */
  rtol?: number;
  /** With `false`, a mismatch gives `false` in place of an error. */
  raiseException?: boolean;
}

/** The options of {@link gradgradcheck}. */
export interface GradgradcheckOptions extends GradcheckOptions {
  /** The gradient with respect to each output. By default they are random. */
  gradOutputs?: Tensor | readonly Tensor[] | null;
}

type Checked = (...inputs: never[]) => unknown;

const DEFAULTS = { eps: 1e-6, atol: 1e-5, rtol: 1e-3, raiseException: true };

const listOf = (value: unknown): readonly unknown[] => (isArray(value) ? value : [value]);
const needsGrad = (value: unknown): value is Tensor => value instanceof Tensor && value.requiresGrad;
/** A complex tensor counts as twice as many real numbers. */
const asReal = (tensor: Tensor): Tensor => (tensor.isComplex() ? viewAsReal(tensor.resolveConj()) : tensor);

/** The results of `func` that can have a derivative. */
function outputsOf(call: string, func: Checked, inputs: readonly unknown[]): Tensor[] {
  const result = func(...(inputs as never[]));
  const outputs = listOf(result).filter((each) => each instanceof Tensor);
  if (outputs.length === 0)
    throw new TypeError(`${call}: func must return tensors, and gave ${describe(result)}.`);
  return outputs.filter((each) => each.isFloatingPoint() || each.isComplex());
}

/** `[outputs, input]`, by a backward pass from each element of the flat `outputs`. */
function analyticJacobian(outputs: Tensor, input: Tensor): Tensor {
  const rows = outputs.unbind(0).map((element) => {
    const [found] = element.requiresGrad
      ? grad(element, input, onesLike(element), { retainGraph: true, allowUnused: true })
      : [];
    return asReal(found ?? zerosLike(input)).reshape(-1);
  });
  return stack(rows).double();
}

/** The same by central differences. `input` is changed in place and put back, so `evaluate` may reach it by any way. */
function numericJacobian(evaluate: () => Tensor, input: Tensor, eps: number): Tensor {
  const data = asReal(input.data);
  const original = data.clone({ memoryFormat: 'contiguous_format' });
  const at = (index: number, offset: number): Tensor => {
    const moved = original.clone();
    moved.view(-1).select(0, index).add_(offset);
    data.copy_(moved);
    return evaluate().detach();
  };
  try {
    const columns = Array.from({ length: data.numel() }, (_, i) =>
      at(i, eps)
        .sub(at(i, -eps))
        .div(2 * eps),
    );
    return stack(columns, 1);
  } finally {
    data.copy_(original);
  }
}

function check(
  call: string,
  func: Checked,
  inputs: readonly unknown[],
  options: Required<GradcheckOptions>,
): boolean {
  const { eps, atol, rtol, raiseException } = options;
  checkRange(call, 'eps', eps, Number.MIN_VALUE);
  if (!inputs.some(needsGrad)) throw new TypeError(`${call}: none of the inputs has requiresGrad.`);
  const evaluate = (): Tensor => {
    const outputs = outputsOf(call, func, inputs);
    return cat([
      ...outputs.map((each) => asReal(each).reshape(-1).double()),
      inputs.find(needsGrad)!.newEmpty([0], { dtype: 'float64' }),
    ]);
  };
  const outputs = evaluate();
  for (const [index, input] of inputs.entries()) {
    if (!needsGrad(input) || input.numel() === 0 || outputs.numel() === 0) continue;
    if (input.dtype !== 'float64' && input.dtype !== 'complex128') {
      warn(
        `${call}: input ${index} is ${input.dtype}, so the check is likely to fail by rounding. Use float64.`,
      );
    }
    const [analytic, numeric] = [analyticJacobian(outputs, input), numericJacobian(evaluate, input, eps)];
    const wrong = analytic.isclose(numeric, rtol, atol).logicalNot().nonzero();
    if (wrong.numel() === 0) continue;
    if (!raiseException) return false;
    const [row, column] = wrong.select(0, 0).tolist<number[]>();
    const entry = (jacobian: Tensor): number => jacobian.select(0, row).select(0, column).item();
    throw new GradcheckError(
      `${call}: the Jacobian for input ${index} is wrong in ${wrong.size(0)} of ${numeric.numel()} places. For element ${row} of ` +
        `the outputs and element ${column} of the input, backward gives ${entry(analytic)} and finite differences ${entry(numeric)}.`,
    );
  }
  return true;
}

/**
 * Whether the backward pass of `func` agrees with finite differences, for each of `inputs` that has `requiresGrad`.
 * Other inputs, tensors or not, are passed as they are. It calls `func` twice for each element, so keep them small.
 */
export function gradcheck<Inputs extends unknown[]>(
  func: (...inputs: Inputs) => Tensor | readonly unknown[],
  inputs: Tensor | Readonly<NoInfer<Inputs>> | readonly Tensor[],
  options?: GradcheckOptions,
): boolean;
export function gradcheck(func: Checked, inputs: unknown, options: GradcheckOptions = {}): boolean {
  const call = 'torch.autograd.gradcheck';
  checkFunction(call, 'func', func);
  const settings = bindArguments<GradcheckOptions>(call, [options], DEFAULTS);
  return enableGrad(() => check(call, func, listOf(inputs), settings));
}

/** {@link gradcheck} of the backward pass itself, which second derivatives rely on. */
export function gradgradcheck<Inputs extends unknown[]>(
  func: (...inputs: Inputs) => Tensor | readonly unknown[],
  inputs: Tensor | Readonly<NoInfer<Inputs>> | readonly Tensor[],
  ...args:
    | [options?: GradgradcheckOptions]
    | [gradOutputs: GradgradcheckOptions['gradOutputs'], options?: GradcheckOptions]
): boolean;
export function gradgradcheck(func: Checked, inputs: unknown, ...args: unknown[]): boolean {
  const call = 'torch.autograd.gradgradcheck';
  checkFunction(call, 'func', func);
  const { gradOutputs, ...settings } = bindArguments<GradgradcheckOptions>(call, args, {
    gradOutputs: null,
    ...DEFAULTS,
  });
  const given = listOf(inputs);
  if (!given.some(needsGrad)) throw new TypeError(`${call}: none of the inputs has requiresGrad.`);
  return enableGrad(() => {
    const outputs = (): Tensor[] => outputsOf(call, func, given).filter(needsGrad);
    const seeds = gradOutputs
      ? [gradOutputs].flat()
      : outputs().map((each) => randLike(each).mul(2).sub(1).requiresGrad_());
    const backward = (): Tensor[] =>
      grad(outputs(), given.filter(needsGrad), seeds, { createGraph: true, materializeGrads: true });
    return check(call, backward, [...given, ...seeds], settings);
  });
}
