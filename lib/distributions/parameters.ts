// How the families read their parameters, and the arithmetic that several of them share.
import { bindArguments } from '../common/arguments';
import { sameShape } from '../common/shapes';
import { describe } from '../common/values';
import { broadcastShapes, finfo, full, getDefaultDtype, Tensor } from '../tensor';

/** The option that every distribution takes last. */
export interface DistributionOptions {
  /** Whether the values of parameters and samples are checked. Checking waits for the device. */
  validateArgs?: boolean | null;
}

/** The Euler–Mascheroni constant. */
export const EULER = 0.5772156649015329;
/** `log √(2π)`, the normaliser of a standard normal. */
export const LOG_SQRT_TAU = Math.log(2 * Math.PI) / 2;

/** {@link bindArguments} for a constructor whose last parameter is `validateArgs`. */
export function bindFamily<Options extends DistributionOptions>(
  type: { name: string },
  args: readonly unknown[],
  defaults: Required<Omit<Options, 'validateArgs'>>,
): Required<Options> {
  return bindArguments(type.name, args, { ...defaults, validateArgs: null } as Required<Options>);
}

/** `values` as tensors of one shape. Numbers take the dtype and device of the tensors beside them. */
export function broadcastAll<Name extends string>(
  call: string,
  values: Record<Name, number | Tensor>,
): Record<Name, Tensor> {
  const entries = Object.entries<number | Tensor>(values);
  const tensors = entries.map(([, value]) => value).filter((value) => value instanceof Tensor);
  const dtype = tensors.find((value) => value.isFloatingPoint())?.dtype ?? getDefaultDtype();
  const shape = commonShape(call, ...tensors.map((value) => value.shape));
  const widen = (name: string, value: unknown): Tensor => {
    if (value instanceof Tensor) return sameShape(value.shape, shape) ? value : value.expand(shape);
    if (typeof value === 'number')
      return full([], value, { dtype, device: tensors[0]?.device }).expand(shape);
    throw new TypeError(`${call}: '${name}' must be a number or a tensor, received ${describe(value)}.`);
  };
  const widened = entries.map(([name, value]) => [name, widen(name, value)]);
  return Object.fromEntries(widened) as Record<Name, Tensor>;
}

/** Binds the arguments of a family whose parameters are all elementwise, and broadcasts them. */
export function bindElementwise<Name extends string>(
  type: { name: string },
  args: readonly unknown[],
  defaults: Record<Name, number>,
): Record<Name, Tensor> & Required<DistributionOptions> {
  const { validateArgs, ...values } = bindFamily<DistributionOptions>(type, args, defaults);
  return { ...broadcastAll(type.name, values as Record<Name, number>), validateArgs };
}

/** The shape that `shapes` broadcast to. `call` opens the error if there is none. */
export function commonShape(call: string, ...shapes: (readonly number[])[]): number[] {
  try {
    return broadcastShapes(...shapes);
  } catch {
    throw new RangeError(`${call}: the shapes ${describe(shapes)} do not broadcast.`);
  }
}

/** The one of `values` that is not `null`, with its name. */
export function oneOf<Name extends string, Value>(
  call: string,
  values: Record<Name, Value | null>,
): [Name, Value] {
  const given = Object.entries(values).filter(([, value]) => value !== null);
  if (given.length === 1) return given[0] as [Name, Value];
  throw new TypeError(`${call}: give exactly one of ${Object.keys(values).join(', ')}.`);
}

/** Throws unless the parameter `name` is a tensor of at least `least` dimensions. */
export function checkDimensions(call: string, name: string, value: unknown, least: number): void {
  if (value instanceof Tensor && value.dim() >= least) return;
  throw new TypeError(
    `${call}: '${name}' must be a tensor of ${least} or more dimensions, received ${describe(value)}.`,
  );
}

/** `1 − x`. */
export function complement(x: Tensor): Tensor {
  return x.neg().add(1);
}

/** `probs`, kept a rounding error away from 0 and 1 so that its logarithms are finite. */
export function clampProbs(probs: Tensor): Tensor {
  const { eps } = finfo(probs.dtype);
  return probs.clamp(eps, 1 - eps);
}

/** `log(p / (1 − p))`. */
export function logOdds(probs: Tensor): Tensor {
  return probs.log().sub(probs.neg().log1p());
}

/** The sum over the last `count` dimensions. */
export function sumLast(value: Tensor, count: number): Tensor {
  return count === 0 ? value : value.flatten(-count).sum(-1);
}

/** `shape` without its last `count` sizes. */
export function dropLast(shape: readonly number[], count: number): number[] {
  return shape.slice(0, shape.length - count);
}
