// Calls operators with well-typed but senseless arguments, and lists the calls that end the process.
// `tsx scripts/fuzz-ops.ts [calls per overload] [seed] [pattern]`. What it finds belongs in
// native/core/preconditions.cpp or, for an internal kernel, in lib/tensor/dispatch/unchecked.ts.
// Each operator draws from its own stream, so a finding repeats.
import { spawnSync } from 'node:child_process';
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { torch } from 'fulmen';
import { describe } from '#lib/common/values';
import { native, type SchemaEntry } from '#lib/tensor/native';

const [calls = '40', seed = '0', pattern = '^[^_]', journal, from = '0'] = process.argv.slice(2);
const names = [...native.operatorNames()].filter((name) => new RegExp(pattern).test(name)).sort();

/** A small linear congruential generator: `pick` needs to be repeatable, not good. */
function picker(text: string): <T>(choices: readonly T[]) => T {
  let state = [...text].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0), 7);
  return (choices) => choices[((state = Math.imul(state, 1664525) + 1013904223) >>> 12) % choices.length];
}

function draw(pick: ReturnType<typeof picker>, rank: number, { type, size, optional }: SchemaEntry): unknown {
  const extreme = pick([7, 7, 1000, 2 ** 31, -(2 ** 31), 2n ** 63n - 1n, -(2n ** 63n)]);
  const int = (): number | bigint => pick([0, 0, 1, 1, 1, 2, 2, 3, -1, -1, -2, extreme]);
  const tensor = (): torch.Tensor => {
    const shape = Array.from({ length: pick([rank, rank, rank, 0, 1, 2]) }, () =>
      pick([2, 2, 2, 2, 3, 1, 0]),
    );
    const dtype = pick([
      'float32',
      'float32',
      'float32',
      'float32',
      'int64',
      'int64',
      'bool',
      'float64',
    ] as const);
    return torch.full(shape, pick([0, 1, 1, 2, -1, 1e6, -(2n ** 63n)]), { dtype });
  };
  const single: Partial<Record<string, () => unknown>> = {
    Tensor: tensor,
    'Tensor?': () => (pick([true, false]) ? tensor() : null),
    int,
    float: () => pick([0, 0.5, 1, 2, -1, NaN, Infinity]),
    Scalar: () => pick([0, 1, 2, -1, 0.5, NaN, true, extreme]),
    bool: () => pick([true, false]),
    str: () => pick(['', 'mean', 'sum', 'none', 'constant', 'L', 'ij', 'linear', 'same']),
    ScalarType: () => pick(['float32', 'int64', 'bool', 'complex64']),
  };
  const item = single[type.replace(/\[]$/, '')];
  if (!item || (optional && pick([true, false]))) return null;
  return type.endsWith('[]')
    ? Array.from({ length: pick([size || rank, size || rank, 0, 1, 2, 4]) }, item)
    : item();
}

/** In the child: notes each call in the journal before making it. */
function exercise(file: string, start: number): void {
  process.removeAllListeners('warning');
  const descriptor = openSync(file, 'w');
  for (let index = start; index < names.length; index++) {
    const name = names[index];
    const pick = picker(name + seed);
    for (const { overload, parameters } of native.overloads(name)) {
      const run = torch.ops.aten[name]?.[overload || 'default'];
      if (!run || parameters.some(({ keywordOnly, written }) => keywordOnly && written)) continue;
      for (let i = 0; i < Number(calls); i++) {
        torch.scope(() => {
          const rank = pick([1, 2, 2, 3, 3, 4, 5]);
          const args = parameters
            .filter(({ keywordOnly }) => !keywordOnly)
            .map((entry) => draw(pick, rank, entry));
          const text = `${index} ${name}.${overload}(${args.map((value) => describe(value)).join(', ')})\n`;
          writeSync(descriptor, text, 0);
          try {
            run(...args);
          } catch {
            // An error is the right answer to most of these calls.
          }
        });
      }
    }
  }
  closeSync(descriptor);
}

/** In the parent: restarts the child after the operator that ended it. */
function supervise(): void {
  const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-fuzz-'));
  const file = path.join(folder, 'journal');
  const command = [process.execPath, ...process.execArgv, process.argv[1], calls, seed, pattern, file];
  for (let start = 0; start < names.length;) {
    // The limit on data makes a huge result an error, and not a threat to the machine.
    const limited = ['-c', 'ulimit -d 3000000 && exec "$@"', 'sh', ...command, String(start)];
    const { status, signal } = spawnSync('sh', limited, {
      stdio: 'ignore',
      timeout: 15_000,
      killSignal: 'SIGKILL',
    });
    if (status === 0) break;
    const [last] = readFileSync(file, 'utf8').split('\n');
    const reached = parseInt(last);
    // Only an operator that used up a whole turn by itself is stuck.
    const wasProgressing = signal === 'SIGKILL' && reached > start;
    start = wasProgressing ? reached : reached + 1;
    if (wasProgressing) continue;
    console.log(signal ?? status, last);
    process.exitCode = 1;
  }
  rmSync(folder, { recursive: true });
}

if (journal) exercise(journal, Number(from));
else supervise();
