// The two layouts in which `torch.save` stores a pickle and its storages.
import { describe } from '../common/values';
import { dtypeSize } from '../tensor';
import { corrupt, FileFormatError, type InputFile } from './input-file';
import { MAX_PICKLE_BYTES } from './limits';
import { readPickle, type Pickle } from './pickle/reader';
import { isKind } from './pickle/values';
import { storageOf } from './python/loader';
import { ZipReader } from './zip-reader';

/** An open file of `torch.save`. */
export interface TorchFile {
  pickle: Pickle;
  /** The bytes that the file holds for the storage `key`. */
  size(key: string): number;
  /** Those bytes, in pieces. */
  chunks(key: string): AsyncIterable<Uint8Array>;
}

/** Opens the zip archive that PyTorch has written since 1.6. */
export async function openZip(input: InputFile): Promise<TorchFile> {
  const zip = await ZipReader.open(input);
  if (zip.has('constants.pkl')) {
    throw new FileFormatError(
      'it is a TorchScript program. In Python, save its state_dict() or use torch.export.',
    );
  }
  if (zip.has('archive_format'))
    throw new FileFormatError('it is an exported program. Use torch.export.load.');
  if (!zip.has('data.pkl')) {
    throw new FileFormatError(
      `it is a zip archive of ${describe(zip.names)}, not one of PyTorch's. Unpack it first.`,
    );
  }
  if (zip.has('byteorder') && String(await zip.read('byteorder', 16)) !== 'little') {
    throw new FileFormatError('it comes from a big-endian machine. In Python, load it and save it again.');
  }
  return {
    pickle: await readPickle(await zip.read('data.pkl', MAX_PICKLE_BYTES)),
    size: (key) => zip.size(`data/${key}`),
    chunks: (key) => zip.chunks(`data/${key}`),
  };
}

const LEGACY_VERSION = 1001;
const FIRST_READ_BYTES = 2 ** 16;

/**
 * Opens the format of PyTorch before 1.6. It is five pickles: a magic number, a version, facts of the machine,
 * the value, and the keys of its storages. Each storage follows as a 64-bit count and that many little-endian elements.
 */
export async function openLegacy(input: InputFile): Promise<TorchFile> {
  const pickles: Pickle[] = [];
  let position = 0;
  while (pickles.length < 5) {
    pickles.push(await pickleAt(input, position));
    position += pickles.at(-1)!.length;
  }
  const [, { value: version }, , pickle, { value: keys }] = pickles;
  if (version !== LEGACY_VERSION || !isKind(keys, 'list'))
    throw corrupt('its header or its list of storages is wrong');

  const declared = new Map(pickle.persistentIds.map(storageOf).map((storage) => [storage?.key, storage]));
  const extents = new Map<string, { start: number; length: number }>();
  for (const key of keys.items) {
    const storage = declared.get(key as string);
    if (!storage || extents.has(storage.key))
      throw corrupt(`its storage ${describe(key)} is listed twice, or holds no dense tensor`);
    const count = (await input.read(position, 8)).readBigUInt64LE();
    const { length } = storage;
    if (Number(count) * dtypeSize(storage.dtype) !== length || position + 8 + length > input.size)
      throw corrupt(
        `its storage ${describe(key)} does not have the ${length} bytes that its pickle declares`,
      );
    extents.set(storage.key, { start: position + 8, length });
    position += 8 + length;
  }
  const extentOf = (key: string): { start: number; length: number } => {
    const extent = extents.get(key);
    if (!extent) throw corrupt(`it has no storage ${describe(key)}`);
    return extent;
  };
  return {
    pickle,
    size: (key) => extentOf(key).length,
    chunks: (key) => input.chunks(extentOf(key).start, extentOf(key).length),
  };
}

/** Nothing says how long a pickle is, so this reads more of the file until one parses. */
async function pickleAt(input: InputFile, position: number): Promise<Pickle> {
  const most = Math.min(input.size - position, MAX_PICKLE_BYTES);
  for (let length = FIRST_READ_BYTES; ; length *= 8) {
    try {
      return await readPickle(await input.read(position, Math.min(length, most)));
    } catch (error) {
      if (!(error instanceof FileFormatError)) throw error;
      if (length >= most)
        throw new FileFormatError(`${error.message} It has the format of PyTorch before 1.6.`);
    }
  }
}
