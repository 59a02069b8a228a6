// Inputs and results as data that a message between threads can carry. An input is copied as the call is made, so
// its caller may change or free it at once. A tensor goes as a Map, which nothing else in such data can be.
import { types } from 'node:util';
import { map, type Container, type Path } from '../../common/tree';
import { describe, isArray } from '../../common/values';
import { formatPath } from '../../serialization/fields';
import { unwritable } from '../../serialization/storage';
import { fromBytes, Tensor, type DType } from '../../tensor';

/** A sample may come from a stranger's request, so it may have fewer items than other trees. */
const MAX_ITEMS = 2 ** 24;

type Parts = [bytes: Uint8Array, dtype: DType, shape: number[]];
type PackedTensor = Map<'tensor', Parts>;

/** Whether a message carries `value` as it is. */
export const isPrimitive = (value: unknown): boolean =>
  value === null || (typeof value !== 'object' && typeof value !== 'function' && typeof value !== 'symbol');

/** A view alone, in this realm. A message would carry the whole buffer behind it. */
function copyTypedArray(array: NodeJS.TypedArray): unknown {
  return new (Reflect.get(globalThis, array[Symbol.toStringTag]) as new (from: unknown) => unknown)(array);
}

/** An array of numbers is taken whole, which is much quicker than item by item. */
const isFlat = (node: unknown): node is unknown[] => isArray(node) && node.every(isPrimitive);

/** A deep copy of plain data, with each tensor replaced. `name` is what an error calls it. */
function copy(root: unknown, name: string, replace: (tensor: Tensor) => unknown): unknown {
  let room = MAX_ITEMS;
  const isLeaf = (node: Container): boolean => {
    if ((room -= isArray(node) ? node.length : Object.keys(node).length) < 0)
      throw new RangeError(`${name} has more than ${MAX_ITEMS} items. Use a typed array.`);
    return types.isMap(node) || isFlat(node);
  };
  const copyLeaf = (leaf: unknown, path: Path): unknown => {
    if (isPrimitive(leaf)) return leaf;
    if (isArray(leaf)) return [...leaf];
    if (types.isTypedArray(leaf)) return copyTypedArray(leaf);
    if (types.isDate(leaf)) return new Date(leaf.getTime());
    const fault =
      leaf instanceof Tensor
        ? unwritable(leaf)
        : `${describe(leaf)}. Use tensors, typed arrays, numbers and text, in arrays and plain objects`;
    if (fault) throw new TypeError(`${formatPath(name, path)} is ${fault}.`);
    return replace(leaf as Tensor);
  };
  return map(root, copyLeaf, isLeaf);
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
  const unpackLeaf = (leaf: unknown): unknown => (types.isMap(leaf) ? fromBytes(...partsOf(leaf)) : leaf);
  return map(value, unpackLeaf, (node) => types.isMap(node) || isFlat(node));
}

/** What a packed tensor holds. */
export function partsOf(tensor: ReadonlyMap<unknown, unknown>): Parts {
  return (tensor as PackedTensor).get('tensor')!;
}

/** `value` with each tensor as nested arrays, or as a number if it has no dimension. */
export function toPlain(value: unknown, name: string): unknown {
  return copy(value, name, (tensor) => tensor.tolist());
}

/** A result in the caller's realm. Under jest, messages arrive in another, whose `Array` is not the caller's. */
export function localize(result: unknown): unknown {
  return isPrimitive(result) || result instanceof Object ? result : toPlain(result, 'result');
}
