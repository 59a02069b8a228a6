// The numbers of one field of a batch, as a tensor. A whole number is rounded only to a float that was asked for.
import { types } from 'node:util';
import { describe, isArray } from '../common/values';
import { Tensor, tensor, type DType } from '../tensor';

/** What a tensor's element can be made from. */
export type Element = number | bigint | boolean;

/** Bits of precision and the largest value, for each floating dtype that is narrower than a `number`. */
const FLOAT_LIMITS: Partial<Record<DType, [number, number]>> = {
  float32: [24, 3.4e38],
  float16: [11, 65504],
  bfloat16: [8, 3.38e38],
  complex64: [24, 3.4e38],
};

/** Whether `value` is a number, a bigint or a boolean. */
export function isElement(value: unknown): value is Element {
  return typeof value === 'number' || typeof value === 'bigint' || typeof value === 'boolean';
}

/** A test of whether a value may be stored as `dtype`. A float rounds fractions, and with `rounds` whole numbers too. */
function fitsIn(dtype: DType, rounds: boolean): (value: Element) => boolean {
  const integer = /^(u?)int(\d+)$/.exec(dtype);
  if (integer || dtype === 'bool') {
    const bits = integer ? Number(integer[2]) : 1;
    const [min, end] = integer && !integer[1] ? [-(2 ** (bits - 1)), 2 ** (bits - 1)] : [0, 2 ** bits];
    return (value) =>
      typeof value === 'boolean' ||
      ((typeof value === 'bigint' || Number.isSafeInteger(value)) && value >= min && value < end);
  }
  const [precision, max] = FLOAT_LIMITS[dtype] ?? [53, Infinity];
  const exact = 2 ** precision;
  return (value) => {
    const size = Math.abs(Number(value));
    if (size < exact || (typeof value === 'number' && !Number.isSafeInteger(value))) return true;
    if (rounds && typeof value === 'number') return size <= max;
    return (
      size <= max &&
      BigInt(value)
        .toString(2)
        .replace(/^-|0+$/g, '').length <= precision
    );
  };
}

/** The position in `values` of the first that `dtype` would change, or -1. `rounds` allows a float to round a `number`. */
export function firstMisfit(values: ArrayLike<Element>, dtype: DType, rounds = false): number {
  const fits = fitsIn(dtype, rounds);
  for (let i = 0; i < values.length; i++) if (!fits(values[i])) return i;
  return -1;
}

/** The advice for a `value` that `dtype` cannot hold. */
export function misfitMessage(value: Element, dtype: DType): string {
  const whole = typeof value !== 'number' || Number.isInteger(value);
  const rounding =
    dtype in FLOAT_LIMITS && fitsIn(dtype, true)(value) ? `, or for '${dtype}' to round it` : '';
  return `is ${describe(value)}, which ${dtype} cannot hold exactly. Ask for '${whole ? 'int64' : 'float32'}' or 'float64' in dtypes${rounding}.`;
}

/** A tensor of `values`, which are known to fit `dtype`. */
export function vectorOf(values: readonly Element[], dtype: DType): Tensor {
  if (/^u?int64$/.test(dtype)) return tensor(values.map(BigInt), { dtype });
  return tensor(Float64Array.from(values, Number), { dtype });
}

/** Whether `value` is a tensor or a typed array, whose dtype is its own. */
export function isPacked(value: unknown): value is Tensor | NodeJS.TypedArray {
  return value instanceof Tensor || types.isTypedArray(value);
}

/** The first element of an array of numbers, however nested; `null` if it is empty; otherwise `undefined`. */
export function firstElement(value: unknown, depth: number): Element | null | undefined {
  if (!isArray(value) || depth === 0) return undefined;
  if (value.length === 0) return null;
  if (isElement(value[0]))
    return value.every((item) => item == null || isElement(item)) ? value[0] : undefined;
  return value.every(isArray)
    ? firstElement(value.find(({ length }) => length > 0) ?? [], depth - 1)
    : undefined;
}
