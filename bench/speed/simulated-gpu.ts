// Puts peers on the simulated CUDA runtime, over the libtorch of the reference Python.
import { execFileSync } from 'node:child_process';
import path from 'node:path';
import { packageRoot } from '#lib/runtime/index';
import { referencePython } from '../../scripts/support/python';
import { simulatorEnvironment } from '../../test/cuda-simulator/build';

async function prepare(): Promise<Record<string, string>> {
  const locate = path.join(packageRoot, 'scripts', 'support', 'torch-folder.py');
  const LIBTORCH = execFileSync(await referencePython(), [locate], { encoding: 'utf8' }).trim();
  execFileSync(process.execPath, [path.join(packageRoot, 'dist', 'cli', 'main.js'), 'setup', '--cuda'], {
    env: { ...process.env, LIBTORCH },
    stdio: ['ignore', 2, 2],
  });
  return simulatorEnvironment(LIBTORCH, 1);
}

let variables: Promise<Record<string, string>> | undefined;

/** The variables that give a peer one simulated GPU. The first call builds what is missing. */
export const simulatedGpu = (): Promise<Record<string, string>> => (variables ??= prepare());
