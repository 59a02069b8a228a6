// Opens a file for one of the readers, and words whatever goes wrong with it.
import { open, stat } from 'node:fs/promises';
import { unescape } from 'node:querystring';
import { setImmediate } from 'node:timers/promises';
import { types } from 'node:util';
import { codeOf, messageOf, MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import { fromFileUrl, isUrl, storeOf, type ByteSource } from '../storage';
import { CHUNK_BYTES } from './limits';

const READ_AHEAD_BYTES = 2 ** 16;
/** How often an object is read again because a writer has replaced it meanwhile. */
const MAX_REREADS = 3;

/** A path, or a `file:` or `s3:` URL. */
export type PathLike = string | URL;

/** A file, or all of its bytes. */
export type FileOrBytes = PathLike | Uint8Array | ArrayBuffer;

/** A file is damaged, of another format, past a limit, or holds what only Python can load. */
export class FileFormatError extends Error {
  override name = 'FileFormatError';
}

/** The error for a file whose contents contradict themselves. */
export function corrupt(detail: string): FileFormatError {
  return new FileFormatError(`it is truncated or corrupt (${detail}). Download or save it again.`);
}

/** Checks that `file` is a path or a URL, and gives it as a location for `lib/storage`. */
export function checkPath(call: string, file: unknown): string {
  if (typeof file === 'string' && file !== '') return fromFileUrl(file);
  if (Object.prototype.toString.call(file) === '[object URL]') {
    const { href } = file as URL;
    return isUrl(href) ? unescape(href) : fromFileUrl(href);
  }
  throw new TypeError(`${call}: expected the path of a file, received ${describe(file)}.`);
}

/** An open file that is read by position. */
export class InputFile {
  /** What was last read ahead, from which an archive's many small headers and tensors are served. */
  private ahead: { position: number; bytes: Buffer } = { position: 0, bytes: Buffer.alloc(0) };

  /** The source's own error, which a parser may have caught and taken for a sign of a corrupt file. */
  failure: unknown;

  constructor(private readonly source: ByteSource) {}

  get size(): number {
    return this.source.size;
  }

  /** Exactly `length` bytes from `position`. */
  read(position: number, length: number): Promise<Buffer> {
    return this.fill(Buffer.allocUnsafe(length), position);
  }

  /** The same bytes in pieces. Each piece is overwritten by the next. */
  async *chunks(position: number, length: number): AsyncGenerator<Buffer> {
    const buffer = Buffer.allocUnsafe(Math.min(length, CHUNK_BYTES));
    for (let done = 0; done < length; done += buffer.length) {
      yield await this.fill(buffer.subarray(0, Math.min(buffer.length, length - done)), position + done);
    }
  }

  /** Fills `buffer` from `position`. */
  async fill(buffer: Buffer, position: number): Promise<Buffer> {
    if (position + buffer.length > this.size) throw corrupt('it points past its own end');
    if (buffer.length >= READ_AHEAD_BYTES / 4) return this.fillFromSource(buffer, position);
    let { ahead } = this;
    if (position < ahead.position || position + buffer.length > ahead.position + ahead.bytes.length) {
      const bytes = Buffer.allocUnsafe(Math.min(READ_AHEAD_BYTES, this.size - position));
      this.ahead = ahead = { position, bytes: await this.fillFromSource(bytes, position) };
    }
    ahead.bytes.copy(buffer, 0, position - ahead.position);
    return buffer;
  }

  private async fillFromSource(buffer: Buffer, position: number): Promise<Buffer> {
    for (let done = 0; done < buffer.length;) {
      const bytesRead = await this.source
        .read(buffer.subarray(done), position + done)
        .catch((error: unknown) => {
          throw (this.failure ??= error);
        });
      if (bytesRead === 0) throw corrupt(`it ends at byte ${position + done}`);
      done += bytesRead;
    }
    return buffer;
  }
}

const isBytes = (file: unknown): file is Uint8Array | ArrayBuffer =>
  types.isUint8Array(file) || types.isArrayBuffer(file);

/** What messages call `file`. */
export function nameOf(call: string, file: FileOrBytes): string {
  return isBytes(file) ? `a file of ${file.byteLength} bytes` : `'${checkPath(call, file)}'`;
}

/** Runs `read` on the open `file`, closes it, and opens any error with `call` and the path. */
export async function withInputFile<T>(
  call: string,
  file: FileOrBytes,
  read: (input: InputFile) => Promise<T>,
): Promise<T> {
  const name = nameOf(call, file);
  for (let rereads = 0; ; rereads++) {
    let source: ByteSource | undefined;
    let input: InputFile | undefined;
    try {
      source = isBytes(file) ? inMemory(file) : await openLocation(checkPath(call, file));
      return await read((input = new InputFile(source)));
    } catch (thrown) {
      const cause = input?.failure ?? thrown;
      const code = codeOf(cause);
      if (code === 'ESTALE' && rereads < MAX_REREADS) continue;
      const reason = code === 'ENOENT' ? 'there is no such file.' : messageOf(cause);
      const Failure = [FileFormatError, MisconfigurationError].find((kind) => cause instanceof kind) ?? Error;
      const failure = new Failure(`${call}: cannot read ${name}: ${reason}`, { cause });
      throw code ? Object.assign(failure, { code }) : failure;
    } finally {
      await source?.close();
    }
  }
}

async function openLocation(file: string): Promise<ByteSource> {
  if (isUrl(file)) return storeOf(file).open(file);
  // Asked before opening, which would wait for ever on a named pipe.
  if (!(await stat(file)).isFile()) throw new Error('it is a folder or a device. Give the path of a file.');
  const handle = await open(file, 'r');
  return {
    size: (await handle.stat()).size,
    read: async (buffer, position) => (await handle.read(buffer, 0, buffer.length, position)).bytesRead,
    close: () => handle.close(),
  };
}

function inMemory(data: Uint8Array | ArrayBuffer): ByteSource {
  const bytes = ArrayBuffer.isView(data)
    ? Buffer.from(data.buffer, data.byteOffset, data.length)
    : Buffer.from(data);
  return {
    size: bytes.length,
    read: async (buffer, position) => {
      // The event loop runs between pieces, as it does for a file.
      await setImmediate();
      return bytes.copy(buffer, 0, position);
    },
    close: () => Promise.resolve(),
  };
}
