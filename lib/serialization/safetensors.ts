// Reads and writes safetensors files, the format of most published weights.
import { bindArguments, type Arguments } from '../common/arguments';
import { describe, isPlainObject } from '../common/values';
import { scope, Tensor, type Device } from '../tensor';
import { lastingBytesOf } from '../tensor/paging';
import { writeAtomically } from './atomic-write';
import { checkPath, withInputFile, type FileOrBytes, type PathLike } from './input-file';
import { dtypeCode, encodeHeader, isMetadata, METADATA, readHeader } from './safetensors-header';
import { steadier } from './live-tensors';
import { allocate, chunksOf, fill, tensorOver, unwritable } from './storage';

/** The options of `torch.loadSafetensors`. */
export interface LoadSafetensorsOptions {
  /** Where the tensors go; `'cpu'` by default. */
  device?: Device;
}

/** The options of `torch.saveSafetensors`. */
export interface SaveSafetensorsOptions {
  /** Notes to keep in the header, such as `{ format: 'pt' }`. */
  metadata?: Readonly<Record<string, string>> | null;
}

/** Reads all the tensors of a safetensors file, by name. */
export async function loadSafetensors(
  file: FileOrBytes,
  ...args: Arguments<LoadSafetensorsOptions, ['device']>
): Promise<Record<string, Tensor>> {
  const call = 'torch.loadSafetensors';
  const { device } = bindArguments<LoadSafetensorsOptions>(call, args, { device: 'cpu' });
  return withInputFile(call, file, async (input) => {
    const { entries, start } = await readHeader(input);
    const tensors: [string, Tensor][] = [];
    let position = start;
    try {
      for (const { name, dtype, shape, length } of entries) {
        const bytes = allocate(length, device, "{ device: 'cpu' }");
        try {
          tensors.push([name, tensorOver(bytes, { dtype, shape, stride: rowMajor(shape), offset: 0 })]);
          await fill(bytes, input.chunks(position, length));
        } finally {
          bytes.dispose();
        }
        position += length;
      }
    } catch (error) {
      for (const [, tensor] of tensors) tensor.dispose();
      throw error;
    }
    return Object.fromEntries(tensors);
  });
}

/** Reads only the notes in the header of a safetensors file. */
export function loadSafetensorsMetadata(file: FileOrBytes): Promise<Record<string, string>> {
  return withInputFile(
    'torch.loadSafetensorsMetadata',
    file,
    async (input) => (await readHeader(input)).metadata,
  );
}

/**
 * Writes named tensors as a safetensors file, atomically. The format has no strides and no sharing: each
 * tensor is written in full, tied weights under each of their names. Wait for the promise before changing
 * them in place.
 */
export async function saveSafetensors(
  tensors: Readonly<Record<string, Tensor>>,
  file: PathLike,
  ...args: Arguments<SaveSafetensorsOptions, []>
): Promise<void> {
  const call = 'torch.saveSafetensors';
  const path = checkPath(call, file);
  const { metadata } = bindArguments<SaveSafetensorsOptions>(call, args, { metadata: null });
  if (metadata !== null && !isMetadata(metadata)) {
    throw new TypeError(`${call}: metadata must be an object of strings, received ${describe(metadata)}.`);
  }
  // Wider elements come first, which keeps every tensor aligned.
  const named = checkTensors(call, tensors).sort(([, a], [, b]) => b.elementSize() - a.elementSize());
  const entries = named.map(([name, tensor]) => {
    return { name, dtype: tensor.dtype, shape: tensor.shape, length: tensor.numel() * tensor.elementSize() };
  });
  const header = encodeHeader(entries, metadata);
  const steady = steadier();
  const held = named.map(([, tensor]) => steady(tensor.detach()).keep());
  try {
    await writeAtomically(call, path, contents(header, held));
  } finally {
    for (const tensor of held) tensor.dispose();
  }
}

function checkTensors(call: string, tensors: unknown): [string, Tensor][] {
  if (!isPlainObject(tensors)) {
    throw new TypeError(
      `${call}: expected an object of tensors, such as a state dict, received ${describe(tensors)}.`,
    );
  }
  return Object.entries(tensors).map(([name, value]) => {
    const refusal = (what: string): TypeError => new TypeError(`${call}: ${describe(name)} is ${what}.`);
    if (name === METADATA) throw refusal('a name that the format reserves. Use the option metadata');
    if (!(value instanceof Tensor))
      throw refusal(`${describe(value)}, not a tensor. Use torch.save for other data`);
    const fault = unwritable(value);
    if (fault) throw refusal(fault);
    if (!dtypeCode(value.dtype)) throw refusal(`${value.dtype}, which the format lacks. Use torch.save`);
    return [name, value];
  });
}

function* contents(header: Buffer, tensors: readonly Tensor[]): Generator<Uint8Array> {
  yield header;
  for (const tensor of tensors) {
    const bytes = scope(() => {
      const dense = tensor.resolveConj().resolveNeg().contiguous();
      const size = dense.elementSize();
      const length = dense.numel() * size;
      return lastingBytesOf(dense).narrow(0, length && dense.storageOffset() * size, length);
    });
    try {
      yield* chunksOf(bytes);
    } finally {
      bytes.dispose();
    }
  }
}

function rowMajor(shape: readonly number[]): number[] {
  return shape.map((_, dim) =>
    shape.slice(dim + 1).reduce((product, size) => product * Math.max(size, 1), 1),
  );
}
