// Programs from npm that only a check needs. They are kept in the user's cache, and out of `node_modules`.
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { cacheRoot } from '#lib/runtime/index';
import { withLock } from '#lib/runtime/setup/lock';
import { run } from '#lib/runtime/setup/programs';

/** The `node_modules` of a project that `npm install <args>` has filled, now or earlier. */
export async function installTools(name: string, ...args: string[]): Promise<string> {
  const folder = path.join(cacheRoot(), 'npm-tools', name);
  const installedFile = path.join(folder, 'installed.txt');
  await withLock(folder, undefined, async (signal) => {
    if (existsSync(installedFile) && readFileSync(installedFile, 'utf8') === args.join(' ')) return;
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder);
    const quietly = ['--ignore-scripts', '--no-bin-links', '--no-audit', '--no-fund', '--loglevel=error'];
    await run(['npm', 'install', '--prefix', folder, ...quietly, ...args], { signal });
    writeFileSync(installedFile, args.join(' '));
  });
  return path.join(folder, 'node_modules');
}
