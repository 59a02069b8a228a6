// Reads what a user gives as data: one loader, an array or object of them, or a CombinedLoader.
import { MisconfigurationError } from '../../common/errors';
import { describe, isPlainObject } from '../../common/values';
import type { Loader } from '../../core';
import { CombinedLoader, DataLoader, type CombinationMode, type LoaderTree } from '../../data';
import { isListOfLoaders, isLoader } from '../../data/combined-loader';
import type { PassPlan } from './pass';

/** Loaders, and how one batch of each becomes the batch that a step gets. */
export interface Loaders extends Pick<PassPlan, 'combine'> {
  loaders: DataLoader[];
  mode: CombinationMode;
}

/** The `combine` of a single loader. */
export function only(batches: unknown[]): unknown {
  return batches[0];
}

/** Several loaders that are not a CombinedLoader already are combined under `mode`. */
export function readLoaders(call: string, hook: string, data: unknown, mode: CombinationMode): Loaders {
  if (data instanceof CombinedLoader) {
    const loaders = data.flattened.map(asDataLoader);
    return { loaders, mode: data.mode as CombinationMode, combine: (batches) => data.combine(batches) };
  }
  if (isLoader(data) && !isListOfLoaders(data)) return { loaders: [asDataLoader(data)], mode, combine: only };
  const members = isListOfLoaders(data) || isPlainObject(data) ? Object.values<unknown>(data as never) : [];
  if (members.length > 0 && members.every(isLoader))
    return readLoaders(call, hook, new CombinedLoader(data as LoaderTree, mode), mode);
  throw new MisconfigurationError(
    `${call}: ${hook} must be a DataLoader or another iterable of batches, but is ${describe(data)}. ` +
      'Wrap a dataset as new DataLoader(dataset, { batchSize }).',
  );
}

function asDataLoader(loader: Loader): DataLoader {
  return loader instanceof DataLoader ? (loader as DataLoader) : new DataLoader(loader, { batchSize: null });
}
