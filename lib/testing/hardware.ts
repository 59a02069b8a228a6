// Tests that depend on hardware: faking it to check a choice, or skipping with a reason.
import { checkOptions } from '../common/arguments';
import { describe, isThenable } from '../common/values';
import { deviceCount, unavailableReason } from '../tensor/cuda';
import { overrideDeviceCount } from '../tensor/cuda/devices';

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
    overrideDeviceCount(faked.at(-1)?.count);
  };
  let result: T | undefined;
  faked.push(own);
  overrideDeviceCount(count);
  try {
    return (result = fn());
  } finally {
    if (isThenable(result)) result.then(restore, restore);
    else restore();
  }
}

/** What a test needs. */
export interface Requirements {
  minGpus?: number;
}

/** The type of the test runner's global `test`, where its types are installed. */
export type TestFunction = typeof globalThis extends { test: infer Test }
  ? Test
  : (name: string, fn: () => unknown, timeout?: number) => void;

type Declare = (name: string, ...rest: unknown[]) => void;
type Skip = Declare & { each(...table: unknown[]): Declare };

/**
 * Jest's `test` if this machine meets the requirements, and otherwise a skip whose name gives the reason.
 * With `FULMEN_REQUIRE_GPUS=n`, skipping a test that needs at most `n` GPUs is an error.
 */
export function runIf(requirements: Requirements): TestFunction {
  checkOptions('runIf', requirements, ['minGpus']);
  const test = Reflect.get(globalThis, 'test') as { skip: Skip } | undefined;
  if (!test) throw new Error("runIf: there is no global 'test'. Call it in a file that jest runs.");
  const { minGpus = 0 } = requirements;
  if (deviceCount() >= minGpus) return test as TestFunction;

  const reason = `needs ${minGpus} GPU${minGpus > 1 ? 's' : ''}, found ${deviceCount()}`;
  const { FULMEN_REQUIRE_GPUS } = process.env;
  if (Number(FULMEN_REQUIRE_GPUS) >= minGpus) {
    const why = unavailableReason() ?? '';
    throw new Error(
      `runIf: FULMEN_REQUIRE_GPUS is ${FULMEN_REQUIRE_GPUS}, so a test that ${reason}, may not be skipped. ${why}`,
    );
  }
  const withReason =
    (declare: Declare): Declare =>
    (name, ...rest) =>
      declare(`${name} (${reason})`, ...rest);
  const skip: Skip = Object.assign(withReason(test.skip), {
    each: (...table: unknown[]) => withReason(test.skip.each(...table)),
  });
  return Object.assign(skip, { skip, only: skip }) as unknown as TestFunction;
}
