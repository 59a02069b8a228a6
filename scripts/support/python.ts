// The Python that interop tests compare with: a virtual environment in the user's cache.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { cacheRoot, packageRoot } from '#lib/runtime/index';
import { withLock } from '#lib/runtime/setup/lock';
import { run } from '#lib/runtime/setup/programs';

const requirementsFile = path.join(packageRoot, 'test', 'interop', 'requirements.txt');

/** `FULMEN_PYTHON`, or else the cached environment, made or brought up to date first. */
export async function referencePython(): Promise<string> {
  if (process.env.FULMEN_PYTHON) return process.env.FULMEN_PYTHON;
  // pip compiles nothing, so Python must save the bytecode of what it imports, or each start takes 10 s longer.
  delete process.env.PYTHONDONTWRITEBYTECODE;
  const folder = path.join(cacheRoot(), 'interop');
  const python = path.join(folder, 'bin', 'python');
  const installedFile = path.join(folder, 'installed.txt');
  const requirements = readFileSync(requirementsFile, 'utf8');

  await withLock(folder, undefined, async (signal) => {
    const usable = existsSync(python) && existsSync(installedFile);
    if (usable && readFileSync(installedFile, 'utf8') === requirements) return;
    console.error(`Installing PyTorch and Lightning into ${folder} (about 6 GB)`);
    if (!usable) await run(['python3', '-m', 'venv', '--clear', folder], { signal });
    await run([python, '-m', 'pip', 'install', '--quiet', '--no-compile', '-r', requirementsFile], {
      signal,
    });
    writeFileSync(installedFile, requirements);
  });
  return python;
}
