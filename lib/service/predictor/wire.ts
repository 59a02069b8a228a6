// Inputs and results as data that a message between threads can carry. An input is copied as the call is made, so
// its caller may change or free it at once. A tensor goes as a Map, which nothing else in such data can be.
import { types } from 'node:util';
import { describe, isArray, isPlainObject } from '../../common/values';
import { formatPath } from '../../serialization/fields';
import { unwritable } from '../../serialization/storage';
import { forEachTensor, fromBytes, Tensor, type DType } from '../../tensor';

const MAX_DEPTH = 64;
const MAX_ITEMS = 2 ** 24;

type Parts = [bytes: Uint8Array, dtype: DType, shape: number[]];
type PackedTensor = Map<'tensor', Parts>;

const isPrimitive = (value: unknown): boolean =>
  value === null || (typeof value !== 'object' && typeof value !== 'function' && typeof value !== 'symbol');

/** A view alone, in this realm. A message would carry the whole buffer behind it. */
function copyTypedArray(array: NodeJS.TypedArray): unknown {
  return new (Reflect.get(globalThis, array[Symbol.toStringTag]) as new (from: unknown) => unknown)(array);
}

/** A deep copy of plain data, with each tensor replaced. `name` is what an error calls it. */
function copy(root: unknown, name: string, replace: (tensor: Tensor) => unknown): unknown {
  const path: unknown[] = [];
  let room = MAX_ITEMS;
  const refuse = (what: string): never => {
    throw new TypeError(`${formatPath(name, path)} is ${what}.`);
  };
  const spend = (count: number): void => {
    if ((room -= count) < 0)
      throw new RangeError(`${name} has more than ${MAX_ITEMS} items. Use a typed array.`);
  };
  const child = (key: unknown, value: unknown): unknown => {
    if (isPrimitive(value)) return value;
    if (path.push(key) > MAX_DEPTH)
      throw new RangeError(`${name} is nested more than ${MAX_DEPTH} deep, or holds itself.`);
    const copied = visit(value);
    path.pop();
    return copied;
  };
  const visit = (value: unknown): unknown => {
    if (isArray(value)) {
      spend(value.length);
      const items: unknown[] = [];
      for (let i = 0; i < value.length; i++) items.push(child(i, value[i]));
      return items;
    }
    if (types.isTypedArray(value)) return copyTypedArray(value);
    if (value instanceof Tensor) {
      const fault = unwritable(value);
      return fault ? refuse(fault) : replace(value);
    }
    if (isPlainObject(value)) {
      const entries = Object.entries(value);
      spend(entries.length);
      return Object.fromEntries(entries.map(([key, field]) => [key, child(key, field)]));
    }
    if (types.isDate(value)) return new Date(value.getTime());
    return refuse(
      `${describe(value)}. Use tensors, typed arrays, numbers and text, in arrays and plain objects`,
    );
  };
  return isPrimitive(root) ? root : visit(root);
}

/** A copy of `value` that can be posted to another thread. */
export function pack(value: unknown, name: string): unknown {
  return copy(
    value,
    name,
    (tensor): PackedTensor => new Map([['tensor', [tensor.toBytes(), tensor.dtype, tensor.shape]]]),
  );
}

/** What {@link pack} was given, with its tensors on the CPU. */
export function unpack(value: unknown): unknown {
  if (isPrimitive(value)) return value;
  if (isArray(value)) return value.map(unpack);
  if (types.isMap(value)) return fromBytes(...(value as PackedTensor).get('tensor')!);
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, unpack(field)]));
}

/**
 * A name for the structure, types and shapes of a packed sample: those with different names cannot be collated
 * together. It reads only the start of an array, so the converse may fail. With `pads`, lengths do not count.
 */
export function formOf(value: unknown, pads: boolean): string {
  const length = (size: number | undefined): string => (pads ? '' : String(size));
  if (isArray(value)) {
    const items = isPrimitive(value[0]) || isArray(value[0]) ? value.slice(0, 1) : value.slice(0, 8);
    return `[${length(value.length)} ${items.map((item) => formOf(item, pads)).join()}]`;
  }
  if (types.isTypedArray(value)) return `${value[Symbol.toStringTag]}(${length(value.length)})`;
  if (types.isMap(value)) {
    const [, dtype, shape] = (value as PackedTensor).get('tensor')!;
    return `${dtype}(${length(shape[0])} ${shape.slice(1).join()})`;
  }
  if (!isPlainObject(value)) return typeof value;
  const fields = Object.keys(value).map((key) => `${key}:${formOf(value[key], pads)}`);
  return `{${fields.sort().join()}}`;
}

/** `value` with each tensor as nested arrays, or as a number if it has no dimension. */
export function toPlain(value: unknown, name: string): unknown {
  return copy(value, name, (tensor) => tensor.tolist());
}

/** A result in the caller's realm. Under jest, messages arrive in another, whose `Array` is not the caller's. */
export function localize(result: unknown): unknown {
  return isPrimitive(result) || result instanceof Object ? result : toPlain(result, 'result');
}

/** Whether there is a tensor anywhere in `value`. */
export function holdsTensor(value: unknown): boolean {
  let found = false;
  forEachTensor(value, () => (found = true));
  return found;
}

/**
 * Each sample's share of a batch's `output`. A tensor, or an array without tensors, has one row for each. An
 * object, or an array with tensors, is split field by field. No rule depends on `count`, so a result has the same
 * form in any company.
 */
export function splitOutput(output: unknown, count: number, path: unknown[] = []): unknown[] {
  const name = formatPath('output', path);
  if (path.length > MAX_DEPTH) throw new RangeError(`output is nested more than ${MAX_DEPTH} deep.`);
  const samples = (share: (sample: number) => unknown): unknown[] =>
    Array.from({ length: count }, (_, sample) => share(sample));
  if (isPrimitive(output)) return samples(() => output);

  if (isPlainObject(output) || (isArray(output) && holdsTensor(output))) {
    const columns = Object.entries(output).map(
      ([key, field]) =>
        [key, splitOutput(field, count, [...path, isArray(output) ? Number(key) : key])] as const,
    );
    return isArray(output)
      ? samples((i) => columns.map(([, column]) => column[i]))
      : samples((i) => Object.fromEntries(columns.map(([key, column]) => [key, column[i]])));
  }
  const rows = toPlain(output, name);
  if ((isArray(rows) || types.isTypedArray(rows)) && rows.length === count) return samples((i) => rows[i]);
  throw new TypeError(
    `${name} is ${describe(output)} for a batch of ${count}. Return tensors whose first dimension is the batch, or an array with plain data for each sample.`,
  );
}
