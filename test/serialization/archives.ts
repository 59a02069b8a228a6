// Builds archives by hand, to hold what no honest writer would put in one.
import { writeFileSync } from 'node:fs';
import { zipArchive } from '#lib/serialization/zip-writer';

/** Bytes spelled as Python prints them. */
export const raw = (text: string): Buffer => Buffer.from(text, 'latin1');

/** The instruction that pushes the string `text`. */
export const str = (text: string): string => `U${String.fromCharCode(text.length)}${text}`;

/** The instructions for a float32 tensor over the storage '0', from those for its four numbers. */
export function tensorPickle({
  count = 'K\x04',
  offset = 'K\x00',
  size = 'K\x04',
  stride = 'K\x01',
}): string {
  const storage = `(${str('storage')}ctorch\nFloatStorage\n${str('0')}${str('cpu')}${count}tQ`;
  return `ctorch._utils\n_rebuild_tensor_v2\n(${storage}${offset}(${size}t(${stride}t\x89}tR`;
}

/** Writes an archive of `records`, and gives its path. */
export function writeArchive(file: string, records: Record<string, Uint8Array>): string {
  const entries = Object.entries(records).map(([name, bytes]) => ({
    name: `archive/${name}`,
    chunks: [bytes],
  }));
  writeFileSync(file, Buffer.concat([...zipArchive(entries)]));
  return file;
}

/** Writes an archive whose pickle has the instructions `body`, with a storage '0' of 16 bytes. */
export function writePickled(file: string, body: string): string {
  return writeArchive(file, { 'data.pkl': raw(`\x80\x02${body}.`), 'data/0': Buffer.alloc(16) });
}
