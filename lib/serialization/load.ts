// `torch.load`: builds the value of an archive's pickle over empty storages, then fills them from the file.
import { bindArguments, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import type { Device, Tensor } from '../tensor';
import { fromPython } from './from-python';
import { corrupt, FileFormatError, withInputFile, type PathLike } from './input-file';
import { MAX_PICKLE_BYTES } from './limits';
import { readPickle } from './pickle/reader';
import { allocate, checkMapLocation, fill, type MapLocation } from './storage';
import { ZipReader } from './zip-reader';

/** The options of `torch.load`. */
export interface LoadOptions {
  /** Where the tensors go. By default each returns to the device that it was saved from. */
  mapLocation?: MapLocation | null;
  /** Accepted for code that comes from Python. Nothing in a file is run, whatever its value. */
  weightsOnly?: boolean;
}

/**
 * Reads a file that `torch.save` wrote, here or in Python. It never runs code from the file: a pickled
 * class is a {@link FileFormatError} that names it. `T` is the caller's word for what the file holds.
 *
 * @example
 * model.loadStateDict(await torch.load('weights.pt', { mapLocation: 'cpu' }));
 */
export async function load<T = Record<string, Tensor>>(
  file: PathLike,
  ...args: Arguments<LoadOptions, ['mapLocation']>
): Promise<T> {
  const { mapLocation } = bindArguments<LoadOptions>('torch.load', args, {
    mapLocation: null,
    weightsOnly: true,
  });
  const place = checkMapLocation('torch.load', mapLocation);
  return withInputFile('torch.load', file, async (input) => {
    const zip = await ZipReader.open(input);
    await checkContents(zip);
    return (await unpickle(zip, place)) as T;
  });
}

async function checkContents(zip: ZipReader): Promise<void> {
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
}

async function unpickle(zip: ZipReader, place: (saved: Device) => Device): Promise<unknown> {
  const pickle = await zip.read('data.pkl', MAX_PICKLE_BYTES);
  const pickled = await readPickle(pickle);
  const storages = new Map<string, Tensor>();
  const tensors: Tensor[] = [];
  try {
    const value = fromPython(pickled, {
      pickleSize: pickle.length,
      storage(key, length, device) {
        const name = `data/${key}`;
        // The directory's sizes are bounded by the file's, so nothing is allocated on the pickle's word alone.
        if (zip.size(name) !== length) {
          throw corrupt(
            `record ${describe(name)} has ${zip.size(name)} bytes, where its pickle declares ${length}`,
          );
        }
        if (!storages.has(name)) storages.set(name, allocate(length, place(device)));
        return storages.get(name)!;
      },
      made(tensor) {
        tensors.push(tensor);
        return tensor;
      },
    });
    for (const [name, bytes] of storages) await fill(bytes, zip.chunks(name));
    return value;
  } catch (error) {
    for (const tensor of tensors) tensor.dispose();
    throw error;
  } finally {
    for (const bytes of storages.values()) bytes.dispose();
  }
}
