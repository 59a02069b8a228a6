// The range and resolution of each dtype.
import { checkChoice } from '../../common/arguments';
import { getDefaultDtype } from '../default-dtype';
import type { DType } from '../dtype';

/** What {@link finfo} tells of a floating-point dtype. */
export interface FloatInfo {
  /** For a complex dtype, that of its parts. */
  dtype: DType;
  bits: number;
  /** The step from 1 to the next number. */
  eps: number;
  max: number;
  min: number;
  /** The smallest positive number that has full precision. */
  smallestNormal: number;
  /** The same as `smallestNormal`. */
  tiny: number;
  /** The power of ten down to which the digits of a number near 1 are exact. */
  resolution: number;
}

/** The bits of the exponent and of the fraction. */
const FLOAT_FORMATS = { float16: [5, 10], bfloat16: [8, 7], float32: [8, 23], float64: [11, 52] } as const;
const COMPLEX_PARTS = { complex32: 'float16', complex64: 'float32', complex128: 'float64' } as const;

type Real = keyof typeof FLOAT_FORMATS;

/** The limits of a floating-point or complex dtype. */
export function finfo(type: DType = getDefaultDtype()): FloatInfo {
  checkChoice(
    'torch.finfo',
    'floating-point dtype',
    type,
    Object.keys({ ...FLOAT_FORMATS, ...COMPLEX_PARTS }),
  );
  const dtype = (Reflect.get(COMPLEX_PARTS, type) ?? type) as Real;
  const [exponent, fraction] = FLOAT_FORMATS[dtype];
  const bias = 2 ** (exponent - 1) - 1;
  const eps = 2 ** -fraction;
  const max = (2 - eps) * 2 ** bias;
  const tiny = 2 ** (1 - bias);
  const resolution = Number(`1e-${Math.floor(fraction * Math.log10(2))}`);
  return {
    dtype,
    bits: 1 + exponent + fraction,
    eps,
    max,
    min: -max,
    smallestNormal: tiny,
    tiny,
    resolution,
  };
}

/** What {@link iinfo} tells of an integer dtype. */
export interface IntegerInfo<Bound> {
  dtype: DType;
  bits: number;
  min: Bound;
  max: Bound;
}

const NARROW_INTEGERS = ['uint8', 'int8', 'uint16', 'int16', 'uint32', 'int32'] as const;

/** The limits of an integer dtype. Those of 64 bits are bigints, because a number would round them. */
export function iinfo(type: (typeof NARROW_INTEGERS)[number]): IntegerInfo<number>;
export function iinfo(type: 'int64' | 'uint64'): IntegerInfo<bigint>;
export function iinfo(type: DType): IntegerInfo<number | bigint>;
export function iinfo(dtype: DType): IntegerInfo<number | bigint> {
  checkChoice('torch.iinfo', 'integer dtype', dtype, [...NARROW_INTEGERS, 'uint64', 'int64']);
  const bits = Number(dtype.replace(/\D+/, ''));
  const span = 1n << BigInt(bits);
  const min = dtype.startsWith('u') ? 0n : -span / 2n;
  const bound = bits === 64 ? BigInt : Number;
  return { dtype, bits, min: bound(min), max: bound(min + span - 1n) };
}
