// Finds a built addon that fits a libtorch. Nothing here loads it.
import { existsSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { SetupError } from './errors';
import type { Libtorch } from './libtorch';
import { packageRoot } from './paths';

/** `core` owns every tensor and needs only the CPU libraries; `cuda` adds what needs the CUDA ones. */
export type AddonName = 'core' | 'cuda';

/** What an addon was built from. The build writes it to `<name>.json`, beside the addon. */
export interface Stamp {
  libtorch: string;
}

/** A built addon on disk. */
export interface Addon {
  file: string;
  stamp: Stamp;
}

function compiled(name: AddonName): Addon[] {
  const file = path.join(packageRoot, 'build', 'Release', `${name}.node`);
  const stampFile = path.join(path.dirname(file), `${name}.json`);
  if (!existsSync(file) || !existsSync(stampFile)) return [];
  return [{ file, stamp: JSON.parse(readFileSync(stampFile, 'utf8')) as Stamp }];
}

/** The first addon called `name` that fits `libtorch`. Throws, with the way out, when there is none. */
export function requireAddon(name: AddonName, libtorch: Libtorch): Addon {
  const addons = compiled(name);
  const fitting = addons.find(({ stamp }) => stamp.libtorch === libtorch.version);
  if (fitting) return fitting;
  if (addons.length === 0)
    throw new SetupError(`Fulmen's ${name} addon is not built. Run \`npx fulmen setup\`.`);
  throw new SetupError(
    `Fulmen's ${name} addon expects libtorch ${addons[0].stamp.libtorch}, but found ${libtorch.version} in ` +
      `${libtorch.folder}. Set LIBTORCH to the one it expects, or run \`npx fulmen setup\` to compile for this one.`,
  );
}
