// Where Fulmen's own files and the user's cache lie.
import os from 'node:os';
import path from 'node:path';

/** The folder of Fulmen's `package.json`. */
export const packageRoot = path.resolve(__dirname, '..', '..');

/** The user's cache: `FULMEN_CACHE`, or `fulmen` in the XDG cache folder. */
export function cacheRoot(): string {
  const { FULMEN_CACHE, XDG_CACHE_HOME } = process.env;
  return path.resolve(
    FULMEN_CACHE || path.join(XDG_CACHE_HOME || path.join(os.homedir(), '.cache'), 'fulmen'),
  );
}
