// Looks at files that Node's permission model may hide. To the loader, a hidden file is an absent one.
import { existsSync, readFileSync } from 'node:fs';

/** Whether the process runs under `--permission`. */
export const isRestricted = (): boolean => process.permission !== undefined;

/** Whether `file` is there, and this process may read it. */
export function isReadable(file: string): boolean {
  return (!isRestricted() || process.permission.has('fs.read', file)) && existsSync(file);
}

/** The bytes of `file`, if it {@link isReadable}. */
export function readIfReadable(file: string): Buffer | undefined {
  return isReadable(file) ? readFileSync(file) : undefined;
}
