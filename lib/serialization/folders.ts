// Makes folders, checks that they can be written, and says why when they cannot.
import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { codeOf, messageOf, MisconfigurationError } from '../common/errors';
import { warn } from '../common/warn';
import { fromFileUrl, isUrl, joinLocation, withStore } from '../storage';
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
  refuseMangledUrl(folder);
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

/** `path.join` turns `s3://bucket` into `s3:/bucket`, and what was written there would be lost with this machine. */
function refuseMangledUrl(folder: string): void {
  const scheme = /(?:^|\/)(s3|gs|gcs|az|abfss?|hdfs|https?):(?:\/|$)/.exec(folder)?.[1];
  if (!scheme) return;
  throw new MisconfigurationError(
    `'${folder}' would be a local folder named '${scheme}:'. Keep both slashes of ${scheme}://, which path.join and path.resolve drop.`,
  );
}

function checkWritableSync(call: string, folder: string): void {
  if (!existsSync(folder)) refuseMangledUrl(folder);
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

/** Writes and removes a small object in the folder `url`. */
async function checkBucket(call: string, url: string): Promise<void> {
  const file = joinLocation(url, `.fulmen-${randomUUID()}.tmp`);
  await withStore(`${call}: cannot write in`, url, async (store) => {
    await store.write(file, [Buffer.from('probe')]);
    // A run that keeps all its files needs no right to delete.
    await store.remove(file).catch(() => undefined);
  });
}

/** Rejects, with the cause and its `code`, unless a file can be written in `folder`. It makes no folder. */
export async function checkWritable(call: string, folder: string): Promise<void> {
  if (isUrl(folder)) return checkBucket(call, folder);
  // What killed writers left may be what fills the disk.
  await removeAbandoned(fromFileUrl(folder));
  checkWritableSync(call, fromFileUrl(folder));
}

/** The same check for logs, where a full disk is only a warning: they go on once there is room. Only a URL gives a promise. */
export function checkLogFolder(call: string, folder: string): void | Promise<void> {
  if (isUrl(folder)) return checkBucket(call, folder);
  try {
    checkWritableSync(call, fromFileUrl(folder));
  } catch (error) {
    if (!isOutOfRoom(error)) throw error;
    warn(`${messageOf(error)} Logs are lost until there is room.`);
  }
}
