// What the constructors of built-in layers share: binding and checking arguments, and making parameters.
import { bindArguments, checkFlag } from '../../common/arguments';
import { snakeCase } from '../../common/names';
import { describe, isArray } from '../../common/values';
import { empty, Parameter, type Device, type DType, type Tensor } from '../../tensor';
import { checkRank as checkRankOf, type Size } from '../functional/checks';

export type { Size };

/** Where, and in what dtype, a layer makes its parameters and buffers. */
export interface FactoryOptions {
  device?: Device | null;
  dtype?: DType | null;
}

/** The defaults of {@link FactoryOptions}, which close the positional order of most constructors. */
export const FACTORY = { device: null, dtype: null };

/** Binds the arguments of `new type(…)`. A flag given anything but a boolean is a slip in the positions. */
export function bindLayer<Options extends object>(
  type: { name: string },
  args: readonly unknown[],
  defaults: Required<Options>,
): Required<Options> {
  const options = bindArguments<Options>(type.name, args, defaults);
  for (const [name, value] of Object.entries(options)) {
    if (typeof Reflect.get(defaults, name) === 'boolean') checkFlag(type.name, name, value);
  }
  return options;
}

/** Returns `value` if it is a whole number of at least `least`. */
export function checkCount(type: { name: string }, name: string, value: number, least = 0): number {
  if (Number.isSafeInteger(value) && value >= least) return value;
  const bound = least === -Infinity ? '' : ` of at least ${least}`;
  throw new RangeError(`${type.name}: ${name} must be a whole number${bound}, received ${describe(value)}.`);
}

/** Returns `value` if it lies between 0 and 1. */
export function checkProbability(type: { name: string }, name: string, value: number): number {
  if (typeof value === 'number' && value >= 0 && value <= 1) return value;
  throw new RangeError(`${type.name}: ${name} must be between 0 and 1, received ${describe(value)}.`);
}

/** Throws unless `divisor` divides `value`. Each comes with its name. */
export function checkDivisible(
  type: { name: string },
  value: [string, number],
  divisor: [string, number],
): void {
  if (value[1] % divisor[1] === 0) return;
  throw new RangeError(
    `${type.name}: ${value[0]} (${value[1]}) must be divisible by ${divisor[0]} (${divisor[1]}).`,
  );
}

/** `size` as `length` whole numbers, each at least `least`. */
export function expandSize(
  type: { name: string },
  name: string,
  size: Size,
  length: number,
  least = 0,
): number[] {
  const sizes = typeof size === 'number' ? new Array<number>(length).fill(size) : size;
  if (!isArray(sizes) || sizes.length !== length) {
    throw new TypeError(
      `${type.name}: ${name} must be a number or ${length} of them, received ${describe(size)}.`,
    );
  }
  return sizes.map((item) => checkCount(type, name, item, least));
}

/** Returns the number of dimensions of `input`, if it is a tensor with one of the numbers `allowed`. */
export function checkRank(layer: object, input: Tensor, allowed: readonly number[], name = 'input'): number {
  checkRankOf(layer.constructor.name, name, input, allowed);
  return input.dim();
}

/** The options of a tensor factory for `options`. */
export function placement({ device, dtype }: FactoryOptions): { device?: Device; dtype?: DType } {
  return { device: device ?? undefined, dtype: dtype ?? undefined };
}

/** A parameter that the layer has yet to initialise. */
export function emptyParameter(shape: readonly number[], options: FactoryOptions): Parameter {
  const data = empty([...shape], placement(options));
  const parameter = new Parameter(data);
  data.dispose();
  return parameter;
}

/** The state-dict key of `field`: PyTorch's for the layer's own fields, and unchanged for a subclass's. */
export function pytorchKey(field: string, own: readonly string[]): string {
  return own.includes(field) ? snakeCase(field) : field;
}
