// The few things that checkpoint callbacks do to files themselves. Saving and deleting go through the Trainer.
import { lstat, readdir, rename, rm, stat, symlink } from 'node:fs/promises';
import { homedir } from 'node:os';
import path from 'node:path';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import type { TrainerView } from '../../core';

/** Whether `location` has a scheme, and so is no local path. */
export function isUrl(location: string): boolean {
  return /^\w+:\/\//.test(location);
}

/** `dirpath` made absolute, with `~` for the home folder. A URL is left to a `CheckpointIO` that knows it. */
export function resolveFolder(call: string, dirpath: unknown): string {
  if (typeof dirpath !== 'string') {
    throw new TypeError(`${call}: dirpath must be the path of a folder, received ${describe(dirpath)}.`);
  }
  if (isUrl(dirpath)) return dirpath.replace(/\/$/, '');
  return path.resolve(dirpath.replace(/^~(?=\/|$)/, () => homedir()));
}

/** The path of `name` in a folder that {@link resolveFolder} gave. */
export function inFolder(folder: string, name: string): string {
  return isUrl(folder) ? `${folder}/${name}` : path.join(folder, name);
}

/** Whether `file` lies below `folder`. */
export function isInside(folder: string, file: string): boolean {
  return path.relative(folder, file).split(path.sep)[0] !== '..';
}

/** Whether anything has this name, even a broken link. */
export async function exists(file: string): Promise<boolean> {
  return (await lstat(file).catch(() => undefined)) !== undefined;
}

/** The paths up to `depth` levels below `folder` whose part below it, with `/` between names, fits `pattern`. */
export async function findFiles(folder: string, pattern: RegExp, depth = 1, prefix = ''): Promise<string[]> {
  const found: string[] = [];
  for (const entry of await readdir(path.join(folder, prefix), { withFileTypes: true }).catch(() => [])) {
    const name = prefix + entry.name;
    if (!entry.isFile() && depth > 1)
      found.push(...(await findFiles(folder, pattern, depth - 1, `${name}/`)));
    if (pattern.test(name)) found.push(path.join(folder, name));
  }
  return found;
}

/** Those of `paths` that are files, the newest first. Any that is older than the file `since` is left out. */
export async function newestFirst(paths: Iterable<string>, since?: string): Promise<string[]> {
  const timeOf = async (file: string): Promise<bigint | undefined> => {
    const stats = await stat(file, { bigint: true }).catch(() => undefined);
    return stats?.isFile() ? stats.mtimeNs : undefined;
  };
  const earliest = since === undefined ? undefined : await timeOf(since);
  const files: { file: string; time: bigint }[] = [];
  for (const file of new Set(paths)) {
    const time = await timeOf(file);
    if (time !== undefined && time >= (earliest ?? time)) files.unshift({ file, time });
  }
  return files.sort((a, b) => Number(b.time - a.time)).map(({ file }) => file);
}

/** Throws, with the cause, if rank 0 is to write files in `folder` and cannot. */
export async function checkFolder(callback: object, trainer: TrainerView, folder: string): Promise<void> {
  if (!trainer.isGlobalZero || trainer.fastDevRun || isUrl(folder)) return;
  await trainer.strategy.checkpointIo.checkFolder?.(callback.constructor.name, folder);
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
