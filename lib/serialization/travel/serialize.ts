// `serialize` and `deserialize`, which stand in for Python's pickle between threads and processes.
// The bytes are a signature, the length of the manifest, the manifest in V8's format, and each storage.
import { constants } from 'node:buffer';
import { setImmediate } from 'node:timers/promises';
import { types } from 'node:util';
import v8 from 'node:v8';
import { bindArguments, checkOptions } from '../../common/arguments';
import { describe } from '../../common/values';
import { backendOf, empty, type Device, type Tensor } from '../../tensor';
import { CHUNK_BYTES } from '../limits';
import { steadier } from '../live-tensors';
import { allocate, checkMapLocation, chunksOf, fill, StorageSet, type MapLocation } from '../storage';
import { Decoder } from './decoder';
import { Encoder } from './encoder';
import type { Manifest } from './nodes';
import { resolveDefinition, type Callable } from './sources';

const SIGNATURE = 'fulmen\0\x01';
const LENGTH_BYTES = 6;
const MANIFEST_START = SIGNATURE.length + LENGTH_BYTES;

/** How a refusal of `serialize` is worded, for callers that send things on a user's behalf. */
export interface SerializeOptions {
  /** The call that opens the message; `'serialize'` by default. */
  call?: string;
  /** What the message calls the value; `'value'` by default. */
  name?: string;
}

/** The options of `deserialize`. */
export interface DeserializeOptions {
  /** Where the tensors go. By default each returns to the device that it was on. */
  mapLocation?: MapLocation | null;
}

/**
 * Turns `value` into bytes from which {@link deserialize} builds a copy, in this or another thread or process.
 * Cycles, shared objects and shared storage survive. Fulmen's own objects travel as they are; a class of
 * yours must be exported and have its own `static source`. What cannot travel is refused by its path.
 *
 * @example
 * const { model, optimizer } = await deserialize<typeof pair>(await serialize(pair));
 */
export async function serialize(value: unknown, options: SerializeOptions = {}): Promise<Uint8Array> {
  checkOptions('serialize', options, ['call', 'name']);
  const { call = 'serialize', name = 'value' } = options;
  // A hook need not await `predictor.update(module)`.
  const storages = new StorageSet(steadier(true));
  try {
    const encoder = new Encoder(storages, call, name);
    const root = encoder.encode(value);
    const table = storages.all.map((bytes) => ({ length: bytes.numel(), device: bytes.device }));
    const manifest = v8.serialize({
      root,
      definitions: encoder.definitions,
      storages: table,
    } satisfies Manifest);
    let position = MANIFEST_START + manifest.length;
    const total = table.reduce((sum, { length }) => sum + length, position);
    if (total > constants.MAX_LENGTH) {
      throw new RangeError(
        `${call}: ${name} takes ${total} bytes, and this Node's limit is ${constants.MAX_LENGTH}. Load large tensors in configureModel() or setup(), or use Node 22 or later.`,
      );
    }
    // Not from Node's pool, so that the memory can be transferred to a worker.
    const bytes = Buffer.allocUnsafeSlow(total);
    bytes.write(SIGNATURE, 'latin1');
    bytes.writeUIntLE(manifest.length, SIGNATURE.length, LENGTH_BYTES);
    bytes.set(manifest, MANIFEST_START);
    for (const storage of storages.all) {
      for (const chunk of chunksOf(storage)) {
        bytes.set(chunk, position);
        await breathe(position, (position += chunk.length));
      }
    }
    return bytes;
  } finally {
    storages.dispose();
  }
}

/**
 * Builds what {@link serialize} was given. It imports the files that the bytes name, so unlike `torch.load`
 * it is only for bytes that you trust. `T` is the caller's word for what they hold.
 */
export async function deserialize<T = unknown>(
  bytes: Uint8Array,
  options: DeserializeOptions = {},
): Promise<T> {
  const { mapLocation } = bindArguments<DeserializeOptions>('deserialize', [options], { mapLocation: null });
  const place = checkMapLocation('deserialize', mapLocation);
  return build<T>(bytes, (length, device) => allocate(length, place(device)));
}

/** {@link deserialize}, with the CPU's tensors in pinned memory. */
export function deserializePinned<T = unknown>(bytes: Uint8Array): Promise<T> {
  return build(bytes, (length, device) =>
    empty([length], { dtype: 'uint8', device, pinMemory: backendOf(device).isHost }),
  );
}

async function build<T>(
  bytes: Uint8Array,
  storageOf: (length: number, device: Device) => Tensor,
): Promise<T> {
  const { manifest, start } = readManifest(bytes);
  const definitions: Callable[] = [];
  for (const definition of manifest.definitions) definitions.push(await resolveDefinition(definition));
  // A caller's open scope would otherwise own the tensors of a graph that needs no import.
  await Promise.resolve();
  const storages: Tensor[] = [];
  try {
    let position = start;
    for (const { length, device } of manifest.storages) {
      storages.push(storageOf(length, device));
      await fill(storages.at(-1)!, slices(bytes, position, (position += length)));
    }
    const decoder = new Decoder(definitions, storages);
    const value = decoder.decode(manifest.root);
    await Promise.all(decoder.pending);
    return value as T;
  } finally {
    for (const storage of storages) storage.dispose();
  }
}

function readManifest(bytes: unknown): { manifest: Manifest; start: number } {
  const buffer = types.isUint8Array(bytes) && Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  if (!buffer || buffer.toString('latin1', 0, SIGNATURE.length) !== SIGNATURE) {
    throw new TypeError(`deserialize: expected the bytes that serialize gave, received ${describe(bytes)}.`);
  }
  let cause: unknown;
  try {
    const start = MANIFEST_START + buffer.readUIntLE(SIGNATURE.length, LENGTH_BYTES);
    const manifest = v8.deserialize(buffer.subarray(MANIFEST_START, start)) as Manifest;
    if (manifest.storages.reduce((sum, { length }) => sum + length, start) === buffer.length)
      return { manifest, start };
  } catch (error) {
    cause = error;
  }
  throw new Error('deserialize: the bytes are truncated or corrupt. Pass all that serialize gave.', {
    cause,
  });
}

async function* slices(bytes: Uint8Array, start: number, end: number): AsyncGenerator<Uint8Array> {
  for (let position = start; position < end; position += CHUNK_BYTES) {
    const next = Math.min(end, position + CHUNK_BYTES);
    yield bytes.subarray(position, next);
    await breathe(position, next);
  }
}

/** Lets the event loop run once for every chunk's worth of bytes that a copy passes. */
async function breathe(from: number, to: number): Promise<void> {
  if (Math.floor(from / CHUNK_BYTES) !== Math.floor(to / CHUNK_BYTES)) await setImmediate();
}
