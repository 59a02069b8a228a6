// The Python that interop tests compare with. `npm run test:interop` installs it and sets FULMEN_PYTHON.
import { execFileSync } from 'node:child_process';
import path from 'node:path';

export const referenceFolder = path.join(__dirname, '..', 'reference');

/** The path of the reference interpreter. */
export function python(): string {
  const interpreter = process.env.FULMEN_PYTHON;
  if (!interpreter) throw new Error('FULMEN_PYTHON is not set: run these tests with `npm run test:interop`.');
  return interpreter;
}

/** Runs Python with `args`, with the scripts of `test/reference` importable, and returns its output. */
export function runPython(...args: string[]): string {
  return execFileSync(python(), args, {
    encoding: 'utf8',
    env: { ...process.env, PYTHONPATH: referenceFolder },
    maxBuffer: 1 << 28,
    stdio: ['ignore', 'pipe', 'pipe'],
  });
}
