// The size of a batch of any structure, which weighs its loss and its logged values.
import { types } from 'node:util';
import { isArray } from '../common/values';
import { Tensor } from '../tensor';

/** Far below a tree's limit, because the search also enters instances of classes, whose fields may lead round in circles. */
const SEARCH_DEPTH = 8;

/** How many samples a batch holds: the first size of its first tensor, or else the length of a flat list, or 1. */
export function batchSizeOf(batch: unknown): number {
  return firstSize(batch, SEARCH_DEPTH) ?? 1;
}

function firstSize(value: unknown, depth: number): number | undefined {
  if (value instanceof Tensor) return value.shape[0];
  if (typeof value !== 'object' || value === null || depth === 0) return undefined;
  if (ArrayBuffer.isView(value)) return (value as Uint8Array).length;
  if (isArray(value) && value.every((item) => typeof item !== 'object')) return value.length;
  const items: Iterable<unknown> = types.isMap(value) ? value.values() : Object.values(value);
  for (const item of items) {
    const size = firstSize(item, depth - 1);
    if (size !== undefined) return size;
  }
  return undefined;
}
