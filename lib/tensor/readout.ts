// A tensor's elements as JavaScript data.
import { checkOptions } from '../common/arguments';
import { describe } from '../common/values';
import { dtypeCode, isComplexDType, isFloatDType, type DType } from './dtype';
import { native } from './native';
import { Complex, fromNativeScalar } from './scalar';
import { defineMethods, type Tensor } from './tensor';
import { allocate, bytesOf, widened, type TypedArray, type TypedArrayOf } from './typed-arrays';

/** JavaScript's heap cannot hold much more than this as nested arrays. */
const MAX_LIST_ENTRIES = 2 ** 26;

/** A value, or arrays of it to any depth. */
export type Nested<T> = T | Nested<T>[];

/** How integers are read. */
export interface ReadOptions {
  /** Gives integers as bigints. Without it, one that a number cannot hold exactly is an error. */
  bigint?: boolean;
}

declare module './tensor' {
  interface Tensor {
    /** The value of a one-element tensor. A bool gives a boolean and a complex dtype a `Complex`: name that as `T`. */
    item(options: { bigint: true }): bigint;
    item<T extends number | boolean | Complex = number>(options?: ReadOptions): NoInfer<T>;
    /** The elements as nested arrays, each as `item` gives it. Name the nesting as `T`: `tolist<number[][]>()`. */
    tolist<T extends Nested<bigint> = Nested<bigint>>(options: { bigint: true }): T;
    tolist<T extends Nested<number | boolean | Complex> = Nested<number>>(options?: ReadOptions): T;
    /** A copy of the elements in row-major order, converted to `dtype` if one is given. */
    toTypedArray(): TypedArray;
    toTypedArray<D extends DType>(dtype: D): TypedArrayOf<D>;
    /** A copy of the elements' bytes, in row-major order. */
    toBytes(): Uint8Array;
    /** Overwrites the elements with `bytes`, in row-major order, unseen by autograd. */
    copyFromBytes_(bytes: ArrayBufferView): this;
    /** What `JSON.stringify` writes: the elements as nested arrays. */
    toJSON(): Nested<number>;
  }
}

function wantsBigints(call: string, tensor: Tensor, options: ReadOptions | undefined): boolean {
  if (options === undefined) return false;
  checkOptions(call, options, ['bigint']);
  if (options.bigint && (isFloatDType(tensor.dtype) || isComplexDType(tensor.dtype))) {
    throw new TypeError(
      `${call}: { bigint: true } needs an integer tensor, but this one is ${tensor.dtype}.`,
    );
  }
  return options.bigint === true;
}

function exactNumber(call: string, value: bigint): number {
  const number = Number(value);
  if (Number.isSafeInteger(number)) return number;
  throw new RangeError(
    `${call}: a number cannot hold ${value} exactly. Pass { bigint: true } to get bigints.`,
  );
}

function item(this: Tensor, options?: ReadOptions): unknown {
  const value = fromNativeScalar(native.item(this.handle));
  if (wantsBigints('Tensor.item', this, options)) return BigInt(value as number);
  return typeof value === 'bigint' ? exactNumber('Tensor.item', value) : value;
}

function tolist(this: Tensor, options?: ReadOptions): unknown {
  const call = 'Tensor.tolist';
  const { shape, dtype } = this;
  if (shape.reduce((count, size) => count * (size || 1), 1) > MAX_LIST_ENTRIES) {
    throw new RangeError(
      `${call}: ${describe(this)} has more than ${MAX_LIST_ENTRIES} entries. Use toTypedArray().`,
    );
  }
  const array = this.toTypedArray();
  let element: (index: number) => unknown = (index) => array[index];
  if (wantsBigints(call, this, options)) element = (index) => BigInt(array[index]);
  else if (dtype.endsWith('int64')) element = (index) => exactNumber(call, array[index] as bigint);
  else if (dtype === 'bool') element = (index) => array[index] !== 0;
  else if (isComplexDType(dtype))
    element = (index) => new Complex(Number(array[2 * index]), Number(array[2 * index + 1]));

  let next = 0;
  const build = (depth: number): unknown => {
    if (depth === shape.length) return element(next++);
    const items: unknown[] = [];
    for (let i = 0; i < shape[depth]; i++) items.push(build(depth + 1));
    return items;
  };
  return build(0);
}

function toTypedArray(this: Tensor, dtype: DType = this.dtype): TypedArray {
  dtypeCode('Tensor.toTypedArray', dtype);
  const held = widened(dtype);
  const array = allocate(held, this.numel());
  native.readBytes(this.handle, dtypeCode('Tensor.toTypedArray', held), bytesOf(array));
  return array;
}

defineMethods({
  item: item as Tensor['item'],
  tolist: tolist,
  toTypedArray,
  toBytes() {
    const bytes = new Uint8Array(this.numel() * this.elementSize());
    native.readBytes(this.handle, native.dtype(this.handle), bytes);
    return bytes;
  },
  copyFromBytes_(bytes) {
    if (!ArrayBuffer.isView(bytes))
      throw new TypeError(`Tensor.copyFromBytes_: expected a typed array, received ${describe(bytes)}.`);
    native.writeBytes(this.handle, bytesOf(bytes));
    return this;
  },
  toJSON() {
    return this.tolist();
  },
});
