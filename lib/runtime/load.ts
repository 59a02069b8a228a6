// Loads libtorch and the addons into this process.
import { constants } from 'node:os';
import path from 'node:path';
import { codeOf, messageOf } from '../common/errors';
import { requireAddon, type AddonName } from './addons';
import { failureOf, SetupError } from './errors';
import { isRestricted } from './files';
import { inspectLibtorch, requireLibtorch, type Libtorch } from './libtorch';
import { checkPlatform, hasNvidiaDriver, mappedFiles } from './platform';

/** glibc's flag that keeps a library loaded after `dlclose`. Node has no name for it. */
const RTLD_NODELETE = 0x1000;

const cpuLibrary = 'libtorch_cpu.so';
const cudaLibrary = 'libtorch_cuda.so';

function cannotLoad(file: string, cause: unknown): SetupError {
  if (codeOf(cause) === 'ERR_DLOPEN_DISABLED') {
    const message =
      'Fulmen is a native addon, and this process may load none. Start Node with --allow-addons, and without --no-addons.';
    return new SetupError(message, { cause });
  }
  const message = `Fulmen could not load ${file}: ${messageOf(cause)}. Its files may be damaged or incomplete: remove or reinstall them, then run \`npx fulmen setup\`.`;
  return new SetupError(message, { cause });
}

/** Node opens only addons, and closes anything else at once. `RTLD_NODELETE` makes the library stay. */
function openLibrary({ folder }: Libtorch, name: string): void {
  const file = path.join(folder, 'lib', name);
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

/** The libtorch of this process, and why its CUDA libraries are not loaded when they are not. */
interface Runtime {
  libtorch: Libtorch;
  cudaObstacle?: string;
}

/** What an earlier instance of Fulmen has loaded. A second libtorch would abort the process. */
function loadedRuntime(): Runtime | undefined {
  const files = mappedFiles();
  const [cpu, cuda] = [cpuLibrary, cudaLibrary].map((name) =>
    files.find((file) => path.basename(file) === name),
  );
  const library = cuda ?? cpu;
  const libtorch = inspectLibtorch(library && path.dirname(path.dirname(library)), 'this process');
  if (!libtorch) return undefined;
  if (cuda) return { libtorch };
  const tooLate = 'This process loaded libtorch without CUDA, which cannot be added later.';
  return { libtorch, cudaObstacle: findCudaObstacle(libtorch) ?? tooLate };
}

/** Why CUDA should not be loaded from `libtorch`. `FULMEN_CUDA` is 0 for never, and 1 to need no driver. */
function findCudaObstacle(libtorch: Libtorch): string | undefined {
  const { FULMEN_CUDA } = process.env;
  if (FULMEN_CUDA === '0') return 'FULMEN_CUDA is 0.';
  if (FULMEN_CUDA !== '1' && !hasNvidiaDriver()) {
    const hint = isRestricted()
      ? " Under Node's permission model, set FULMEN_CUDA to 1 where there is one."
      : '';
    return `No NVIDIA driver was found.${hint}`;
  }
  if (libtorch.flavour !== 'cuda') {
    return `The libtorch in ${libtorch.folder} has no CUDA libraries. Run \`npx fulmen setup --cuda\`.`;
  }
  return failureOf(() => requireAddon('cuda', libtorch));
}

/** After one seed or one backward pass, libtorch has settled for good whether it has CUDA. So CUDA comes first. */
function loadRuntime(): Runtime {
  checkPlatform();
  const libtorch = requireLibtorch();
  requireAddon('core', libtorch);
  const cudaObstacle = findCudaObstacle(libtorch) ?? failureOf(() => openLibrary(libtorch, cudaLibrary));
  openLibrary(libtorch, cpuLibrary);
  return { libtorch, cudaObstacle };
}

let runtime: Runtime | undefined;

function currentRuntime(): Runtime {
  return (runtime ??= loadedRuntime() ?? loadRuntime());
}

/** Why this process has no CUDA libraries, as a sentence for the user; `undefined` when it has them. */
export function cudaObstacle(): string | undefined {
  return currentRuntime().cudaObstacle;
}

/**
 * Loads libtorch if need be, and returns the exports of a new instance of the addon. `require` would hand
 * one cached instance to every jest file; this way each evaluation of Fulmen has a state of its own.
 */
export function loadAddon(name: AddonName): unknown {
  const { libtorch, cudaObstacle } = currentRuntime();
  if (name === 'cuda' && cudaObstacle) throw new SetupError(`CUDA is not available. ${cudaObstacle}`);
  return openAddon(requireAddon(name, libtorch).file);
}
