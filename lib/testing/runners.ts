// Finds the function that declares a test, under jest, vitest, mocha and node:test, and makes a skip out of it.
import { createRequire } from 'node:module';
import type * as NodeTest from 'node:test';

type Declare = (name: string, ...rest: unknown[]) => unknown;
type Table = (...table: unknown[]) => Declare;

/** What the runners' `test` functions have in common. */
export type RunnerTest = Declare & { skip: Declare & { each?: Table; for?: Table } };

const load = createRequire(__filename);

/** Chained names that choose how a test runs, and so mean nothing for one that is skipped. */
const MODIFIERS = ['skip', 'only', 'concurrent', 'sequential', 'failing', 'fails'];

/** Jest serves this module itself, even when it defines no globals. Anywhere else it is missing, or throws. */
function jestTest(): unknown {
  try {
    return (load('@jest/globals') as { test: unknown }).test;
  } catch {
    return undefined;
  }
}

/** Node would ignore a timeout in the third place, where the type of `runIf` offers it. */
function nodeTest(): unknown {
  return new Proxy((load('node:test') as typeof NodeTest).test, {
    apply(test, self, args: unknown[]): unknown {
      const [name, fn, timeout] = args;
      return Reflect.apply(test, self, typeof timeout === 'number' ? [name, { timeout }, fn] : args);
    },
  });
}

/** The `test` of the runner that this process is in. node:test leaves no sign, and runs in any process. */
export function currentTest(): RunnerTest {
  // CommonJS cannot require vitest, which keeps its exports in this global for `import.meta.vitest`.
  const {
    test,
    it,
    __vitest_index__: vitest,
  } = globalThis as { test?: unknown; it?: unknown; __vitest_index__?: { test: unknown } };
  return (test ?? it ?? vitest?.test ?? jestTest() ?? nodeTest()) as RunnerTest;
}

/** A function with the forms of `test`, each of which declares a skipped test with `reason` in its name. */
export function skipping(test: RunnerTest, reason: string): RunnerTest {
  const explained =
    (declare: Declare): Declare =>
    (name, ...rest) =>
      declare(`${name} (${reason})`, ...rest);
  const skip = explained((...args) => test.skip(...args));
  for (const modifier of MODIFIERS) Reflect.set(skip, modifier, skip);
  for (const form of ['each', 'for'] as const) {
    if (test.skip[form])
      Reflect.set(skip, form, (...table: unknown[]) => explained(test.skip[form]!(...table)));
  }
  return skip as RunnerTest;
}
