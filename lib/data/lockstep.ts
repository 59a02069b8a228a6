// Reads several loaders side by side, for a CombinedLoader that is iterated by hand and for the Trainer's loops.
import type { Step, Task } from '../common/task';

/** How a {@link CombinedLoader} goes through loaders of different lengths. */
export type CombinationMode = 'min_size' | 'max_size_cycle' | 'max_size' | 'sequential';

/** The modes in which a batch holds one batch of each loader. */
export type LockstepMode = Exclude<CombinationMode, 'sequential'>;

/** How many batches loaders of these `lengths` give together. `Infinity` stands for an unknown length. */
export function combinedLength(mode: CombinationMode, lengths: readonly number[]): number {
  if (mode === 'sequential') return lengths.reduce((sum, length) => sum + length, 0);
  return mode === 'min_size' ? Math.min(...lengths) : Math.max(...lengths);
}

/** Loaders by number. Each method gives a batch, or `null` at the loader's end. */
export interface Sources<Batch> {
  readonly count: number;
  next(index: number): Step<Batch | null>;
  /** Starts the loader again, and reads from it. */
  restart(index: number): Step<Batch | null>;
}

/** One pass over several loaders. */
export class Lockstep<Batch> {
  readonly #ended = new Set<number>();

  /** With `keepsCycling`, loaders start again even when all have ended, because the caller counts the batches. */
  constructor(
    private readonly mode: LockstepMode,
    private readonly sources: Sources<Batch>,
    private readonly keepsCycling = false,
  ) {}

  /** A batch of each loader, or `undefined` after the last. Under `max_size`, a loader that has ended gives `null`. */
  *next(): Task<(Batch | null)[] | undefined> {
    const { mode, sources } = this;
    const batches: (Batch | null)[] = [];
    for (let index = 0; index < sources.count; index++) {
      let batch = yield* sources.next(index);
      if (!batch) {
        const isLast = this.#ended.add(index).size === sources.count;
        if (mode === 'min_size' || (isLast && !this.keepsCycling)) return undefined;
        if (mode === 'max_size_cycle' && !(batch = yield* sources.restart(index))) return undefined;
      }
      batches.push(batch);
    }
    return batches;
  }
}
