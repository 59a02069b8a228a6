// `torch.load`: builds the value of a file's pickle over empty storages, then fills them from the file.
import { bindArguments, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import type { Device, Tensor } from '../tensor';
import { expectFormat } from './file-kind';
import { fromPython, type Converted } from './python/from-python';
import { corrupt, nameOf, withInputFile, type FileOrBytes } from './input-file';
import { allocate, checkMapLocation, fill, type MapLocation } from './storage';
import { openLegacy, openZip, type TorchFile } from './torch-file';

const MAX_NAMES_SHOWN = 12;

/** The options of `torch.load`. */
export interface LoadOptions {
  /** Where the tensors go. By default each returns to the device that it was saved from. */
  mapLocation?: MapLocation | null;
  /** Accepted for code that comes from Python. Nothing in a file is run, whatever its value. */
  weightsOnly?: boolean;
}

/**
 * Reads what `torch.save` wrote, here or in Python, from a path, a URL or bytes. It never runs code from the file: a Python
 * object becomes a plain `{ $python: 'its.Class', … }`, with a warning, and is a {@link FileFormatError} where
 * weights should be. `T` is the caller's word for what the file holds.
 *
 * @example
 * model.loadStateDict(await torch.load('weights.pt', { mapLocation: 'cpu' }));
 */
export async function load<T = Record<string, Tensor>>(
  file: FileOrBytes,
  ...args: Arguments<LoadOptions, ['mapLocation']>
): Promise<T> {
  const { mapLocation } = bindArguments<LoadOptions>('torch.load', args, {
    mapLocation: null,
    weightsOnly: true,
  });
  const place = checkMapLocation('torch.load', mapLocation);
  const { value, foreignNames } = await readTorchFile(file, place);
  if (foreignNames.length > 0) warnOfObjects(nameOf('torch.load', file), foreignNames);
  return value as T;
}

/** {@link load} without its warning, for a look at a file that is about to be loaded again. */
export function readTorchFile(file: FileOrBytes, place: (saved: Device) => Device): Promise<Converted> {
  return withInputFile('torch.load', file, async (input) => {
    const open = (await expectFormat(input, 'zip', 'legacy')) === 'zip' ? openZip : openLegacy;
    return unpickle(await open(input), place);
  });
}

function warnOfObjects(file: string, names: string[]): void {
  const listed = names.slice(0, MAX_NAMES_SHOWN).join(', ');
  const others = names.length > MAX_NAMES_SHOWN ? ` and ${names.length - MAX_NAMES_SHOWN} more` : '';
  warn(
    `torch.load: ${file} holds Python objects (${listed}${others}). Loading never runs code, so they are ` +
      "plain data here, with placeholders such as { $python: 'its.Class' }.",
  );
}

async function unpickle(file: TorchFile, place: (saved: Device) => Device): Promise<Converted> {
  const storages = new Map<string, Tensor>();
  const tensors: Tensor[] = [];
  try {
    const converted = fromPython(file.pickle.value, {
      pickleSize: file.pickle.length,
      storage(key, length, device) {
        // These sizes are bounded by the file's, so nothing is allocated on the pickle's word alone.
        if (file.size(key) !== length) {
          throw corrupt(
            `storage ${describe(key)} has ${file.size(key)} bytes, where its pickle declares ${length}`,
          );
        }
        if (!storages.has(key)) storages.set(key, allocate(length, place(device)));
        return storages.get(key)!;
      },
      made(tensor) {
        tensors.push(tensor);
        return tensor;
      },
    });
    for (const [key, bytes] of storages) await fill(bytes, file.chunks(key));
    return converted;
  } catch (error) {
    for (const tensor of tensors) tensor.dispose();
    throw error;
  } finally {
    for (const bytes of storages.values()) bytes.dispose();
  }
}
