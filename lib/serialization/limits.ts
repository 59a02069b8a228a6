// What a file may ask of its reader. Each limit is far above real use; docs/files.md lists them.
// The writers refuse what is past one, so that whatever is saved can be loaded.

export { MAX_DIMENSIONS } from '../tensor';

/** The pickle inside an archive, which holds all but the tensors' data. */
export const MAX_PICKLE_BYTES = 256 * 2 ** 20;

/** Instructions in one pickle. A number in a list takes one, a tensor about thirty. */
export const MAX_PICKLE_INSTRUCTIONS = 16_000_000;

/** One Python integer. */
export const MAX_INTEGER_BYTES = 255;

/** Records in one archive: one for each storage, and a few more. A pickle runs out of instructions first. */
export const MAX_RECORDS = 1_000_000;

/** The JSON header of a safetensors file, as in the reference library. */
export const MAX_HEADER_BYTES = 100_000_000;

/** What the records of an archive of `fileSize` bytes may add up to. PyTorch never compresses them. */
export function maxUnpackedBytes(fileSize: number): number {
  return 2 ** 20 + 20 * fileSize;
}

/** Data moves in pieces of this size, between which the event loop runs. */
export const CHUNK_BYTES = 4 * 2 ** 20;
