// Replaces a file all at once. A reader, a crash or a power cut sees the old contents or the new, never a part.
import { fsync } from 'node:fs';
import { open, realpath, rename, rm, stat, type FileHandle } from 'node:fs/promises';
import path from 'node:path';
import { promisify } from 'node:util';
import { codeOf } from '../common/errors';
import { fromFileUrl, isUrl, withStore, type Pieces } from '../storage';
import { causeOf, makeFolder } from './folders';
import { removeAbandoned, temporaryFile } from './temporary-files';

/** A file's bytes, whole or in pieces. Each piece is written before the next is asked for. */
export type Contents = string | Uint8Array | Pieces;

/**
 * Replaces `file`, a path or a URL, with `contents`, making the folder if need be. On any failure an older `file` is
 * untouched. `call` opens the error's message.
 */
export async function writeAtomically(call: string, file: string, contents: Contents): Promise<void> {
  const bytes = typeof contents === 'string' ? Buffer.from(contents) : contents;
  const pieces = ArrayBuffer.isView(bytes) ? [bytes] : bytes;
  if (isUrl(file)) await withStore(`${call}: cannot write`, file, (store) => store.write(file, pieces));
  else await writeToDisk(call, fromFileUrl(file), pieces);
}

/** Writes beside `file`, flushes that to the disk and renames it into place. */
async function writeToDisk(call: string, file: string, pieces: Pieces): Promise<void> {
  // Through a symbolic link, it is the link's target that is replaced.
  const target = await realpath(file).catch(() => path.resolve(file));
  const older = await stat(target).catch(() => undefined);
  if (older && !older.isFile()) {
    throw new Error(`${call}: '${file}' is a folder or a device. Give the path of a file.`);
  }
  const folder = path.dirname(target);
  const temporary = temporaryFile(folder);
  try {
    await stat(folder).catch(() => makeFolder(folder));
    await removeAbandoned(folder);
    await writeDurably(await open(temporary, 'wx', older?.mode), pieces);
    await rename(temporary, target);
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => undefined);
    if (!(error as NodeJS.ErrnoException).syscall) throw error;
    const kept = older ? ' The older file is unchanged.' : '';
    const message = `${call}: cannot write '${file}': ${causeOf(error)}.${kept}`;
    throw Object.assign(new Error(message, { cause: error }), { code: codeOf(error) });
  }
  // The rename is durable once its folder is flushed, which some file systems do not offer.
  await open(folder, 'r')
    .then((handle) => writeDurably(handle, []))
    .catch(() => undefined);
}

/** Writes `pieces` to `handle`, flushes it to the disk, and closes it. */
export async function writeDurably(handle: FileHandle, pieces: Pieces): Promise<void> {
  try {
    for await (const piece of pieces) await handle.writeFile(piece);
    await flush(handle);
  } finally {
    await handle.close();
  }
}

/** Flushes where that is offered: Node's permission model and some file systems refuse it. */
async function flush(handle: FileHandle): Promise<void> {
  try {
    // Yarn's Plug'n'Play replaces FileHandle with one that has no `sync`.
    await promisify(fsync)(handle.fd);
  } catch (error) {
    const { syscall, code = '' } = error as NodeJS.ErrnoException;
    if (syscall && !['EINVAL', 'ENOSYS', 'ENOTSUP'].includes(code)) throw error;
  }
}
