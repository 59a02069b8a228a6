// One pass over a loader, or over several in lockstep.
import { MisconfigurationError } from '../../common/errors';
import { wait, type Eventually, type Step, type Task } from '../../common/task';
import { isThenable } from '../../common/values';
import { warnOnce } from '../../common/warn';
import type { Profiler } from '../../core';
import type { DataFeed, Epoch, LoadedBatch } from '../../data';
import { hasStreamState } from '../../data/feed-state';
import { Lockstep, type LockstepMode, type Sources } from '../../data/lockstep';
import type { Strategy } from '../../strategies';
import { Interruption, type DataWaits } from './data-waits';

/** What a pass goes over. */
export interface PassPlan {
  feeds: readonly DataFeed[];
  /** How many replicas take a batch each. `feeds` then has all loaders for the first, all for the second, and so on. */
  replicas?: number;
  mode: LockstepMode;
  /** Gives one batch of each loader the shape in which the loaders came. */
  combine: (batches: unknown[]) => unknown;
  epoch: number;
  /** At most this many batches. */
  length: number;
  /** For training: how many batches of the epoch are done. */
  done?: number;
  /** For evaluation: which of the epoch's passes over this loader it is. */
  lap?: number;
}

/** A batch that has been read. Its tensors are made by `collate`. */
export interface Fetched {
  collate: (replica?: number) => unknown;
  /** How many replicas it holds a batch for. */
  replicas: number;
  /** Its samples' places in the first loader's dataset, or `null` for a stream. */
  indices: readonly number[] | null;
  /** Whether the pass ends with it. For evaluation data with no length, that is not known. */
  isLast: boolean;
}

/** What ranks tell each other after reading a training batch. */
const Read = { isLast: 1, ranOut: 2, waited: 4 } as const;

/** The message for a loader with no batches. */
export function emptyLoader(call: string, hook: string): string {
  return `${call}: ${hook} is empty. Check that its dataset has samples, and with dropLast at least batchSize of them.`;
}

/** One pass. It must be closed. */
export class Pass {
  readonly #epochs: Epoch[] = [];
  readonly #lockstep: Lockstep<LoadedBatch>;
  readonly #isTraining: boolean;
  /** Training data with no length is read one batch ahead, so that the last batch can close its window. */
  readonly #looksAhead: boolean;
  /**
   * Whether ranks meet after each read. They must where one may run out, or may wait: the others would otherwise
   * block in the step, where no request to stop reaches them. The first batch shows whether any rank waits.
   */
  #meets: boolean;
  #isFirst = true;
  #hasWaited: boolean;
  #count: number;

  constructor(
    private readonly parts: { strategy: Strategy; waits: DataWaits; profiler: Profiler | undefined },
    private readonly plan: PassPlan,
  ) {
    this.#count = plan.done ?? 0;
    this.#meets = this.#isTraining = plan.done !== undefined;
    this.#looksAhead = this.#isTraining && plan.feeds.some(({ length }) => length === undefined);
    this.#hasWaited = plan.feeds.some(({ isStream }) => isStream);
    const { feeds, mode, epoch, lap } = plan;
    const read = (loaded: Eventually<LoadedBatch | null>): Step<LoadedBatch | null> => {
      this.#hasWaited ||= isThenable(loaded);
      return parts.waits.forData(loaded);
    };
    const sources: Sources<LoadedBatch> = {
      count: feeds.length,
      next: (i) =>
        read((this.#epochs[i] ??= lap ? feeds[i].openLap(epoch, lap) : feeds[i].open(epoch)).next()),
      restart: (i) => read((this.#epochs[i] = feeds[i].openLap(epoch, feeds[i].lap + 1)).next()),
    };
    // A resumed pass has not seen which loaders have ended, so training finds the end of a cycle by other means.
    this.#lockstep = new Lockstep(
      mode,
      sources,
      this.#isTraining && mode === 'max_size_cycle' && feeds.length > 1,
    );
  }

  /** The next batch, or `undefined` after the last. In training, all ranks get the same answer. */
  *next(): Task<Fetched | undefined> {
    const { profiler, strategy, waits } = this.parts;
    const { combine, length, replicas = 1 } = this.plan;
    if (this.#count >= length) return undefined;
    const action = this.#isTraining ? 'trainDataloaderNext' : 'evaluationDataloaderNext';
    const batches: (LoadedBatch | null)[] = [];
    let flags: number;
    profiler?.start(action);
    try {
      flags = yield* this.#read(batches);
    } catch (error) {
      if (this.#isTraining && error instanceof Interruption) yield* waits.agree(true);
      throw error;
    } finally {
      profiler?.stop(action);
    }
    if (this.#meets && strategy.worldSize > 1) flags = yield* this.#meet(flags);
    if (flags & Read.ranOut) {
      if (!this.#isTraining || this.#count > 0) return undefined;
      throw new MisconfigurationError(emptyLoader('Trainer.fit', 'trainDataloader'));
    }
    const each = batches.length / replicas;
    return {
      collate: (replica = 0) =>
        combine(batches.slice(replica * each, (replica + 1) * each).map((batch) => batch && batch.collate())),
      replicas,
      indices: batches[0]?.indices ?? null,
      isLast: ++this.#count >= length || (flags & Read.isLast) !== 0,
    };
  }

  /** Closes what the loaders opened. */
  *close(): Task {
    for (const epoch of this.#epochs.splice(0)) yield* this.parts.waits.forClosing(epoch.close());
  }

  /** Adds a batch of each loader to `batches`, and gives this rank's flags. */
  *#read(batches: (LoadedBatch | null)[]): Task<number> {
    const { feeds, length } = this.plan;
    const read = yield* this.#lockstep.next();
    if (!read) return Read.ranOut;
    batches.push(...read);
    if (this.#count + 1 >= length) return 0;
    if (this.#looksAhead && !(yield* this.#goesOn())) return Read.isLast;
    if (feeds.length > 1) yield* this.#takeEnds();
    return 0;
  }

  /** The epoch ends when the first of the loaders, or else the last, comes to the end of its first lap. */
  *#goesOn(): Task<boolean> {
    const needsAll = this.plan.mode === 'min_size';
    for (const [i, feed] of this.plan.feeds.entries()) {
      const hasNext = feed.lap === 0 && (yield* this.parts.waits.forData(this.#epochs[i].hasNext()));
      if (hasNext !== needsAll) return hasNext;
    }
    return needsAll;
  }

  /**
   * Moves each stream that has given its last batch on to its end. Its own state may look the same there as at its
   * start, so a run that resumed from that alone would miss the start of the next lap.
   */
  *#takeEnds(): Task {
    const { waits } = this.parts;
    for (const [i, feed] of this.plan.feeds.entries()) {
      if (!feed.isStream || !hasStreamState(feed.stateDict())) continue;
      const epoch = this.#epochs[i];
      if (!(yield* waits.forData(epoch.hasNext()))) yield* waits.forData(epoch.next());
    }
  }

  *#meet(own: number): Task<number> {
    const flags = yield* this.parts.waits.agree(false, own | (this.#hasWaited ? Read.waited : 0));
    this.#meets = (flags & Read.waited) !== 0;
    if (this.#isFirst) yield* this.#checkSameOrder();
    this.#isFirst = false;
    return flags;
  }

  *#checkSameOrder(): Task {
    const own = JSON.stringify(this.plan.feeds.map(({ orderStart }) => orderStart));
    if ((yield* wait(this.parts.strategy.allGatherObject(own))).every((other) => other === own)) return;
    warnOnce(
      "Trainer.fit: the ranks' samplers give different indices, and the Trainer divides those among the ranks, so " +
        'some samples are never seen. If the sampler gives one share, set useDistributedSampler: false. If it ' +
        'shuffles, use the seed that order(context) is given.',
    );
  }
}
