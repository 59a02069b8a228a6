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

/** A file of the format before 1.6, from its pickle and each storage's key, count of elements and bytes. */
export function legacyFile(pickle: Buffer, storages: [string, number, Buffer][]): Buffer {
  return Buffer.concat([
    raw('\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.\x80\x02M\xe9\x03.\x80\x02}.'),
    pickle,
    raw(`\x80\x02](${storages.map(([key]) => str(key)).join('')}e.`),
    ...storages.flatMap(([, count, bytes]) => [Buffer.from(BigUint64Array.of(BigInt(count)).buffer), bytes]),
  ]);
}

/** The instructions for a dict, from those for each value. */
export const dict = (entries: Record<string, string>): string =>
  `}(${Object.entries(entries)
    .map(([key, value]) => str(key) + value)
    .join('')}u`;

const numpyType = (code: string): string => `cnumpy\ndtype\n${str(code)}\x85R(K\x03${str('<')}tb`;
const omegaNode = (value: string): string =>
  `comegaconf.nodes\nAnyNode\n)\x81${dict({ _val: value, _parent: 'h\x01' })}b`;

/** The pickle of a dict with one of each kind of Python object. */
export const OBJECTS = raw(
  `\x80\x04${dict({
    activation: 'ctorch.nn\nReLU\n',
    config: `c__main__\nConfig\n)}\x92q\x00${dict({ width: 'K\x08', self: 'h\x00' })}b`,
    easy: `ceasydict\nEasyDict\n)\x81${str('a')}K\x01s`,
    range: 'cbuiltins\nrange\nK\x00K\x03\x86R',
    byClass: '}ccallbacks\nEarlyStopping\nK\x01s',
    byMember: '}c__main__\nMode\nK\x02\x85RK\x01s',
    deque: 'ccollections\ndeque\n)R(K\x01K\x02e',
    names: `cnumpy._core.multiarray\n_reconstruct\n)R(K\x01K\x02\x85${numpyType('U1')}\x89C\x08a\0\0\0b\0\0\0tb`,
    buffer: `cnumpy._core.numeric\n_frombuffer\n(C\x02\x01\x02${numpyType('u1')}K\x01K\x02\x86${str('K')}K\x01K\x00\x86tR`,
    omega: `comegaconf.dictconfig\nDictConfig\n)\x81q\x01${dict({
      _parent: 'N',
      _content: dict({ lr: omegaNode('K\x05'), same: omegaNode(str('${lr}')) }),
    })}b`,
  })}.`,
);
