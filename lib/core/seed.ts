// One call that makes a program's random numbers repeatable.
import { describe } from '../common/values';
import { manualSeed } from '../tensor';

/**
 * Seeds initial weights, dropout and the shuffling of loaders, and returns the seed. Without one it reads
 * `PL_GLOBAL_SEED`, or takes 0. `Math.random` cannot be seeded. `workers` is implied: loaders always follow it.
 */
export function seedEverything(
  seed?: number | { seed?: number; workers?: boolean },
  _options?: { workers?: boolean },
): number {
  const chosen = (typeof seed === 'object' ? seed?.seed : seed) ?? Number(process.env.PL_GLOBAL_SEED ?? 0);
  if (!Number.isSafeInteger(chosen) || chosen < 0) {
    throw new RangeError(
      `seedEverything: the seed must be a whole number from 0 up, received ${describe(chosen)}.`,
    );
  }
  manualSeed(chosen);
  return chosen;
}
