// `npm run prebuild`: builds the addons into `prebuilds`, where `npm pack` and the loader find them.
import { execFileSync } from 'node:child_process';
import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import { promisify } from 'node:util';
import { Option, program } from 'commander';
import {
  buildFolder,
  prebuildRoot,
  requireAddon,
  stampFile,
  type Addon,
  type AddonName,
} from '#lib/runtime/addons';
import { pinnedVersion } from '#lib/runtime/libtorch';
import { hostArch, machines, type Arch } from '#lib/runtime/platform';
import { buildAddon } from '#lib/runtime/setup/compile';
import { cachedLibtorch } from '#lib/runtime/setup/fetch';
import { setup } from '#lib/runtime/setup/index';
import { arches, prebuildFile, prebuilds } from './support/prebuilds';
import { temporaryFolder } from './support/temporary';

const prebuildify = promisify(
  createRequire(import.meta.url)('prebuildify') as (options: object, done: (error?: Error) => void) => void,
);

const { arch, cuda, glibc } = program
  .addOption(
    new Option('--arch <arch>', 'for another processor, cross-compile the core addon')
      .choices(arches)
      .default(hostArch),
  )
  .option('--no-cuda', 'leave out the cuda addon, which needs a CUDA libtorch')
  .option('--glibc <version>', 'fail if an addon needs a newer glibc than this', '2.36')
  .parse()
  .opts<{ arch: Arch; cuda: boolean; glibc: string }>();

const byVersion = new Intl.Collator('en', { numeric: true }).compare;

/** The compiler or binary utility `name` for `arch`, as Debian calls it. */
const tool = (name: string) => (arch === hostArch ? name : `${machines[arch]}-linux-gnu-${name}`);

/** The newest version that `file` needs of the C library, of the C++ library and of its ABI. */
function neededVersions(file: string): string[] {
  const needed = execFileSync(tool('objdump'), ['--private-headers', file], { encoding: 'utf8' });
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
  const tags = { name, arch, napi: true, tagLibc: true };
  await prebuildify({
    ...tags,
    cwd,
    out: prebuildRoot(name),
    nodeGyp: 'true',
    strip: true,
    stripBin: tool('strip'),
  });

  const file = prebuildFile(name, arch);
  writeFileSync(stampFile(file), `${JSON.stringify({ ...addon.stamp, needs })}\n`);
  console.log(`${path.relative('.', file)} needs ${needs.join(', ')}`);
}

async function prebuildForHost(): Promise<void> {
  const { libtorch, addons } = await setup({ cuda, xla: hostArch === 'x64' });
  if (libtorch.version !== pinnedVersion) {
    program.error(
      `Prebuilds are for libtorch ${pinnedVersion}, but ${libtorch.folder} is ${libtorch.version}.`,
    );
  }
  for (const name of addons) await prebuild(name, requireAddon(name, libtorch));
}

async function crossCompile(): Promise<void> {
  const variables = {
    CMAKE_SYSTEM_NAME: 'Linux',
    CMAKE_SYSTEM_PROCESSOR: machines[arch],
    CMAKE_CXX_COMPILER: tool('g++'),
  };
  const libtorch = await cachedLibtorch('cpu', arch);
  await prebuild(
    'core',
    await buildAddon('core', libtorch, { folder: path.join(buildFolder, arch), variables }),
  );
}

// With these gone, setup has to compile. Those of other processors stay while they are current.
for (const built of prebuilds()) {
  if (built.arch === arch || built.state === 'stale')
    rmSync(path.dirname(built.file), { recursive: true, force: true });
}
await (arch === hostArch ? prebuildForHost() : crossCompile());
