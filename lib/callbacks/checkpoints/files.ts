// The few things that checkpoint callbacks do to files themselves. Saving and deleting go through the Trainer.
import { lstat, rename, rm, symlink } from 'node:fs/promises';
import path from 'node:path';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import type { TrainerView } from '../../core';
import { expandHome, isUrl, resolveLocation } from '../../storage';

/** `dirpath` made absolute, with `~` for the home folder. */
export function resolveFolder(call: string, dirpath: unknown): string {
  if (typeof dirpath !== 'string') {
    throw new TypeError(`${call}: dirpath must be the path of a folder, received ${describe(dirpath)}.`);
  }
  return resolveLocation(expandHome(dirpath));
}

/** Throws, with the cause, if rank 0 is to write files in `folder` and cannot. */
export async function checkFolder(callback: object, trainer: TrainerView, folder: string): Promise<void> {
  if (!trainer.isGlobalZero || trainer.fastDevRun) return;
  await trainer.strategy.checkpointIo.checkFolder?.(callback.constructor.name, folder);
}

/** Points `link` at `target` in one step. Gives false where there are no symbolic links, as in a bucket. */
export async function relink(target: string, link: string): Promise<boolean> {
  if (isUrl(link)) return false;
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
  if (!isUrl(file) && (await lstat(file).catch(() => undefined))?.isSymbolicLink()) await rm(file);
}

/** Whether a failing run can still save. Saving takes every rank, and the others may never learn of the error. */
export function canSaveAfterError(callback: object, trainer: TrainerView): boolean {
  if (trainer.worldSize === 1) return true;
  warn(`${callback.constructor.name}: a run of several processes saves no checkpoint after an error.`);
  return false;
}
