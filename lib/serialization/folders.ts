// Makes folders, checks that they can be written, and says why when they cannot.
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { codeOf, messageOf, MisconfigurationError } from '../common/errors';
import { warn } from '../common/warn';
import { removeAbandoned, temporaryFile } from './temporary-files';

const CAUSES: Record<string, string> = {
  ENOSPC: 'the disk is full',
  EDQUOT: 'the disk quota is used up',
  EACCES: 'permission is denied',
  EROFS: 'the file system is read-only',
  ENOTDIR: 'a part of the path is a file, not a folder',
};

/** Why a write failed, in words and with the system's code. */
export function causeOf(error: unknown): string {
  const code = codeOf(error);
  return code && code in CAUSES ? `${CAUSES[code]} (${code})` : messageOf(error);
}

/** Whether a write failed for lack of room, which may come back. */
export function isOutOfRoom(error: unknown): boolean {
  return codeOf(error) === 'ENOSPC' || codeOf(error) === 'EDQUOT';
}

/**
 * Makes `folder` and its missing parents, and says whether `folder` is new. Node's recursive `mkdir` would
 * report a read-only or full file system as ENOENT.
 */
export function makeFolder(folder: string, hasParent = false): boolean {
  try {
    mkdirSync(folder);
    return true;
  } catch (error) {
    if (codeOf(error) === 'EEXIST' || existsSync(folder)) return false;
    const parent = path.dirname(folder);
    if (codeOf(error) !== 'ENOENT' || parent === folder || hasParent) throw error;
    makeFolder(parent);
    return makeFolder(folder, true);
  }
}

function checkWritableSync(call: string, folder: string): void {
  try {
    probe(path.resolve(folder));
  } catch (error) {
    // Node's permission model may hide the parent of a folder that it lets a program make.
    if (codeOf(error) === 'ERR_ACCESS_DENIED') return;
    const message = `${call}: cannot write in '${folder}': ${causeOf(error)}.`;
    throw Object.assign(new MisconfigurationError(message, { cause: error }), { code: codeOf(error) });
  }
}

/** Writes and removes a small file in `folder`, or in the nearest of its parents that exists. */
function probe(folder: string): void {
  if (!existsSync(folder) && folder !== path.dirname(folder)) return probe(path.dirname(folder));
  const file = temporaryFile(folder);
  try {
    writeFileSync(file, 'probe', { flag: 'wx' });
  } finally {
    if (existsSync(file)) rmSync(file, { force: true });
  }
}

/** Rejects, with the cause and its `code`, unless a file can be written in `folder`. It makes no folder. */
export async function checkWritable(call: string, folder: string): Promise<void> {
  // What killed writers left may be what fills the disk.
  await removeAbandoned(folder);
  checkWritableSync(call, folder);
}

/** The same check for logs, where a full disk is only a warning: they go on once there is room. */
export function checkLogFolder(call: string, folder: string): void {
  try {
    checkWritableSync(call, folder);
  } catch (error) {
    if (!isOutOfRoom(error)) throw error;
    warn(`${messageOf(error)} Logs are lost until there is room.`);
  }
}
