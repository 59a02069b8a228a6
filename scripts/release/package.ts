// The package `fulmen` as it is published.
import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { packageRoot } from '#lib/runtime/index';
import { pinnedVersion, runtimePackageFor } from '#lib/runtime/libtorch';
import { arches, prebuilds } from '../support/prebuilds';
import { temporaryFolder } from '../support/temporary';

const manifest = JSON.parse(readFileSync(path.join(packageRoot, 'package.json'), 'utf8')) as {
  files: string[];
  optionalDependencies?: Record<string, string>;
};

/** A clone and a git dependency fetch libtorch with pip, and must not depend on a registry that has these packages. */
const published = {
  ...manifest,
  optionalDependencies: {
    ...manifest.optionalDependencies,
    ...Object.fromEntries(arches.map((arch) => [runtimePackageFor(arch), pinnedVersion])),
  },
  // Nothing is left for an install script to do, and pnpm fails an install over one that it was not told to trust.
  scripts: undefined,
  devDependencies: undefined,
  // Yarn would keep the package in a zip, from which no addon can be loaded.
  preferUnplugged: true,
};

/** Writes the tarball into `folder`, with the prebuilds that are current, and returns its path. */
export function packFulmen(folder: string): string {
  const copy = temporaryFolder();
  for (const part of ['README.md', 'LICENSE', ...manifest.files.filter((file) => !file.startsWith('!'))]) {
    cpSync(path.join(packageRoot, part), path.join(copy, part), { recursive: true });
  }
  for (const { file } of prebuilds().filter(({ state }) => state !== 'current')) {
    rmSync(path.join(copy, path.relative(packageRoot, path.dirname(file))), { recursive: true, force: true });
  }
  writeFileSync(path.join(copy, 'package.json'), `${JSON.stringify(published, null, 2)}\n`);
  const name = execFileSync('npm', ['pack', '--silent', '--pack-destination', folder], {
    cwd: copy,
    encoding: 'utf8',
  });
  return path.join(folder, name.trim());
}
