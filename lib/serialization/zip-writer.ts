// Writes the one kind of zip archive that PyTorch wants: nothing compressed, and each record's data on a
// 64-byte boundary so that Python can map it into memory, which zip libraries do not offer. Every size is
// written in ZIP64 form, so files above 4 GB take the same path as small ones.
import { crc32 } from 'node:zlib';
import { CHUNK_BYTES } from './limits';

/** One file of the archive. */
export interface ZipRecord {
  name: string;
  chunks: Iterable<Uint8Array>;
}

interface Written {
  name: Buffer;
  offset: number;
  size: number;
  checksum: number;
}

const ALIGNMENT = 64;
const ZIP64_VERSION = 45;
const ZIP64_FIELD = 0x0001;
const PADDING_FIELD = 0x4246;
/** In a 32-bit field: the value is in the ZIP64 field. */
const SEE_ZIP64 = 0xffffffff;
/** Names are UTF-8, and a record's sizes and checksum follow its data. */
const FLAGS = 0x0808;
/** 1 January 1980. A fixed date makes equal contents give equal files. */
const DATE = 0x0021;

/** The bytes of an archive of `records`, in order. */
export function* zipArchive(records: Iterable<ZipRecord>): Generator<Uint8Array> {
  // Headers and small tensors are joined, or each would cost a trip to the thread pool.
  let waiting: Uint8Array[] = [];
  let length = 0;
  for (const piece of pieces(records)) {
    if (length + piece.length > CHUNK_BYTES) {
      yield waiting.length === 1 ? waiting[0] : Buffer.concat(waiting);
      [waiting, length] = [[], 0];
    }
    waiting.push(piece);
    length += piece.length;
  }
  yield Buffer.concat(waiting);
}

function* pieces(records: Iterable<ZipRecord>): Generator<Uint8Array> {
  const written: Written[] = [];
  let offset = 0;
  for (const { name, chunks } of records) {
    const record = { name: Buffer.from(name), offset, size: 0, checksum: 0 };
    const header = localHeader(record);
    yield header;
    for (const chunk of chunks) {
      record.checksum = crc32(chunk, record.checksum);
      record.size += chunk.length;
      yield chunk;
    }
    const descriptor = Buffer.concat([u32(0x08074b50, record.checksum), u64(record.size, record.size)]);
    yield descriptor;
    written.push(record);
    offset += header.length + record.size + descriptor.length;
  }
  const directory = Buffer.concat(written.map(directoryEntry));
  yield directory;
  yield ending(written.length, offset, directory.length);
}

function localHeader({ name, offset }: Written): Buffer {
  const sizes = Buffer.concat([u16(ZIP64_FIELD, 16), u64(0, 0)]);
  const unpadded = offset + 30 + name.length + sizes.length + 4;
  const padding = (ALIGNMENT - (unpadded % ALIGNMENT)) % ALIGNMENT;
  const extra = Buffer.concat([sizes, u16(PADDING_FIELD, padding), Buffer.alloc(padding)]);
  return Buffer.concat([u32(0x04034b50), description(name, 0, extra), name, extra]);
}

function directoryEntry({ name, offset, size, checksum }: Written): Buffer {
  const extra = Buffer.concat([u16(ZIP64_FIELD, 24), u64(size, size, offset)]);
  const commentDiskAndAttributes = Buffer.alloc(10);
  return Buffer.concat([
    u32(0x02014b50),
    u16(ZIP64_VERSION),
    description(name, checksum, extra),
    commentDiskAndAttributes,
    u32(SEE_ZIP64),
    name,
    extra,
  ]);
}

/** The fields that a record's header and its entry in the directory share. */
function description(name: Buffer, checksum: number, extra: Buffer): Buffer {
  const [method, time] = [0, 0];
  return Buffer.concat([
    u16(ZIP64_VERSION, FLAGS, method, time, DATE),
    u32(checksum, SEE_ZIP64, SEE_ZIP64),
    u16(name.length, extra.length),
  ]);
}

function ending(count: number, offset: number, size: number): Buffer {
  const zip64 = [
    u32(0x06064b50),
    u64(44),
    u16(ZIP64_VERSION, ZIP64_VERSION),
    u32(0, 0),
    u64(count, count, size, offset),
  ];
  const locator = [u32(0x07064b50, 0), u64(offset + size), u32(1)];
  const classic = [u32(0x06054b50), u16(0, 0, 0xffff, 0xffff), u32(SEE_ZIP64, SEE_ZIP64), u16(0)];
  return Buffer.concat([...zip64, ...locator, ...classic]);
}

// Little-endian integers, as on every machine that libtorch is built for here.
const u16 = (...values: number[]): Uint8Array => new Uint8Array(Uint16Array.from(values).buffer);
const u32 = (...values: number[]): Uint8Array => new Uint8Array(Uint32Array.from(values).buffer);
const u64 = (...values: number[]): Uint8Array => new Uint8Array(BigUint64Array.from(values, BigInt).buffer);
