// Replaces a file all at once. A reader, a crash or a power cut sees the old contents or the new, never a part.
import { randomBytes } from 'node:crypto';
import { mkdir, open, readdir, realpath, rename, rm, stat, type FileHandle } from 'node:fs/promises';
import { hostname } from 'node:os';
import path from 'node:path';
import { messageOf } from '../common/errors';

/** A file's bytes, whole or in pieces. Each piece is written before the next is asked for. */
export type Contents = string | Uint8Array | Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

const ADVICE: Record<string, string> = {
  ENOSPC: 'the disk is full',
  EDQUOT: 'the disk quota is used up',
  EACCES: 'permission is denied',
  EROFS: 'the file system is read-only',
};

/** Temporary files carry their writer's host and process, so that a later writer can tell a dead one's. */
const temporaryPrefix = `.fulmen-${hostname().replace(/\W/g, '_')}-`;

/**
 * Writes `contents` beside `file`, flushes it to the disk and renames it into place, making the folder if
 * need be. On any failure an older `file` is untouched. `call` opens the error's message.
 */
export async function writeAtomically(call: string, file: string, contents: Contents): Promise<void> {
  // Through a symbolic link, it is the link's target that is replaced.
  const target = await realpath(file).catch(() => path.resolve(file));
  const older = await stat(target).catch(() => undefined);
  if (older && !older.isFile()) {
    throw new Error(`${call}: '${file}' is a folder or a device. Give the path of a file.`);
  }
  const folder = path.dirname(target);
  const temporary = path.join(
    folder,
    `${temporaryPrefix}${process.pid}-${randomBytes(6).toString('hex')}.tmp`,
  );
  try {
    await mkdir(folder, { recursive: true });
    await removeAbandoned(folder);
    await writeDurably(await open(temporary, 'wx', older?.mode), contents);
    await rename(temporary, target);
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => undefined);
    const { code, syscall } = error as NodeJS.ErrnoException;
    if (!code || !syscall) throw error;
    const kept = older ? ' The older file is unchanged.' : '';
    const message = `${call}: cannot write '${file}': ${ADVICE[code] ?? messageOf(error)}.${kept}`;
    throw Object.assign(new Error(message, { cause: error }), { code });
  }
  // The rename is durable once its folder is flushed, which some file systems do not offer.
  await open(folder, 'r')
    .then((handle) => writeDurably(handle, []))
    .catch(() => undefined);
}

async function writeDurably(handle: FileHandle, contents: Contents): Promise<void> {
  try {
    const pieces = typeof contents === 'string' || ArrayBuffer.isView(contents) ? [contents] : contents;
    for await (const piece of pieces) await handle.writeFile(piece);
    await handle.sync();
  } finally {
    await handle.close();
  }
}

/** Removes what killed writers of this machine left in `folder`: each can be as large as a checkpoint. */
async function removeAbandoned(folder: string): Promise<void> {
  for (const name of await readdir(folder).catch(() => [])) {
    if (!name.startsWith(temporaryPrefix) || !name.endsWith('.tmp')) continue;
    if (hasEnded(parseInt(name.slice(temporaryPrefix.length)))) {
      await rm(path.join(folder, name)).catch(() => undefined);
    }
  }
}

function hasEnded(pid: number): boolean {
  try {
    process.kill(pid, 0);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH';
  }
}
