// Builds the simulator for one libtorch, and gives the environment that puts a process on it.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import { renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { cacheRoot, packageRoot } from '#lib/runtime/index';

const sources = path.join(packageRoot, 'test', 'cuda-simulator', 'native');

/** libtorch opens the driver by this name, and so finds the simulator. */
const LIBRARY = 'libcuda.so.1';
const ADDON = 'simulator.node';

/** The entry points of the libraries that need a GPU. */
const SIMULATED = /^(__cuda|cuda[A-Z]|cu[A-Z]|cublas|cudnn|cufft|cusolver|cusparse|nccl)/;
/** Those that only name an error work without one. */
const KEPT = /^(?!cu[A-Z]).*(Get(Error|Status)(String|Name))$/;

const filesIn = (folder: string): string[] =>
  existsSync(folder) ? readdirSync(folder).map((name) => path.join(folder, name)) : [];

/** A definition that does nothing and succeeds, for every such entry point that libtorch calls. */
function noOps(libtorch: string): string {
  const libraries = filesIn(path.join(libtorch, 'lib')).filter((file) => file.endsWith('.so'));
  const listing = execFileSync('nm', ['--dynamic', '--undefined-only', ...libraries], {
    encoding: 'utf8',
    maxBuffer: Infinity,
  });
  const names = new Set(Array.from(listing.matchAll(/ U (\w+)/g), ([, name]) => name));
  // They are weak, so the simulator's own definitions replace them.
  const aliases = [...names, 'cuInit']
    .filter((name) => SIMULATED.test(name) && !KEPT.test(name))
    .map((name) => `long ${name}(void) __attribute__((weak, alias("succeed")));`);
  return ['static long succeed(void) { return 0; }', ...aliases, ''].join('\n');
}

function compile(libtorch: string, folder: string): void {
  const run = (compiler: string, ...args: string[]) =>
    execFileSync(compiler, ['-fPIC', ...args], { cwd: folder, stdio: ['ignore', 2, 2] });
  const roots = [...filesIn(path.join(libtorch, '..', 'nvidia')), process.env.CUDA_HOME ?? []].flat();
  const headers = [...roots, path.join(packageRoot, 'node_modules', 'node-api-headers')];
  const cpp = ['-std=c++20', '-O1', '-Wall', '-Wextra', '-shared'].concat(
    headers.flatMap((root) => ['-isystem', path.join(root, 'include')]),
  );
  const addon = path.join(sources, 'addon.cpp');
  // As one unit, the headers are read once.
  const unit = filesIn(sources).filter((file) => file.endsWith('.cpp') && file !== addon);
  writeFileSync(path.join(folder, 'unit.cpp'), unit.map((file) => `#include "${file}"\n`).join(''));
  writeFileSync(path.join(folder, 'no-ops.c'), noOps(libtorch));
  run('cc', '-c', 'no-ops.c');
  run('c++', ...cpp, 'unit.cpp', 'no-ops.o', `-Wl,-soname,${LIBRARY},-Bsymbolic`, '-o', LIBRARY);
  run('c++', ...cpp, addon, LIBRARY, '-o', ADDON);
}

/** The folder of the build for `libtorch`, which is kept in the user's cache. */
function build(libtorch: string): string {
  const cudaLibrary = path.join(libtorch, 'lib', 'libtorch_cuda.so');
  if (!existsSync(cudaLibrary))
    throw new Error(`The CUDA simulator needs a libtorch for CUDA: there is no ${cudaLibrary}.`);
  const hash = createHash('sha256').update(`${statSync(cudaLibrary).size}`);
  for (const file of [...filesIn(sources), path.join(sources, '..', 'build.ts')])
    hash.update(readFileSync(file));
  const folder = path.join(cacheRoot(), 'cuda-simulator', hash.digest('hex').slice(0, 16));
  if (existsSync(folder)) return folder;

  mkdirSync(path.dirname(folder), { recursive: true });
  const draft = mkdtempSync(`${folder}-`);
  try {
    compile(libtorch, draft);
    if (!existsSync(folder)) renameSync(draft, folder);
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return folder;
}

/** The variables that give a process of Node or Python `gpus` simulated GPUs. Its children inherit them. */
export function simulatorEnvironment(libtorch: string, gpus = 2): Record<string, string> {
  const LIBTORCH = path.resolve(libtorch);
  const folder = build(LIBTORCH);
  return {
    LIBTORCH,
    FULMEN_CUDA: '1',
    // The simulated cuDNN plans no attention, so half precision takes libtorch's flash kernel.
    TORCH_CUDNN_SDPA_DEPRIORITIZED: '1',
    // Kernels that libtorch compiles as it runs stay out of the user's cache.
    USE_PYTORCH_KERNEL_CACHE: '0',
    LD_PRELOAD: path.join(folder, LIBRARY),
    CUDA_SIMULATOR: path.join(folder, ADDON),
    CUDA_VISIBLE_DEVICES: Array.from({ length: gpus }, (_, index) => index).join(),
  };
}
