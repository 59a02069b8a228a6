// Tests that depend on hardware: faking it to check a choice, or skipping with a reason.
import { checkOptions } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { describe, isThenable } from '../common/values';
import { devices, fulmen, setupError } from './library';
import { currentTest, skipping, type RunnerTest } from './runners';

/** The counts being faked, the one in force last. Overlapping async calls may end in any order. */
const faked: { count: number }[] = [];

/** Runs `fn` with `torch.cuda.deviceCount()` giving `count`, until its promise settles if it returns one. */
export function withDeviceCount<T>(count: number, fn: () => T): T {
  if (!Number.isSafeInteger(count) || count < 0) {
    throw new RangeError(`withDeviceCount: expected a whole number from 0 up, received ${describe(count)}.`);
  }
  const own = { count };
  const restore = (): void => {
    faked.splice(faked.indexOf(own), 1);
    devices.overrideDeviceCount(faked.at(-1)?.count);
  };
  let result: T | undefined;
  devices.overrideDeviceCount(count);
  faked.push(own);
  try {
    return (result = fn());
  } finally {
    if (isThenable(result)) result.then(restore, restore);
    else restore();
  }
}

/** What a test needs. */
export interface Requirements {
  /** That Fulmen loads, which it does not on macOS or before libtorch is installed. `minGpus` implies it. */
  libtorch?: boolean;
  /** At least this many GPUs. */
  minGpus?: number;
}

/** The type of the test runner's global `test`, where its types are installed. */
export type TestFunction = typeof globalThis extends { test: infer Test }
  ? Test
  : (name: string, fn: () => unknown, timeout?: number) => void;

function unmet({ libtorch, minGpus = 0 }: Requirements): string | undefined {
  const found = setupError ? 0 : devices.deviceCount();
  if (found < minGpus) return `needs ${minGpus} GPU${minGpus > 1 ? 's' : ''}, found ${found}`;
  return libtorch && setupError ? 'needs libtorch, which does not load here' : undefined;
}

/**
 * The `test` of jest, vitest, mocha or node:test if this machine meets the requirements, and otherwise a skip whose
 * name gives the reason. With `FULMEN_REQUIRE_GPUS=n`, skipping a test that needs at most `n` GPUs is an error.
 */
export function runIf(requirements: Requirements): TestFunction;
/** The same for a `test` or `describe` that you pass, with its own type. */
export function runIf<Test extends { skip: unknown }>(requirements: Requirements, test: Test): Test;
export function runIf(requirements: Requirements, test: unknown = currentTest()): unknown {
  checkOptions('runIf', requirements, ['libtorch', 'minGpus']);
  checkWhole('runIf', 'minGpus', requirements.minGpus ?? 0);
  if (typeof test !== 'function' || !('skip' in test)) {
    throw new TypeError(
      `runIf: expected a test runner's \`test\`, which has \`skip\`, received ${describe(test)}.`,
    );
  }
  const reason = unmet(requirements);
  if (!reason) return test;

  const { FULMEN_REQUIRE_GPUS } = process.env;
  if (Number(FULMEN_REQUIRE_GPUS) >= (requirements.minGpus || 1)) {
    const why = setupError?.message ?? fulmen.torch.cuda.unavailableReason() ?? '';
    throw new Error(
      `runIf: FULMEN_REQUIRE_GPUS is ${FULMEN_REQUIRE_GPUS}, so a test that ${reason}, may not be skipped. ${why}`,
    );
  }
  return skipping(test as RunnerTest, reason);
}
