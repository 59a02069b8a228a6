// Reads what a user gives as data: one loader, or an array or object of them.
import { types } from 'node:util';
import { MisconfigurationError } from '../../common/errors';
import { describe, isArray, isPlainObject } from '../../common/values';
import type { Loader } from '../../core';
import { DataLoader } from '../../data';
import { Tensor } from '../../tensor';
import type { PassPlan } from './pass';

/** Loaders, and how one batch of each becomes the batch that a step gets. */
export interface Loaders extends Pick<PassPlan, 'combine'> {
  loaders: DataLoader[];
}

/** Whether `value` can be iterated for batches. Tensors, Maps and typed arrays are data instead. */
export function isLoader(value: unknown): value is Loader {
  if (typeof value !== 'object' || value === null) return false;
  if (value instanceof Tensor || types.isMap(value) || ArrayBuffer.isView(value)) return false;
  return Symbol.iterator in value || Symbol.asyncIterator in value;
}

/** The `combine` of a single loader. */
export function only(batches: unknown[]): unknown {
  return batches[0];
}

/** An array is several loaders if its items are loaders other than arrays, and otherwise a list of batches. */
export function readLoaders(call: string, hook: string, data: unknown): Loaders {
  if (isArray(data) && data.length > 0 && data.every((item) => isLoader(item) && !isArray(item))) {
    return { loaders: (data as Loader[]).map(asDataLoader), combine: (batches) => batches };
  }
  if (isLoader(data)) return { loaders: [asDataLoader(data)], combine: only };
  const [names, loaders] = isPlainObject(data) ? [Object.keys(data), Object.values(data)] : [[], []];
  if (loaders.length > 0 && loaders.every(isLoader)) {
    return {
      loaders: loaders.map(asDataLoader),
      combine: (batches) => Object.fromEntries(names.map((name, i) => [name, batches[i]])),
    };
  }
  throw new MisconfigurationError(
    `${call}: ${hook} must be a DataLoader or another iterable of batches, but is ${describe(data)}. ` +
      'Wrap a dataset as new DataLoader(dataset, { batchSize }).',
  );
}

function asDataLoader(loader: Loader): DataLoader {
  return loader instanceof DataLoader ? (loader as DataLoader) : new DataLoader(loader, { batchSize: null });
}
