// Finds a built addon that fits a libtorch and this machine. Nothing here loads it.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import type * as NodeGypBuild from 'node-gyp-build';
import { attempt } from '../common/errors';
import { SetupError } from './errors';
import { isReadable } from './files';
import type { Libtorch } from './libtorch';
import { packageRoot } from './paths';
import { archOf, hostArch, missingSymbolVersions } from './platform';

/**
 * `core` owns every tensor and needs only the CPU libraries; `cuda` adds what needs the CUDA ones. `xla` drives a PJRT
 * plugin, and needs no libtorch.
 */
export type AddonName = 'core' | 'cuda' | 'xla';

/** What an addon was built from, and what it needs. */
export interface Stamp {
  /** libtorch has no stable ABI, so this very version must be loaded. `xla` has none. */
  libtorch?: string;
  /** A digest of the C++ sources. `fulmen setup` adds it, to know when to compile again. */
  sources?: string;
  /** The newest symbol versions that a prebuilt addon uses, such as `GLIBC_2.28`. */
  needs?: string[];
}

/** A built addon on disk. */
export interface Addon {
  file: string;
  stamp: Stamp;
}

/** CMake's folder for the addons that are compiled on this machine. */
export const buildFolder = path.join(packageRoot, 'build');

/** Where the addon lies once it has been compiled in `folder`. */
export function compiledFile(name: AddonName, folder = buildFolder): string {
  return path.resolve(folder, 'Release', `${name}.node`);
}

/** node-gyp-build picks one file under a root, so each addon has a root of its own. */
export function prebuildRoot(name: AddonName): string {
  return path.join(packageRoot, 'prebuilds', name);
}

/** The file beside an addon that holds its {@link Stamp}. It is written last: no stamp, no addon. */
export function stampFile(addonFile: string): string {
  return addonFile.replace(/\.node$/, '.json');
}

/** Unless `LIBC` is set, node-gyp-build looks for Alpine in `/etc` as it loads, which `--permission` may forbid. */
function loadNodeGypBuild(): typeof NodeGypBuild {
  const { LIBC } = process.env;
  process.env.LIBC = 'glibc';
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- it reads the variable once, as it loads
    return require('node-gyp-build') as typeof NodeGypBuild;
  } finally {
    if (LIBC === undefined) delete process.env.LIBC;
    else process.env.LIBC = LIBC;
  }
}

function prebuiltFile(name: AddonName): string | undefined {
  const nodeGypBuild = loadNodeGypBuild();
  return attempt(() => nodeGypBuild.resolve(prebuildRoot(name)));
}

function readAddon(file: string | undefined): Addon[] {
  if (!file || !isReadable(file)) return [];
  const stamp = attempt(() => JSON.parse(readFileSync(stampFile(file), 'utf8')) as Stamp);
  return stamp ? [{ file, stamp }] : [];
}

function builtAddons(name: AddonName): Addon[] {
  // Another build folder, such as the sanitizers', must never be passed over for an ordinary addon.
  const { FULMEN_BUILD } = process.env;
  if (FULMEN_BUILD) return readAddon(compiledFile(name, FULMEN_BUILD));
  return [compiledFile(name), prebuiltFile(name)].flatMap(readAddon);
}

function misfit({ file, stamp }: Addon, { version, folder }: Libtorch): string | undefined {
  const arch = archOf(file) ?? hostArch;
  if (arch !== hostArch)
    return `was built for ${arch}, and this machine is ${hostArch}. Install Fulmen on this machine`;
  if (stamp.libtorch !== undefined && stamp.libtorch !== version) {
    return `expects libtorch ${stamp.libtorch}, but found ${version} in ${folder}. Set LIBTORCH to a ${stamp.libtorch}`;
  }
  const missing = missingSymbolVersions(stamp.needs ?? []);
  if (missing.length === 0) return undefined;
  return `needs ${missing.join(' and ')}, and this system's libraries are older. Use a newer system`;
}

/** The addon that fits `libtorch` and this machine: the one compiled here, or else the prebuilt one. */
export function findAddon(name: AddonName, libtorch: Libtorch): Addon | undefined {
  return builtAddons(name).find((addon) => !misfit(addon, libtorch));
}

/** As {@link findAddon}, but its absence is an error that gives the reason and the way out. */
export function requireAddon(name: AddonName, libtorch: Libtorch): Addon {
  const addon = findAddon(name, libtorch);
  if (addon) return addon;
  const setup = `\`npx fulmen setup${name === 'core' ? '' : ` --${name}`}\``;
  const unfit = builtAddons(name).at(0);
  throw new SetupError(
    unfit
      ? `Fulmen's ${name} addon ${misfit(unfit, libtorch)}, or run ${setup} to compile one that fits.`
      : `Fulmen's ${name} addon is not built for this machine. Run ${setup}.`,
  );
}
