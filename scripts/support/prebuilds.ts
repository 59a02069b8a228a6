// What the folder `prebuilds` holds.
import { existsSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { prebuildRoot, stampFile, type AddonName, type Stamp } from '#lib/runtime/addons';
import { machines, type Arch } from '#lib/runtime/platform';
import { sourcesDigest } from '#lib/runtime/setup/compile';
import { run } from '#lib/runtime/setup/programs';

/** Every processor that a release serves. */
export const arches = Object.keys(machines) as Arch[];

/** One addon for one processor. A stale one is from other sources than this checkout's. */
export interface Prebuild {
  name: AddonName;
  arch: Arch;
  file: string;
  state: 'current' | 'stale' | 'missing';
}

/** Where prebuildify puts an addon, and node-gyp-build finds it. */
export function prebuildFile(name: AddonName, arch: Arch): string {
  return path.join(prebuildRoot(name), 'prebuilds', `linux-${arch}`, `${name}.glibc.node`);
}

function stateOf(file: string): Prebuild['state'] {
  if (!existsSync(file) || !existsSync(stampFile(file))) return 'missing';
  const { sources } = JSON.parse(readFileSync(stampFile(file), 'utf8')) as Stamp;
  return sources === sourcesDigest() ? 'current' : 'stale';
}

/** Every prebuild of a whole release, whether or not it has been built. XLA's plugins exist only for x64. */
export function prebuilds(): Prebuild[] {
  return (['core', 'cuda', 'xla'] as const).flatMap((name) =>
    (name === 'xla' ? (['x64'] as const) : arches).map((arch) => {
      const file = prebuildFile(name, arch);
      return { name, arch, file, state: stateOf(file) };
    }),
  );
}

/** Prebuilds the core addon for `arch`, unless it is current. */
export async function ensureCorePrebuild(arch: Arch): Promise<void> {
  if (stateOf(prebuildFile('core', arch)) === 'current') return;
  await run(['npm', 'run', '--silent', 'prebuild', '--', '--no-cuda', '--arch', arch]);
}
