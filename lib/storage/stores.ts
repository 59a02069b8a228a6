// The schemes that are built in.
import { codeOf, messageOf, MisconfigurationError } from '../common/errors';
import { parseUrl } from './locations';
import type { ObjectStore } from './object-store';
import { s3Store } from './s3';

/** Each store is behind a function, so that its files load when it is first used. */
const STORES = new Map<string, () => ObjectStore>([['s3', () => s3Store]]);

/** The store that serves `url`. */
export function storeOf(url: string): ObjectStore {
  const { scheme } = parseUrl(url);
  const store = STORES.get(scheme);
  if (store) return store();
  const served = Array.from(STORES.keys(), (name) => `${name}://`).join(', ');
  throw new MisconfigurationError(
    `nothing serves ${scheme}:// URLs. Use a local path or ${served}. For checkpoints, a CheckpointIO can serve any scheme.`,
  );
}

/** Runs `use` on the store of `url`. An error opens with `failure`, and keeps its `code`. */
export async function withStore<T>(
  failure: string,
  url: string,
  use: (store: ObjectStore) => Promise<T>,
): Promise<T> {
  try {
    return await use(storeOf(url));
  } catch (cause) {
    const Failure = cause instanceof MisconfigurationError ? MisconfigurationError : Error;
    const error = new Failure(`${failure} '${url}': ${messageOf(cause)}`, { cause });
    throw Object.assign(error, { code: codeOf(cause) });
  }
}
