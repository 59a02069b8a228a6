// One pass over a loader, or for training over several at once, of which the shorter ones start again.
import { MisconfigurationError } from '../../common/errors';
import { wait, type Task } from '../../common/task';
import type { Profiler } from '../../core';
import type { DataFeed, Epoch, LoadedBatch } from '../../data';
import type { Strategy } from '../../strategies';

/** What a pass goes over. */
export interface Plan {
  feeds: readonly DataFeed[];
  /** Gives one batch of each loader the shape in which the loaders came. */
  combine: (batches: unknown[]) => unknown;
  epoch: number;
  /** At most this many batches. */
  length: number;
  /** For training: how many batches are done, and which loaders have run out in this epoch. */
  training?: { done: number; lapped: Set<number> };
}

/** A batch that has been read. Its tensors are made by `collate`, in the scope that is open then. */
export interface Fetched {
  collate(): unknown;
  /** Its samples' places in the first loader's dataset, or `null` for a stream. */
  indices: readonly number[] | null;
  /** Whether the pass ends with it. For evaluation data with no length, that is not known. */
  isLast: boolean;
}

/** The message for a loader with no batches. */
export function emptyLoader(call: string, hook: string): string {
  return `${call}: ${hook} is empty. Check that its dataset has samples, and with dropLast at least batchSize of them.`;
}

/** One pass. It must be closed. */
export class Pass {
  readonly #epochs: Epoch[] = [];
  /** Training data with no length is read one batch ahead, so that the last batch can close its window. */
  readonly #looksAhead: boolean;
  #count: number;

  constructor(
    private readonly parts: { strategy: Strategy; profiler: Profiler | undefined },
    private readonly plan: Plan,
  ) {
    this.#count = plan.training?.done ?? 0;
    this.#looksAhead = Boolean(plan.training) && plan.feeds.some(({ length }) => length === undefined);
  }

  /** The next batch, or `undefined` after the last. In training, all ranks get the same answer. */
  *next(): Task<Fetched | undefined> {
    const { profiler, strategy } = this.parts;
    const { feeds, combine, length, training } = this.plan;
    if (this.#count >= length) return undefined;
    const action = training ? 'trainDataloaderNext' : 'evaluationDataloaderNext';
    profiler?.start(action);
    const batches: LoadedBatch[] = [];
    for (let i = 0; i < feeds.length; i++) {
      let batch = yield* wait((this.#epochs[i] ?? this.#open(i)).next());
      if (!batch && feeds.length > 1) batch = yield* wait(this.#open(i).next());
      if (batch) batches.push(batch);
    }
    profiler?.stop(action);
    if (batches.length < feeds.length) {
      if (!training || this.#count > 0) return undefined;
      throw new MisconfigurationError(emptyLoader('Trainer.fit', 'trainDataloader'));
    }

    let isLast = ++this.#count >= length;
    if (training && this.#looksAhead && !isLast) {
      for (const [i, epoch] of this.#epochs.entries())
        if (!(yield* wait(epoch.hasNext()))) training.lapped.add(i);
      isLast = strategy.reduceBooleanDecision(training.lapped.size === feeds.length, false);
    }
    return {
      collate: () => combine(batches.map((batch) => batch.collate())),
      indices: batches[0].indices,
      isLast,
    };
  }

  /** Closes what the loaders opened. */
  *close(): Task {
    for (const epoch of this.#epochs.splice(0)) yield* wait(epoch.close());
  }

  #open(index: number): Epoch {
    return (this.#epochs[index] = this.plan.feeds[index].open(this.plan.epoch));
  }
}
