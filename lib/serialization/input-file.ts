// Opens a file for one of the readers, and words whatever goes wrong with it.
import { open, stat, type FileHandle } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { messageOf } from '../common/errors';
import { describe } from '../common/values';
import { CHUNK_BYTES } from './limits';

const READ_AHEAD_BYTES = 2 ** 16;

/** A path, or a `file:` URL. */
export type PathLike = string | URL;

/** A file is damaged, of another format, past a limit, or holds what only Python can load. */
export class FileFormatError extends Error {
  override name = 'FileFormatError';
}

/** The error for a file whose contents contradict themselves. */
export function corrupt(detail: string): FileFormatError {
  return new FileFormatError(`it is truncated or corrupt (${detail}). Download or save it again.`);
}

/** Checks that `file` is a path or a URL, and gives the path. */
export function checkPath(call: string, file: unknown): string {
  if (typeof file === 'string' && file !== '') return file;
  if (Object.prototype.toString.call(file) === '[object URL]') return fileURLToPath(String(file));
  throw new TypeError(`${call}: expected the path of a file, received ${describe(file)}.`);
}

/** An open file that is read by position. */
export class InputFile {
  /** What was last read ahead, from which an archive's many small headers and tensors are served. */
  private ahead: { position: number; bytes: Buffer } = { position: 0, bytes: Buffer.alloc(0) };

  constructor(
    private readonly handle: FileHandle,
    readonly size: number,
  ) {}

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
    if (buffer.length >= READ_AHEAD_BYTES / 4) return this.fillFromDisk(buffer, position);
    let { ahead } = this;
    if (position < ahead.position || position + buffer.length > ahead.position + ahead.bytes.length) {
      const bytes = Buffer.allocUnsafe(Math.min(READ_AHEAD_BYTES, this.size - position));
      this.ahead = ahead = { position, bytes: await this.fillFromDisk(bytes, position) };
    }
    ahead.bytes.copy(buffer, 0, position - ahead.position);
    return buffer;
  }

  private async fillFromDisk(buffer: Buffer, position: number): Promise<Buffer> {
    for (let done = 0; done < buffer.length;) {
      const { bytesRead } = await this.handle.read(buffer, done, buffer.length - done, position + done);
      if (bytesRead === 0) throw corrupt(`it ends at byte ${position + done}`);
      done += bytesRead;
    }
    return buffer;
  }
}

/** Runs `read` on the open `file`, closes it, and opens any error with `call` and the path. */
export async function withInputFile<T>(
  call: string,
  file: PathLike,
  read: (input: InputFile) => Promise<T>,
): Promise<T> {
  const path = checkPath(call, file);
  let handle: FileHandle | undefined;
  try {
    // Asked before opening, which would wait for ever on a named pipe.
    if (!(await stat(path)).isFile()) throw new Error('it is a folder or a device. Give the path of a file.');
    handle = await open(path, 'r');
    return await read(new InputFile(handle, (await handle.stat()).size));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const reason = code === 'ENOENT' ? 'there is no such file.' : messageOf(error);
    const Failure = error instanceof FileFormatError ? FileFormatError : Error;
    const failure = new Failure(`${call}: cannot read '${path}': ${reason}`, { cause: error });
    throw code ? Object.assign(failure, { code }) : failure;
  } finally {
    await handle?.close();
  }
}
