// The tarballs of a release.
import { mkdirSync } from 'node:fs';
import { arches } from '../support/prebuilds';
import { packFulmen } from './package';
import { packRuntime } from './runtime';

/**
 * Writes every tarball into `folder`, and returns their paths, with that of `fulmen` last. Both runtime packages are
 * always made, because Yarn and `npm ci` refuse a package with an optional dependency that they cannot find.
 */
export async function packRelease(folder: string): Promise<string[]> {
  mkdirSync(folder, { recursive: true });
  const runtimes = await Promise.all(arches.map((arch) => packRuntime(arch, folder)));
  return [...runtimes, packFulmen(folder)];
}
