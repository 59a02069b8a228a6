// Reads the records of one of PyTorch's zip archives (`.pt`, `.ckpt`, `.pt2`). yauzl parses the directory;
// the data is read here, in large pieces, and checked against its declared size and checksum.
import { createRequire } from 'node:module';
import { Readable, pipeline } from 'node:stream';
import { crc32, createInflateRaw } from 'node:zlib';
import type * as Yauzl from 'yauzl';
import { messageOf } from '../common/errors';
import { describe } from '../common/values';
import { expectFormat } from './file-kind';
import { corrupt, FileFormatError, type InputFile } from './input-file';
import { MAX_RECORDS, maxUnpackedBytes } from './limits';

/** An open archive. PyTorch puts all records in one folder of any name, which names here leave out. */
export class ZipReader {
  private constructor(
    private readonly input: InputFile,
    private readonly zip: Yauzl.ZipFile,
    private readonly entries: ReadonlyMap<string, Yauzl.Entry>,
  ) {}

  /** Reads the directory of `input`, which stays the caller's to close. */
  static async open(input: InputFile): Promise<ZipReader> {
    await expectFormat(input, 'zip');
    const zip = await openDirectory(input).catch(() => {
      throw corrupt('the directory at the end of the archive is missing');
    });
    if (zip.entryCount > MAX_RECORDS) {
      throw new FileFormatError(`it declares ${zip.entryCount} records; the limit is ${MAX_RECORDS}.`);
    }
    const entries = new Map<string, Yauzl.Entry>();
    let unpacked = 0;
    try {
      for await (const entry of zip.eachEntry()) {
        entries.set(entry.fileName.slice(entry.fileName.indexOf('/') + 1), entry);
        unpacked += entry.uncompressedSize;
      }
    } catch (error) {
      throw corrupt(messageOf(error));
    }
    const limit = maxUnpackedBytes(input.size);
    if (unpacked > limit) {
      throw new FileFormatError(
        `it declares ${unpacked} bytes of data; the limit for a file of its size is ${limit}. If you trust it, pack it again without compression.`,
      );
    }
    return new ZipReader(input, zip, entries);
  }

  /** The names of all records. */
  get names(): string[] {
    return [...this.entries.keys()];
  }

  /** Whether there is a record `name`. */
  has(name: string): boolean {
    return this.entries.has(name);
  }

  /** The length in bytes of the record `name`. */
  size(name: string): number {
    return this.entry(name).uncompressedSize;
  }

  /** The whole of the record `name`, which may be at most `limit` bytes long. */
  async read(name: string, limit: number): Promise<Buffer> {
    const size = this.size(name);
    if (size > limit)
      throw new FileFormatError(`its record '${name}' has ${size} bytes; the limit is ${limit}.`);
    const whole = Buffer.allocUnsafe(size);
    let done = 0;
    for await (const chunk of this.chunks(name)) done += chunk.copy(whole, done);
    return whole;
  }

  /** The record `name` in pieces, each valid until the next. A wrong checksum throws after the last. */
  async *chunks(name: string): AsyncGenerator<Buffer> {
    const entry = this.entry(name);
    if (!entry.canDecodeFileData()) {
      throw new FileFormatError(
        `its record ${describe(name)} is encrypted, or compressed in an unknown way.`,
      );
    }
    let length = 0;
    let checksum = 0;
    try {
      const { fileDataStart } = await this.zip.readLocalFileHeaderPromise(entry, { minimal: true });
      const stored = this.input.chunks(fileDataStart, entry.compressedSize);
      for await (const chunk of entry.isCompressed() ? inflate(stored) : stored) {
        length += chunk.length;
        if (length > entry.uncompressedSize) break;
        checksum = crc32(chunk, checksum);
        yield chunk;
      }
    } catch (error) {
      const fromDisk = error instanceof FileFormatError || (error as NodeJS.ErrnoException).syscall;
      throw fromDisk ? error : corrupt(`record ${describe(name)}: ${messageOf(error)}`);
    }
    if (length !== entry.uncompressedSize) throw corrupt(`record ${describe(name)} has the wrong length`);
    // PyTorch writes 0 when it was told not to compute checksums.
    if (entry.crc32 !== 0 && checksum !== entry.crc32)
      throw corrupt(`record ${describe(name)} fails its checksum`);
  }

  private entry(name: string): Yauzl.Entry {
    const entry = this.entries.get(name);
    if (!entry) throw corrupt(`record ${describe(name)} is missing`);
    return entry;
  }
}

/** yauzl reads through `input`, because on a bare descriptor a corrupt offset makes it throw outside any promise. */
function openDirectory(input: InputFile): Promise<Yauzl.ZipFile> {
  const yauzl = createRequire(__filename)('yauzl') as typeof Yauzl;
  class Reader extends yauzl.RandomAccessReader {
    override read(
      buffer: Buffer,
      offset: number,
      length: number,
      position: number,
      done: (error: Error | null, bytesRead?: number) => void,
    ): void {
      input.fill(buffer.subarray(offset, offset + length), position).then(() => done(null, length), done);
    }
  }
  return yauzl.fromRandomAccessReaderPromise(new Reader(), input.size, { autoClose: false });
}

function inflate(chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
  // A stream reads ahead, so it needs pieces of its own. Errors reach the reader through the last stream.
  async function* copies(): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) yield Buffer.from(chunk);
  }
  return pipeline(Readable.from(copies()), createInflateRaw({ chunkSize: 2 ** 20 }), () => undefined);
}
