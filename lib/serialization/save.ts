// `torch.save`: PyTorch's archive of one pickle and a record for each storage.
import { writeAtomically } from './atomic-write';
import { checkPath, type PathLike } from './input-file';
import { writePickle } from './pickle/writer';
import { chunksOf, StorageSet } from './storage';
import { toPython } from './python/to-python';
import { zipArchive } from './zip-writer';

/** The version of the archive's layout, unchanged since PyTorch 1.6. */
const ARCHIVE_VERSION = '3\n';

/**
 * Writes tensors and plain data to `file`, in the format that Python's `torch.load` reads with
 * `weights_only=True`. Tensors keep their strides and what storage they share. The file is replaced
 * atomically, and is on the disk when the promise resolves.
 *
 * The structure of `value` is read at once and the tensors' data as it is written, so wait for the promise
 * before changing them in place. The weights of a `fit` that runs beside the caller are copied at once.
 *
 * @example
 * await torch.save(model.stateDict(), 'weights.pt');
 */
export async function save(value: unknown, file: PathLike): Promise<void> {
  const path = checkPath('torch.save', file);
  const storages = new StorageSet();
  try {
    const records = [
      { name: 'archive/data.pkl', chunks: [writePickle('torch.save', toPython(value, storages))] },
      { name: 'archive/byteorder', chunks: [Buffer.from('little')] },
      ...storages.all.map((bytes, index) => ({ name: `archive/data/${index}`, chunks: chunksOf(bytes) })),
      { name: 'archive/version', chunks: [Buffer.from(ARCHIVE_VERSION)] },
    ];
    await writeAtomically('torch.save', path, zipArchive(records));
  } finally {
    storages.dispose();
  }
}
