// `npm run prebuild`: builds the addons into `prebuilds`, where `npm pack` and the loader find them.
import { execFileSync } from 'node:child_process';
import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import { promisify } from 'node:util';
import { program } from 'commander';
import { prebuildRoot, requireAddon, stampFile, type Addon, type AddonName } from '#lib/runtime/addons';
import { pinnedVersion } from '#lib/runtime/libtorch';
import { setup } from '#lib/runtime/setup/index';
import { temporaryFolder } from './support/temporary';

const prebuildify = promisify(
  createRequire(import.meta.url)('prebuildify') as (options: object, done: (error?: Error) => void) => void,
);

const { cuda, glibc } = program
  .option('--no-cuda', 'build only the core addon, which needs no CUDA libtorch')
  .option('--glibc <version>', 'fail if an addon needs a newer glibc than this', '2.36')
  .parse()
  .opts<{ cuda: boolean; glibc: string }>();

const byVersion = new Intl.Collator('en', { numeric: true }).compare;

/** The newest version that `file` needs of the C library, of the C++ library and of its ABI. */
function neededVersions(file: string): string[] {
  const needed = execFileSync('objdump', ['--private-headers', file], { encoding: 'utf8' });
  return ['GLIBC', 'GLIBCXX', 'CXXABI'].flatMap((library) =>
    [...(needed.match(new RegExp(`\\b${library}_\\d[\\d.]*`, 'g')) ?? [])].sort(byVersion).slice(-1),
  );
}

async function prebuild(name: AddonName, addon: Addon): Promise<void> {
  const needs = neededVersions(addon.file);
  if (byVersion(needs[0], `GLIBC_${glibc}`) > 0) {
    program.error(
      `The ${name} addon needs ${needs[0]}, above ${glibc}. Build on an older system, or raise --glibc.`,
    );
  }
  // prebuildify knows only node-gyp, and takes away the first addon that it finds in build/Release. So it
  // gets a folder with a copy of cmake-js's result, and `true` in the place of node-gyp.
  const cwd = temporaryFolder();
  cpSync(addon.file, path.join(cwd, 'build', 'Release', `${name}.node`));
  const out = prebuildRoot(name);
  await prebuildify({ name, cwd, out, nodeGyp: 'true', napi: true, tagLibc: true, strip: true });

  const file = path.join(out, 'prebuilds', `linux-${process.arch}`, `${name}.glibc.node`);
  writeFileSync(stampFile(file), `${JSON.stringify({ ...addon.stamp, needs })}\n`);
  console.log(`${path.relative('.', file)} needs ${needs.join(', ')}`);
}

// With these gone, setup has to compile. Those of other architectures stay.
for (const name of ['core', 'cuda'] as const) {
  rmSync(path.join(prebuildRoot(name), 'prebuilds', `linux-${process.arch}`), {
    recursive: true,
    force: true,
  });
}
const { libtorch, addons } = await setup({ cuda });
if (libtorch.version !== pinnedVersion) {
  program.error(
    `Prebuilds are for libtorch ${pinnedVersion}, but ${libtorch.folder} is ${libtorch.version}.`,
  );
}
for (const name of addons) await prebuild(name, requireAddon(name, libtorch));
