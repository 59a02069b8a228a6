// Puts libtorch and the addons in place. Loading Fulmen never imports this folder.
import type { AddonName } from '../addons';
import { SetupError } from '../errors';
import {
  cacheFolder,
  findLibtorch,
  pinnedVersion,
  requireLibtorch,
  runtimePackage,
  type Flavour,
  type Libtorch,
} from '../libtorch';
import { checkPlatform, hasNvidiaDriver } from '../platform';
import { compileAddon, isUpToDate } from './compile';
import { fetchLibtorch } from './fetch';
import { distributions } from './wheels';

/** What {@link setup} takes. */
export interface SetupOptions {
  /** Whether to set up CUDA. By default, when there is an NVIDIA driver and the libtorch in use allows it. */
  cuda?: boolean;
  /** Interrupts the work, leaving nothing half-installed. */
  signal?: AbortSignal;
}

/** The libtorch to use, fetched if need be. One that the user supplied is never replaced. */
export async function ensureLibtorch({ cuda, signal }: SetupOptions): Promise<Libtorch> {
  checkPlatform();
  const flavour: Flavour = (cuda ?? hasNvidiaDriver()) ? 'cuda' : 'cpu';
  const found = findLibtorch();
  if (found && (flavour === 'cpu' || found.flavour === 'cuda')) return found;
  if (found && found.origin !== 'cache') {
    if (!cuda) return found;
    const remedy = found.origin === 'LIBTORCH' ? 'Unset LIBTORCH' : `Uninstall ${runtimePackage}`;
    throw new SetupError(`The libtorch in ${found.folder} has no CUDA libraries. ${remedy} and try again.`);
  }
  console.log(`Fetching libtorch ${pinnedVersion} (${flavour.toUpperCase()}) into ${cacheFolder(flavour)}`);
  await fetchLibtorch(distributions[flavour], cacheFolder(flavour), signal);
  return requireLibtorch();
}

/** Fetches libtorch and compiles the addons, as far as that has not been done. Returns what is in place. */
export async function setup(
  options: SetupOptions = {},
): Promise<{ libtorch: Libtorch; addons: AddonName[] }> {
  const libtorch = await ensureLibtorch(options);
  const withCuda = libtorch.flavour === 'cuda' && (options.cuda ?? hasNvidiaDriver());
  const addons: AddonName[] = withCuda ? ['core', 'cuda'] : ['core'];
  for (const name of addons) {
    if (!isUpToDate(name, libtorch)) await compileAddon(name, libtorch, options.signal);
  }
  return { libtorch, addons };
}
