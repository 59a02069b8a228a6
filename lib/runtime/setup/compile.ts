// Compiles an addon with cmake-js, when no built one matches the libtorch and the sources at hand.
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { messageOf } from '../../common/errors';
import { availableCores } from '../../process/cores';
import {
  buildFolder,
  compiledFile,
  findAddon,
  stampFile,
  type Addon,
  type AddonName,
  type Stamp,
} from '../addons';
import { SetupError } from '../errors';
import type { Libtorch } from '../libtorch';
import { packageRoot } from '../paths';
import { cpuPluginPaths } from '../pjrt-plugins';
import { withLock } from './lock';
import { findBuildTools, run } from './programs';

/** A compiler that reads libtorch's headers takes about this much memory. */
const bytesPerJob = 2 * 2 ** 30;

/** A digest of all that the addons are compiled from. */
export function sourcesDigest(): string {
  const native = readdirSync(path.join(packageRoot, 'native'), { recursive: true, encoding: 'utf8' });
  const sources = native.filter((file) => /\.(cpp|h|hpp)$/.test(file)).map((file) => `native/${file}`);
  const hash = createHash('sha256');
  for (const file of ['CMakeLists.txt', ...sources.sort()]) {
    hash.update(`${file}\0`).update(readFileSync(path.join(packageRoot, file)));
  }
  return hash.digest('hex');
}

function checkBuildTools(name: AddonName, { version }: Libtorch): void {
  const missing = Object.entries(findBuildTools()).flatMap(([tool, found]) => (found ? [] : [tool]));
  if (missing.length === 0) return;
  throw new SetupError(
    `No built ${name} addon fits this machine and libtorch ${version}, and compiling one takes ` +
      `${missing.join(', ')}. Install what is missing (\`apt install g++ cmake ninja-build\`) and try again.`,
  );
}

function jobs(): number {
  const chosen = Number(process.env.CMAKE_BUILD_PARALLEL_LEVEL);
  if (chosen >= 1) return chosen;
  const memory = Math.min(os.totalmem(), process.constrainedMemory() || Infinity);
  return Math.max(1, Math.min(availableCores(), Math.floor(memory / bytesPerJob)));
}

/** How {@link buildAddon} departs from an ordinary build. */
export interface BuildOptions {
  /** CMake's build folder. */
  folder?: string;
  /** CMake's variables, such as those that choose another compiler. */
  variables?: Record<string, string>;
  signal?: AbortSignal;
}

/** Runs CMake, and stamps the addon that it makes. */
export async function buildAddon(
  name: AddonName,
  libtorch: Libtorch,
  { folder = buildFolder, variables, signal }: BuildOptions,
): Promise<Addon> {
  const stamp: Stamp = { libtorch: name === 'xla' ? undefined : libtorch.version, sources: sourcesDigest() };
  const file = compiledFile(name, folder);
  // An addon with no stamp is what an interrupted linker leaves, and make would take it for finished.
  if (!existsSync(stampFile(file))) rmSync(file, { force: true });
  // CMake refuses a cache from another folder or generator. The compiled objects stay valid without it.
  rmSync(path.join(folder, 'CMakeCache.txt'), { force: true });

  const cmakeJs = [process.execPath, require.resolve('cmake-js/bin/cmake-js')] as const;
  const options = ['--directory', packageRoot, '--out', folder, '--log-level', 'warn'];
  const folders = { LIBTORCH: libtorch.folder, PJRT_HEADERS: cpuPluginPaths().headers };
  const definitions = Object.entries({ ...folders, ...variables }).map(
    ([variable, value]) => `--CD${variable}=${value}`,
  );
  await run([...cmakeJs, 'configure', ...options, ...definitions], { signal });
  await run([...cmakeJs, 'build', ...options, '--target', name, '--parallel', `${jobs()}`], { signal });
  writeFileSync(stampFile(file), `${JSON.stringify(stamp)}\n`);
  return { file, stamp };
}

/** Compiles the addon into `build/Release`. Only what changed is compiled again. */
export async function compileAddon(name: AddonName, libtorch: Libtorch, signal?: AbortSignal): Promise<void> {
  checkBuildTools(name, libtorch);
  console.log(`Compiling the ${name} addon${name === 'xla' ? '' : ` against libtorch ${libtorch.version}`}`);
  try {
    await withLock(path.dirname(compiledFile(name)), signal, (signal) =>
      buildAddon(name, libtorch, { signal }),
    );
  } catch (error) {
    signal?.throwIfAborted();
    throw new SetupError(
      `Could not compile the ${name} addon (${messageOf(error)}). It takes g++ 11 or later, CMake 3.18 or ` +
        `later, libtorch 2.11 or later with its headers, and room to write in ${buildFolder}.`,
      { cause: error },
    );
  }
}

/** Whether the addon that would be loaded over `libtorch` was built from the sources as they are now. */
export function isUpToDate(name: AddonName, libtorch: Libtorch): boolean {
  return findAddon(name, libtorch)?.stamp.sources === sourcesDigest();
}
