// Trees of values, as batches, outputs and saved state are. Arrays, plain objects and Maps are the containers,
// and everything else is a leaf.
import { types } from 'node:util';
import { isArray, isPlainObject } from './values';

/** The deepest that a tree may be nested. A value that holds itself is refused by this limit too. */
export const MAX_DEPTH = 256;
const MAX_LENGTH = 2 ** 27;

/** A node of a tree that has children. */
export type Container = readonly unknown[] | Record<string, unknown> | ReadonlyMap<unknown, unknown>;

/** The indices and keys that lead from the root to a node. A walk reuses the array, so copy it to keep it. */
export type Path = readonly unknown[];

/** Whether `value` is an array, a plain object or a Map. */
export function isContainer(value: unknown): value is Container {
  if (typeof value !== 'object' || value === null) return false;
  return isArray(value) || isPlainObject(value) || types.isMap(value);
}

/** Only an array that is nearly all holes can be longer than the limit, and a walk over it takes minutes. */
export function checkLength<T>(array: readonly T[]): readonly T[] {
  if (array.length <= MAX_LENGTH) return array;
  throw new RangeError(`An array may have at most ${MAX_LENGTH} items, but this one has ${array.length}.`);
}

/** The child of `node` at `key`, or `undefined` if it has none. */
export function childOf(node: unknown, key: unknown): unknown {
  if (!isContainer(node)) return undefined;
  return types.isMap(node) ? node.get(key) : Reflect.get(node, key as PropertyKey);
}

/** A container of the same kind, with each child replaced. */
export function mapChildren(node: Container, replace: (child: unknown, key: unknown) => unknown): Container {
  // This realm's `map` makes an array of this realm, whichever `node` belongs to.
  if (isArray(node)) return [].map.call(checkLength(node), (child, index) => replace(child, index));
  if (!isPlainObject(node)) return new Map([...node].map(([key, child]) => [key, replace(child, key)]));
  // Spreading defines a key named `__proto__` as a field, where assigning to a new object would not.
  const copy = { ...node };
  for (const key of Object.keys(copy)) copy[key] = replace(copy[key], key);
  return copy;
}

/** A copy of `tree` with each leaf replaced. `isLeaf` names the containers to pass to `replace` whole. */
export function map(
  tree: unknown,
  replace: (leaf: unknown, path: Path) => unknown,
  isLeaf?: (node: Container, path: Path) => boolean,
): unknown {
  const path: unknown[] = [];
  const visit = (node: unknown): unknown => {
    if (!isContainer(node) || isLeaf?.(node, path)) return replace(node, path);
    if (path.length > MAX_DEPTH)
      throw new RangeError(`This value refers to itself or is nested more than ${MAX_DEPTH} deep.`);
    return mapChildren(node, visitChild);
  };
  const visitChild = (child: unknown, key: unknown): unknown => {
    path.push(key);
    const replaced = visit(child);
    path.pop();
    return replaced;
  };
  return visit(tree);
}

/** The leaves of `tree` in order, and its structure: the same containers, with `null` for each leaf. */
export function flatten(tree: unknown): { leaves: unknown[]; structure: unknown } {
  const leaves: unknown[] = [];
  const structure = map(tree, (leaf) => (leaves.push(leaf), null));
  return { leaves, structure };
}

/** The tree that {@link flatten} would turn into `structure` and `leaves`. */
export function unflatten(structure: unknown, leaves: readonly unknown[]): unknown {
  let next = 0;
  return map(structure, () => leaves[next++]);
}

/** The values directly inside any object: an array's or Set's items, a Map's keys and values, or its fields. */
export function contentsOf(holder: object): Iterable<unknown> {
  if (isArray(holder)) return checkLength(holder);
  if (isPlainObject(holder)) return Object.values(holder);
  if (ArrayBuffer.isView(holder)) return [];
  if (types.isMap(holder)) return [...holder.keys(), ...holder.values()];
  return types.isSet(holder) ? holder : Object.values(holder);
}
