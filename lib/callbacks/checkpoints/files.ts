// The few things that checkpoint callbacks do to files themselves. Saving and deleting go through the Trainer.
import { lstat, rename, rm, symlink } from 'node:fs/promises';
import { homedir } from 'node:os';
import path from 'node:path';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import type { TrainerView } from '../../core';

/** `dirpath` made absolute, with `~` for the home folder. A URL is left to a `CheckpointIO` that knows it. */
export function resolveFolder(call: string, dirpath: unknown): string {
  if (typeof dirpath !== 'string') {
    throw new TypeError(`${call}: dirpath must be the path of a folder, received ${describe(dirpath)}.`);
  }
  if (/^\w+:\/\//.test(dirpath)) return dirpath.replace(/\/$/, '');
  return path.resolve(dirpath.replace(/^~(?=\/|$)/, () => homedir()));
}

/** The path of `name` in a folder that {@link resolveFolder} gave. */
export function inFolder(folder: string, name: string): string {
  return folder.includes('://') ? `${folder}/${name}` : path.join(folder, name);
}

/** Whether `file` lies below `folder`. */
export function isInside(folder: string, file: string): boolean {
  return path.relative(folder, file).split(path.sep)[0] !== '..';
}

/** Whether anything has this name, be it a broken link. */
export async function exists(file: string): Promise<boolean> {
  return (await lstat(file).catch(() => undefined)) !== undefined;
}

/** Points `link` at `target` in one step. Gives false where the file system has no symbolic links. */
export async function relink(target: string, link: string): Promise<boolean> {
  const temporary = `${link}.link`;
  try {
    await rm(temporary, { force: true });
    await symlink(path.relative(path.dirname(link), target), temporary);
  } catch {
    return false;
  }
  await rename(temporary, link);
  return true;
}

/** Removes `file` if it is a link, through which a save would overwrite another checkpoint. */
export async function unlinkIfLink(file: string): Promise<void> {
  if ((await lstat(file).catch(() => undefined))?.isSymbolicLink()) await rm(file);
}

/** Whether a failing run can still save. Saving takes every rank, and the others may never learn of the error. */
export function canSaveAfterError(callback: object, trainer: TrainerView): boolean {
  if (trainer.worldSize === 1) return true;
  warn(`${callback.constructor.name}: a run of several processes saves no checkpoint after an error.`);
  return false;
}
