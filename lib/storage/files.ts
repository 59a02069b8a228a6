// Looks at, lists and removes files at any location. On a disk, what cannot be seen counts as absent. A store that
// does not answer is an error, because a run that took its silence for an empty folder would start again from nothing.
import { lstat, readdir, rm, stat } from 'node:fs/promises';
import { fromFileUrl, isUrl } from './locations';
import type { FileStats, FolderEntry } from './object-store';
import { withStore } from './stores';

/** The size and time of `file`, or `undefined` if it is no file. */
export async function statFile(file: string): Promise<FileStats | undefined> {
  if (isUrl(file)) return withStore('Cannot look for', file, (store) => store.stat(file));
  const stats = await stat(fromFileUrl(file)).catch(() => undefined);
  return stats?.isFile() ? { size: stats.size, modifiedMs: stats.mtimeMs } : undefined;
}

/** Whether anything has this name, even a broken link. */
export async function exists(location: string): Promise<boolean> {
  const stats = isUrl(location) ? statFile(location) : lstat(fromFileUrl(location)).catch(() => undefined);
  return (await stats) !== undefined;
}

/** What lies directly in `folder`. A folder that does not exist is empty. */
export async function listFolder(folder: string): Promise<FolderEntry[]> {
  if (isUrl(folder)) return withStore('Cannot list', folder, (store) => store.list(folder));
  const entries = await readdir(fromFileUrl(folder), { withFileTypes: true }).catch(() => []);
  return entries.map((entry) => ({ name: entry.name, isFile: entry.isFile() }));
}

/** Deletes `file`, if there is one. */
export function removeFile(file: string): Promise<void> {
  if (isUrl(file)) return withStore('Cannot remove', file, (store) => store.remove(file));
  return rm(fromFileUrl(file), { force: true });
}
