// Small changes to valid bytes and to valid trees.
import { map } from '#lib/common/tree';
import { describe, isArray, isPlainObject } from '#lib/common/values';
import type { Pick } from './subject';

/** A changed copy, and what was changed. */
export type Mutant<T> = [value: T, change: string];

const BYTES = [0, 1, 0x7f, 0x80, 0xff, ...Buffer.from('()0]}Qtbehqu.RNKJX"[{,-9')];

/** Overwrites, drops or repeats a few bytes at one place. */
export function mutateBytes(pick: Pick, bytes: Buffer): Mutant<Buffer> {
  const at = pick([...bytes.keys()]);
  const length = pick([1, 1, 1, 2, 4, 8]);
  const written = Buffer.alloc(length, pick([pick(BYTES), bytes[at] + 1, bytes[at] - 1]));
  const inserted = pick([written, written, written, Buffer.alloc(0), bytes.subarray(at, at + 2 * length)]);
  const mutant = Buffer.concat([bytes.subarray(0, at), inserted, bytes.subarray(at + length)]);
  return [mutant, `${length} bytes at ${at} are '${inserted.toString('hex')}'`];
}

interface Place {
  holder: Record<string, unknown>;
  key: string;
  path: string;
}

function placesIn(tree: unknown, path = ''): Place[] {
  if (!isArray(tree) && !isPlainObject(tree)) return [];
  const holder = tree as Place['holder'];
  return Object.keys(holder).flatMap((key) => [
    { holder, key, path: `${path}.${key}` },
    ...placesIn(holder[key], `${path}.${key}`),
  ]);
}

const copyOf = <T>(tree: T): T => map(tree, (leaf) => leaf) as T;

const NUMBERS = [0, 1, -1, 3, 65, 0.5, 2 ** 31, 2 ** 53 - 1, -(2 ** 53)];

/** Removes one value of `tree`, or replaces it by another of the tree or by an odd one. */
export function mutateTree<T>(pick: Pick, tree: T): Mutant<T> {
  const mutant = copyOf(tree);
  const places = placesIn(mutant);
  const { holder, key, path } = pick(places);
  const sibling = pick(places.filter((place) => place.key === key));
  const [like, other] = [sibling, pick(places)].map((place) => copyOf(place.holder[place.key]));
  const odd = pick([null, true, '', '__proto__', 'constructor', [], [null], {}]);
  const value = pick([like, like, other, pick(NUMBERS), odd, undefined]);
  if (value !== undefined) holder[key] = value;
  else if (Array.isArray(holder)) holder.splice(Number(key), 1);
  else delete holder[key];
  return [mutant, `${path} is ${describe(value)}`];
}

/** {@link mutateTree} for the text of a JSON file. */
export function mutateJson(pick: Pick, json: Buffer): Mutant<Buffer> {
  // Python writes infinities that JSON lacks.
  const [tree, change] = mutateTree<unknown>(pick, JSON.parse(String(json).replace(/Infinity|NaN/g, '1e9')));
  return [Buffer.from(JSON.stringify(tree)), change];
}
