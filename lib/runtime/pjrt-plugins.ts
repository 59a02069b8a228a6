// Finds the library through which XLA runs: OpenXLA's CPU plugin, or libtpu. Nothing here loads one.
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import path from 'node:path';
import { SetupError } from './errors';
import { isReadable, readIfReadable } from './files';
import { cacheRoot } from './paths';
import { hostArch } from './platform';

/** A library with PJRT's C API. */
export interface PjrtPlugin {
  kind: 'CPU' | 'TPU';
  file: string;
}

/** The version of the wheel `xla-cpu-pjrt` that `fulmen setup --xla` fetches. */
export const cpuPluginVersion = '0.0.1';

/** Where that wheel is unpacked, and what is used of it. */
export function cpuPluginPaths(folder = path.join(cacheRoot(), `xla-cpu-pjrt-${cpuPluginVersion}`)): {
  folder: string;
  library: string;
  headers: string;
} {
  const plugin = path.join(folder, 'xla_plugins', 'xla_cpu_pjrt');
  return { folder, library: path.join(plugin, 'xla_cpu_pjrt.so'), headers: path.join(plugin, 'include') };
}

/** OpenXLA's CPU plugin. Its absence is an error that says how to get it. */
export function requireCpuPlugin(): PjrtPlugin {
  const { library, folder } = cpuPluginPaths();
  if (isReadable(library)) return { kind: 'CPU', file: library };
  throw new SetupError(`XLA's CPU plugin is not in ${folder}. Run \`npx fulmen setup --xla\` to fetch it.`);
}

const GOOGLE = '0x1ae0';
/** Google's virtual network cards and disks have the same vendor. */
const TPU_CHIPS = ['0x0027', '0x0056', '0x005e', '0x0062', '0x0063', '0x006f', '0x0076', '0x007c', '0x0083'];

/** The TPU chips on the PCI bus. */
export function countTpuChips(bus = '/sys/bus/pci/devices'): number {
  const read = (...file: string[]) => String(readIfReadable(path.join(bus, ...file))).trim();
  const slots = isReadable(bus) ? readdirSync(bus) : [];
  return slots.filter((slot) => read(slot, 'vendor') === GOOGLE && TPU_CHIPS.includes(read(slot, 'device')))
    .length;
}

/** The file that `TPU_LIBRARY_PATH` names, or else the one in Python's package `libtpu`, which is not imported. */
export function findLibtpu(): string | undefined {
  const { TPU_LIBRARY_PATH } = process.env;
  if (TPU_LIBRARY_PATH) return isReadable(TPU_LIBRARY_PATH) ? path.resolve(TPU_LIBRARY_PATH) : undefined;
  const script = "import importlib.util as u; print(u.find_spec('libtpu').submodule_search_locations[0])";
  const { status, stdout } = spawnSync('python3', ['-c', script], { encoding: 'utf8', env: process.env });
  const file = status === 0 && path.join(stdout.trim(), 'libtpu.so');
  return file && isReadable(file) ? file : undefined;
}

/** Why {@link findLibtpu} finds nothing, and the way out. */
export function explainMissingLibtpu(): string {
  const { TPU_LIBRARY_PATH } = process.env;
  return TPU_LIBRARY_PATH
    ? `TPU_LIBRARY_PATH is '${TPU_LIBRARY_PATH}', and there is no such file.`
    : 'libtpu was not found. Run `pip install libtpu`, or set TPU_LIBRARY_PATH to a libtpu.so.';
}

/**
 * The plugin that `PJRT_DEVICE` asks for, by default the TPU's. libtpu is given only where the PCI bus shows a TPU:
 * anywhere else, opening it would have it wait for a cloud's metadata server.
 */
export function requirePjrtPlugin(): PjrtPlugin {
  if (hostArch !== 'x64')
    throw new SetupError(`XLA's plugins exist only for x64, and this machine is ${hostArch}.`);
  const asked = process.env.PJRT_DEVICE || 'TPU';
  const kind = asked.toUpperCase();
  if (kind === 'CPU') return requireCpuPlugin();
  if (kind !== 'TPU') throw new SetupError(`PJRT_DEVICE must be TPU or CPU, and is '${asked}'.`);
  if (countTpuChips() === 0) {
    throw new SetupError(
      "The PCI bus shows no TPU. To run on XLA's CPU back end, set PJRT_DEVICE=CPU after `npx fulmen setup --xla`.",
    );
  }
  const file = findLibtpu();
  if (!file) throw new SetupError(explainMissingLibtpu());
  return { kind, file };
}
