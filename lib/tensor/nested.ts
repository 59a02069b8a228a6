// Finds and replaces the tensors inside nested values.
import { types } from 'node:util';
import { isArray, isPlainObject } from '../common/values';
import { Tensor } from './tensor';

const MAX_DEPTH = 256;
const MAX_LENGTH = 2 ** 27;

/** Only an array that is nearly all holes can be longer than the limit, and a walk over it takes minutes. */
export function checkLength<T>(array: readonly T[]): readonly T[] {
  if (array.length <= MAX_LENGTH) return array;
  throw new RangeError(`An array may have at most ${MAX_LENGTH} items, but this one has ${array.length}.`);
}

/** The values directly inside `container`: an array's or set's items, a map's keys and values, or fields. */
export function contentsOf(container: object): Iterable<unknown> {
  if (isArray(container)) return checkLength(container);
  if (isPlainObject(container)) return Object.values(container);
  if (ArrayBuffer.isView(container)) return [];
  if (types.isMap(container)) return [...container.keys(), ...container.values()];
  return types.isSet(container) ? container : Object.values(container);
}

/** Calls `visit` for each tensor in `value`, through arrays, maps, sets and objects of any class or depth. */
export function forEachTensor(value: unknown, visit: (tensor: Tensor) => void): void {
  if (value instanceof Tensor) return visit(value);
  if (typeof value !== 'object' || value === null) return;
  // A set's iterator also yields what is added meanwhile, so this is both the queue and the cycle guard.
  const containers = new Set([value]);
  for (const container of containers) {
    for (const item of contentsOf(container)) {
      if (item instanceof Tensor) visit(item);
      else if (typeof item === 'object' && item !== null) containers.add(item);
    }
  }
}

/**
 * A copy of `value` with each tensor replaced, through arrays, maps and plain objects. Objects of other
 * classes are shared, or given to `replaceOther`.
 */
export function mapTensors<T>(
  value: T,
  replace: (tensor: Tensor) => Tensor,
  replaceOther?: (other: object) => unknown,
): T {
  const map = (item: unknown, depth: number): unknown => {
    if (item instanceof Tensor) return replace(item);
    if (typeof item !== 'object' || item === null) return item;
    if (depth > MAX_DEPTH)
      throw new RangeError(`This value refers to itself or is nested more than ${MAX_DEPTH} deep.`);
    if (isArray(item)) return checkLength(item).map((inner) => map(inner, depth + 1));
    if (isPlainObject(item)) {
      const copy = { ...item };
      for (const key of Object.keys(copy)) copy[key] = map(copy[key], depth + 1);
      return copy;
    }
    if (types.isMap(item)) return new Map([...item].map(([key, inner]) => [key, map(inner, depth + 1)]));
    return replaceOther ? replaceOther(item) : item;
  };
  return map(value, 0) as T;
}
