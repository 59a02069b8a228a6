// `torch.save`: PyTorch's archive of one pickle and a record for each storage.
import { setImmediate } from 'node:timers/promises';
import { writeAtomically } from './atomic-write';
import { checkPath, type PathLike } from './input-file';
import { writePickle } from './pickle/writer';
import { chunksOf, StorageSet } from './storage';
import { toPython } from './python/to-python';
import { zipArchive } from './zip-writer';

/** The version of the archive's layout, unchanged since PyTorch 1.6. */
const ARCHIVE_VERSION = '3\n';

/**
 * Writes tensors and plain data to `file`, a path or a URL, in the format that Python's `torch.load` reads with
 * `weights_only=True`. Tensors keep their strides and what storage they share. The file is replaced
 * atomically, and is stored when the promise resolves.
 *
 * The structure of `value` is read at once and the tensors' data as it is written, so wait for the promise
 * before changing them in place. The weights of a `fit` that runs beside the caller are copied at once.
 *
 * @example
 * await torch.save(model.stateDict(), 'weights.pt');
 */
export function save(value: unknown, file: PathLike): Promise<void>;
/** Gives the bytes of the file that `torch.save` would write, for a database or a response. `torch.load` takes them. */
export function save(value: unknown): Promise<Buffer>;
export async function save(value: unknown, ...target: [file?: PathLike]): Promise<Buffer | void> {
  // A path that is `undefined` by mistake must not pass for a save.
  const path = target.length > 0 ? checkPath('torch.save', target[0]) : undefined;
  const storages = new StorageSet();
  try {
    const records = [
      { name: 'archive/data.pkl', chunks: [writePickle('torch.save', toPython(value, storages))] },
      { name: 'archive/byteorder', chunks: [Buffer.from('little')] },
      ...storages.all.map((bytes, index) => ({ name: `archive/data/${index}`, chunks: chunksOf(bytes) })),
      { name: 'archive/version', chunks: [Buffer.from(ARCHIVE_VERSION)] },
    ];
    if (path === undefined) return await gather(zipArchive(records));
    await writeAtomically('torch.save', path, zipArchive(records));
  } finally {
    storages.dispose();
  }
}

/** Joins `pieces`. The event loop runs between them, as it does for a file. */
async function gather(pieces: Iterable<Uint8Array>): Promise<Buffer> {
  const gathered: Uint8Array[] = [];
  for (const piece of pieces) gathered.push(await setImmediate(piece));
  return Buffer.concat(gathered);
}
