// Loads libtorch and the addons into this process.
import { constants } from 'node:os';
import path from 'node:path';
import { messageOf } from '../common/errors';
import { requireAddon, type AddonName } from './addons';
import { SetupError } from './errors';
import { requireLibtorch } from './libtorch';
import { checkPlatform } from './platform';

/** glibc's flag that keeps a library loaded after `dlclose`. Node has no name for it. */
const RTLD_NODELETE = 0x1000;

const libraries: Record<AddonName, string> = { core: 'libtorch_cpu.so', cuda: 'libtorch_cuda.so' };

function cannotLoad(file: string, cause: unknown): SetupError {
  const message = `Fulmen could not load ${file}: ${messageOf(cause)}\nRun \`npx fulmen doctor\` to see why.`;
  return new SetupError(message, { cause });
}

/** Node opens only addons, and closes anything else at once. `RTLD_NODELETE` makes the library stay. */
function openLibrary(file: string): void {
  try {
    process.dlopen({ exports: {} }, file, constants.dlopen.RTLD_LAZY | RTLD_NODELETE);
  } catch (error) {
    if (!messageOf(error).includes('did not self-register')) throw cannotLoad(file, error);
  }
}

/** `RTLD_NOW` makes a symbol that libtorch lacks an error here, and not the end of the process later. */
function openAddon(file: string): unknown {
  const module = { exports: {} };
  try {
    process.dlopen(module, file, constants.dlopen.RTLD_NOW);
  } catch (error) {
    throw cannotLoad(file, error);
  }
  return module.exports;
}

/**
 * Loads libtorch if need be, and returns the exports of a new instance of the addon. `require` would hand
 * one cached instance to every jest file; this way each evaluation of Fulmen has a state of its own.
 */
export function loadAddon(name: AddonName): unknown {
  checkPlatform();
  const libtorch = requireLibtorch();
  const addon = requireAddon(name, libtorch);
  openLibrary(path.join(libtorch.folder, 'lib', libraries[name]));
  return openAddon(addon.file);
}
