// Puts libtorch and the addons in place. Loading Fulmen never imports this folder.
import type { AddonName } from '../addons';
import { SetupError } from '../errors';
import { findLibtorch, type Flavour, type Libtorch } from '../libtorch';
import { checkPlatform, hasNvidiaDriver, hostArch } from '../platform';
import { compileAddon, isUpToDate } from './compile';
import { cacheCpuPlugin, cachedLibtorch } from './fetch';

/** What {@link setup} takes. */
export interface SetupOptions {
  /** Whether to set up CUDA. By default, when there is an NVIDIA driver and the libtorch in use allows it. */
  cuda?: boolean;
  /** Whether to set up XLA, with its CPU plugin. */
  xla?: boolean;
  /** Interrupts the work, leaving nothing half-installed. */
  signal?: AbortSignal;
}

/** The libtorch to use, fetched if need be. One that `LIBTORCH` names is never replaced. */
async function ensureLibtorch({ cuda, signal }: SetupOptions): Promise<Libtorch> {
  checkPlatform();
  const flavour: Flavour = (cuda ?? hasNvidiaDriver()) ? 'cuda' : 'cpu';
  const found = findLibtorch();
  if (found && (flavour === 'cpu' || found.flavour === 'cuda')) return found;
  if (found?.origin !== 'LIBTORCH') return cachedLibtorch(flavour, hostArch, signal);
  if (!cuda) return found;
  throw new SetupError(
    `The libtorch in ${found.folder} has no CUDA libraries. Unset LIBTORCH and try again.`,
  );
}

/** Fetches libtorch and compiles the addons, as far as that has not been done. Returns what is in place. */
export async function setup(
  options: SetupOptions = {},
): Promise<{ libtorch: Libtorch; addons: AddonName[] }> {
  const libtorch = await ensureLibtorch(options);
  const withCuda = libtorch.flavour === 'cuda' && (options.cuda ?? hasNvidiaDriver());
  const addons: AddonName[] = withCuda ? ['core', 'cuda'] : ['core'];
  if (options.xla) {
    await cacheCpuPlugin(options.signal);
    addons.push('xla');
  }
  for (const name of addons) {
    if (!isUpToDate(name, libtorch)) await compileAddon(name, libtorch, options.signal);
  }
  return { libtorch, addons };
}
