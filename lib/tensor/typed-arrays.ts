// Which typed array holds which dtype.
import { types } from 'node:util';
import type { DType } from './dtype';

const arrayClasses = {
  uint8: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float32: Float32Array,
  float64: Float64Array,
  bool: Uint8Array,
  complex64: Float32Array,
  complex128: Float64Array,
} as const;

type Held = keyof typeof arrayClasses;

/** Any of JavaScript's typed arrays. */
export type TypedArray = NodeJS.TypedArray;

/** The typed array for a dtype. Floats narrower than 32 bits widen, and complex numbers are pairs. */
export type TypedArrayOf<D extends DType> = D extends Held
  ? InstanceType<(typeof arrayClasses)[D]>
  : Float32Array;

const dtypesByTag = new Map<unknown, DType>([
  ['Uint8ClampedArray', 'uint8'],
  ['Float16Array', 'float16'],
]);
for (const [dtype, { name }] of Object.entries(arrayClasses)) {
  if (!dtypesByTag.has(name)) dtypesByTag.set(name, dtype as DType);
}

/** The dtype of a typed array of any realm, or `undefined` for any other value. */
export function dtypeOfArray(value: unknown): DType | undefined {
  return types.isTypedArray(value) ? dtypesByTag.get(value[Symbol.toStringTag]) : undefined;
}

/** The narrowest dtype that has a typed array and holds every value of `dtype`. */
export function widened(dtype: DType): Held {
  if (dtype in arrayClasses) return dtype as Held;
  return dtype === 'complex32' ? 'complex64' : 'float32';
}

/** A zeroed array for `count` elements of `dtype`. */
export function allocate(dtype: Held, count: number): TypedArray {
  return new arrayClasses[dtype](dtype.startsWith('complex') ? 2 * count : count);
}

/** The memory of `view`, shared. */
export function bytesOf(view: ArrayBufferView): Uint8Array {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}
