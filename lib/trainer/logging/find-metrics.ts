// Finds the metric objects that a module and its callbacks keep, and names each by its path through their fields.
import { types } from 'node:util';
import { MAX_DEPTH } from '../../common/tree';
import { isArray } from '../../common/values';
import type { Callback } from '../../core';
import { Metric, MetricCollection } from '../../metrics';
import { Module } from '../../nn/module';
import { Tensor } from '../../tensor';

/** A collection with this many items in a row and no metric among them holds data, and is not searched further. */
const MAX_ITEMS_WITHOUT_METRIC = 256;

/** What holds a run's metrics. */
export interface MetricHolders {
  module: Module;
  callbacks: readonly Callback[];
}

/** The metrics in the fields of a module, its submodules and the callbacks, however nested, by their dotted names. */
export function findMetrics({ module, callbacks }: MetricHolders): Map<string, Metric<unknown>> {
  const found = new Map<string, Metric<unknown>>();
  const seen = new Set<object>(callbacks);
  const searchIn = (holder: object, prefix: string, depth: number): void => {
    let misses = 0;
    for (const [key, value] of entriesOf(holder)) {
      const before = found.size;
      if (mayHoldMetrics(value) && !seen.has(value) && depth < MAX_DEPTH) {
        seen.add(value);
        if (value instanceof Metric) found.set(prefix + key, value as Metric<unknown>);
        searchIn(value, `${prefix}${key}.`, depth + 1);
      }
      misses = found.size > before ? 0 : misses + 1;
      if (misses >= MAX_ITEMS_WITHOUT_METRIC && depth > 0) return;
    }
  };
  for (const [name, child] of module.namedModules()) searchIn(child, name && `${name}.`, 0);
  for (const callback of callbacks) searchIn(callback, `callbacks:${callback.stateKey}.`, 0);
  return found;
}

function mayHoldMetrics(value: unknown): value is object {
  if (typeof value !== 'object' || value === null) return false;
  return !(value instanceof Tensor || value instanceof Module || ArrayBuffer.isView(value));
}

/** An item of a Set, or of a Map whose key is an object, is named by its place. */
function* entriesOf(holder: object): Iterable<[string | number, unknown]> {
  let place = 0;
  if (holder instanceof MetricCollection) yield* holder.entries();
  else if (isArray(holder) || types.isSet(holder)) for (const item of holder) yield [place++, item];
  else if (!types.isMap(holder)) yield* Object.entries(holder);
  else for (const [key, item] of holder) yield [Object(key) === key ? `#${place++}` : String(key), item];
}
