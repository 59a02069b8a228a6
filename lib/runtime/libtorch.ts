// Finds libtorch on disk and reads its version. Nothing here loads it.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { SetupError } from './errors';
import { isReadable, isRestricted } from './files';
import { cacheRoot, packageRoot } from './paths';
import { hostArch, type Arch } from './platform';

/** The libtorch that `fulmen setup` fetches and the prebuilt addons are made for. */
export const pinnedVersion = '2.14.1';

/** The npm package that holds the CPU libtorch for `arch`. A release has each as an optional dependency. */
export const runtimePackageFor = (arch: Arch): string => `fulmen-runtime-linux-${arch}`;

/** The runtime package of this machine. */
export const runtimePackage = runtimePackageFor(hostArch);

/** How much of libtorch is installed: the CPU libraries, or those and all of CUDA. */
export type Flavour = 'cpu' | 'cuda';

/** A libtorch on disk. */
export interface Libtorch {
  /** The folder that holds `lib` and `include`. */
  folder: string;
  /** Such as `2.14.1`. */
  version: string;
  flavour: Flavour;
  origin: 'LIBTORCH' | 'runtime package' | 'cache' | 'this process';
}

/** The headers that state libtorch's version, relative to its folder: today's, and that of old releases. */
const versionHeaders = [
  'include/torch/headeronly/version.h',
  'include/torch/csrc/api/include/torch/version.h',
];

/** The folder that `fulmen setup` fills. It holds `torch` and `nvidia` side by side, as the wheels do. */
export function cacheFolder(flavour: Flavour, arch: Arch = hostArch): string {
  return path.join(cacheRoot(), `libtorch-${pinnedVersion}-${flavour}-${arch}`);
}

function readVersion(folder: string): string | undefined {
  const header = versionHeaders.map((file) => path.join(folder, file)).find(isReadable);
  return header && /#define TORCH_VERSION\s[\s\\]*"(\d+\.\d+\.\d+)/.exec(readFileSync(header, 'utf8'))?.[1];
}

/** The libtorch in `folder`, if there is one. */
export function inspectLibtorch(
  folder: string | undefined,
  origin: Libtorch['origin'],
): Libtorch | undefined {
  if (!folder || !isReadable(path.join(folder, 'lib', 'libtorch_cpu.so'))) return undefined;
  const version = readVersion(folder);
  const flavour = isReadable(path.join(folder, 'lib', 'libtorch_cuda.so')) ? 'cuda' : 'cpu';
  return version ? { folder, version, flavour, origin } : undefined;
}

function runtimePackageFolder(): string | undefined {
  try {
    const manifest = require.resolve(`${runtimePackage}/package.json`, { paths: [packageRoot] });
    return path.join(path.dirname(manifest), 'torch');
  } catch {
    return undefined;
  }
}

const permissionHint = (): string =>
  isRestricted() ? " Under Node's permission model, --allow-fs-read must also cover libtorch's folder." : '';

/**
 * The libtorch to use: `LIBTORCH`, then the cache's with CUDA, then the runtime package, then the cache's without.
 * Throws when `LIBTORCH` is set to something else than a libtorch.
 */
export function findLibtorch(): Libtorch | undefined {
  const { LIBTORCH } = process.env;
  if (LIBTORCH) {
    const chosen = inspectLibtorch(path.resolve(LIBTORCH), 'LIBTORCH');
    if (chosen) return chosen;
    throw new SetupError(
      `LIBTORCH is '${LIBTORCH}', which does not hold both lib/libtorch_cpu.so and ${versionHeaders[0]}. ` +
        "Set it to an unpacked libtorch or to the torch folder of PyTorch's wheel, or unset it." +
        permissionHint(),
    );
  }
  return (
    inspectLibtorch(path.join(cacheFolder('cuda'), 'torch'), 'cache') ??
    inspectLibtorch(runtimePackageFolder(), 'runtime package') ??
    inspectLibtorch(path.join(cacheFolder('cpu'), 'torch'), 'cache')
  );
}

/** As {@link findLibtorch}, but its absence is an error that says how to get one. */
export function requireLibtorch(): Libtorch {
  const libtorch = findLibtorch();
  if (libtorch) return libtorch;
  throw new SetupError(
    `Fulmen needs libtorch ${pinnedVersion}, and found none in LIBTORCH, in a package ${runtimePackage} ` +
      `or in ${cacheRoot()}. Install Fulmen with its optional dependencies, or run \`npx fulmen setup\` to fetch it.` +
      permissionHint(),
  );
}
