// A loader as one run reads it: this rank's share of each epoch, and a position that can be saved after any
// batch. The loader itself is never changed, so several runs can read it.
import { bindArguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { run, wait, type Eventually, type Task } from '../common/task';
import { warn } from '../common/warn';
import { hasGpu } from '../tensor/cuda/addon';
import type { DataLoader } from './data-loader';
import { asMapDataset } from './datasets';
import { Epoch } from './epoch';
import { convertState, sharesStreams, VERSION, type FeedState } from './feed-state';
import { fetcherOf, gathersWhole, IndexReader, repeatsIn } from './index-reader';
import { mixSeed, Purpose, seedOfLap } from './randomness';
import type { Collation, LanePosition, Reader, StreamPosition } from './reader';
import type { SamplerLike } from './samplers';
import { countBatches, cutSize, isDivided, planBatches, type OrderObserver, type Share } from './sharding';
import { openerOf, START, StreamReader } from './stream-reader';
import { pinning } from './transfer';
import { WorkerPool, WorkerStreamReader } from './workers';

/** The options of {@link DataLoader.feed}. */
export interface FeedOptions extends Partial<Share> {
  /** What the order and the samples' random draws derive from. Every rank needs the same. By default `loader.seed`. */
  seed?: number;
}

/** What a pass's order and random draws derive from. */
interface PassSeed {
  seed: number;
  /** The epoch that the sampler is given. */
  orderEpoch: number;
  lap: number;
}

/**
 * Opens a loader's epochs for a training or evaluation loop.
 *
 * @example
 * const feed = loader.feed({ rank, worldSize, training: true });
 * try {
 *   const epoch = feed.open(0);
 *   for (let batch; (batch = await epoch.next()); ) step(batch.collate());
 * } finally {
 *   await feed.close();
 * }
 */
export class DataFeed<Batch = unknown> {
  readonly #share: Share;
  #state: FeedState;
  /** @internal Whether repeats and laps share random streams, as they do in a run that began under format 1. */
  sharesStreams = false;
  /** @internal Whether the batches are bound for a GPU, and so are best made in pinned memory. */
  isForGpu = false;
  /** @internal The start of the order that this feed has last divided among ranks. All must have the same. */
  orderStart: readonly number[] | undefined;
  /** Whether a position was loaded, and the next pass of its epoch goes on from it. */
  #resumes = false;
  /** Whether the dataset has yet to be given the state that was loaded. */
  #owesState = false;
  #epoch: Epoch<Batch> | undefined;
  #pool: WorkerPool | undefined;
  #layout: Pick<FeedState, 'batchSize' | 'length'> | undefined;

  /** @internal */
  constructor(
    private readonly loader: DataLoader<unknown, Batch>,
    options: FeedOptions,
  ) {
    const call = 'DataLoader.feed';
    const defaults = { rank: 0, worldSize: 1, training: true, shard: true, seed: loader.seed };
    const { seed, ...share } = bindArguments<FeedOptions>(call, [options], defaults);
    checkWhole(call, 'rank', share.rank, 0, checkWhole(call, 'worldSize', share.worldSize, 1) - 1);
    this.#share = share;
    this.#state = {
      seed: checkWhole(call, 'seed', seed),
      epoch: 0,
      batches: 0,
      worldSize: share.worldSize,
      stream: null,
    };
    const isUndivided = this.isStream && share.shard && !openerOf(loader.dataset);
    if (isUndivided && share.worldSize > 1 && share.rank === 0) {
      warn(
        `DataLoader: each of the ${share.worldSize} ranks reads all that its iterable dataset gives. ` +
          'To divide the samples, pass a function of { rank, worldSize } that opens one share.',
      );
    }
  }

  /** The number of batches that this rank gets in an epoch, where that is known beforehand. */
  get length(): number | undefined {
    const { batchSampler, dataset, batchSize, dropLast } = this.loader;
    if (batchSampler) return countBatches(batchSampler, this.#share);
    const { length } = dataset as { length?: unknown };
    const divided = openerOf(dataset) && (this.#share.worldSize > 1 || this.#lanes > 1);
    if (typeof dataset === 'function' || typeof length !== 'number' || divided) return undefined;
    return (dropLast ? Math.floor : Math.ceil)(length / (batchSize ?? 1));
  }

  /** The number of batches taken in the open epoch, those before a restored position included. */
  get batches(): number {
    return this.#state.batches;
  }

  /** @internal */
  get dataset(): unknown {
    return this.loader.dataset;
  }

  /** @internal Whether the dataset is a stream, which may end before its length says. */
  get isStream(): boolean {
    return !this.loader.batchSampler;
  }

  /** @internal How often the loader has started again within the open epoch. */
  get lap(): number {
    return this.#state.lap ?? 0;
  }

  /** Starts `epoch`, or continues it if {@link loadStateDict} has just restored a position inside it. */
  open(epoch: number): Epoch<Batch> {
    checkWhole('DataFeed.open', 'epoch', epoch);
    return this.openLap(epoch, this.#resumes && this.#state.epoch === epoch ? this.lap : 0);
  }

  /** @internal Starts a pass of `epoch`. Each `lap` has another order and other random draws. */
  openLap(epoch: number, lap: number): Epoch<Batch> {
    this.loader.batchSampler?.setEpoch?.(epoch);
    return this.openSeeded(epoch, { seed: this.#state.seed, orderEpoch: epoch, lap });
  }

  /** @internal Starts a pass of `epoch` whose seed is not the feed's. */
  openSeeded(epoch: number, passSeed: PassSeed): Epoch<Batch> {
    const { loader } = this;
    const continues = this.#resumes && this.#state.epoch === epoch;
    const stream = this.isStream ? this.#streamPosition(continues) : null;
    this.#resumes = false;
    // A finished stream is not opened again, so its state is loaded in the pass after.
    this.#owesState = continues && stream !== null && stream.lanes.some(({ ended }) => ended);
    const state = (this.#state = {
      ...this.#state,
      epoch,
      lap: passSeed.lap,
      batches: continues ? this.#state.batches : 0,
      partial: continues ? this.#state.partial : undefined,
      stream,
    });

    const usable = stream ? this.#lanes : gathersWhole(loader.dataset, loader) ? 0 : Infinity;
    const threads = Math.min(loader.numWorkers, usable);
    const pool =
      threads > 0 ? (this.#pool ?? new WorkerPool(loader.dataset, this.#collation, threads)) : undefined;
    if (loader.persistentWorkers) this.#pool = pool;

    const source = this.#reader(passSeed, pool);
    const reader = loader.pinMemory ? pinning(source) : source;
    return (this.#epoch = new Epoch<Batch>(reader, loader.prefetchFactor * Math.max(1, threads), {
      taken: (read) => {
        if (read.batch) state.batches++;
        state.partial = undefined;
        state.stream = read.stream ?? null;
      },
      closed: () => (pool === this.#pool ? undefined : pool?.close()),
    }));
  }

  /** The position after the last batch that was taken. */
  stateDict(): FeedState {
    // This runs at every step. A user's sampler may count its batches by making them, and spreading objects is slow.
    const { batchSize, length } = (this.#layout ??= { batchSize: this.#batchSize, length: this.length });
    const { seed, epoch, lap, batches, partial, worldSize, stream } = this.#state;
    const version = this.sharesStreams ? 1 : VERSION;
    return { seed, epoch, lap, batches, partial, worldSize, stream, batchSize, length, version };
  }

  /**
   * Takes the seed and the position from `state`. It applies from the next {@link open}. Under another batch size
   * the epoch goes on from the same sample, with a short batch if that lies inside one.
   */
  loadStateDict(state: FeedState): void {
    const lanes = this.isStream ? this.#lanes : 0;
    this.#state = convertState(state, {
      worldSize: this.#share.worldSize,
      batchSize: this.#batchSize,
      lanes,
    });
    this.sharesStreams = sharesStreams(state);
    this.#resumes = this.#owesState = true;
  }

  /**
   * @internal Goes on after `done` batches of `epoch`: from the `saved` position, or with none by counting batches,
   * in laps if the loader `cycles`. If the batch size or the number of ranks has changed, it gives the number of
   * present batches that cover the same samples.
   */
  resume(saved: FeedState | undefined, epoch: number, done: number, cycles: boolean): number | undefined {
    const length = this.length || Infinity;
    // A count finds no place in a stream. That starts again, and must not draw the numbers that it drew before.
    const seed = this.isStream ? mixSeed(this.#state.seed, Purpose.restart, done) : this.#state.seed;
    const lap = cycles ? Math.floor(done / length) : 0;
    const counted = { seed, epoch, lap, batches: cycles ? done % length : Math.min(done, length) };
    if (saved || done > 0) this.loadStateDict(saved ?? { ...this.stateDict(), ...counted });
    // Overfitting gives every epoch the same number, so the position may be at the end of the one before.
    this.#resumes = done > 0 || Boolean(saved?.partial);
    if (!this.#resumes || saved?.epoch !== epoch) return undefined;
    if (saved.worldSize !== this.#share.worldSize && !this.isStream) return this.batches;
    if (!saved.batchSize || !this.#batchSize) return undefined;
    return saved.batchSize !== this.#batchSize || saved.partial ? this.batches : undefined;
  }

  /** Closes the open epoch and ends any workers. The feed can be opened again. */
  close(): Eventually<void> {
    return run(this.#close());
  }

  *#close(): Task<void> {
    try {
      yield* wait(this.#epoch?.close());
    } finally {
      const pool = this.#pool;
      this.#epoch = this.#pool = undefined;
      yield* wait(pool?.close());
    }
  }

  get #collation(): Collation {
    const { batchSize, dropLast, dtypes, padding, collateFn, pinMemory } = this.loader;
    return {
      batchSize,
      dropLast,
      dtypes,
      padding,
      collateFn,
      pins: (pinMemory || this.isForGpu) && hasGpu(),
    };
  }

  get #batchSize(): number | undefined {
    const { batchSampler, batchSize } = this.loader;
    return batchSampler ? cutSize(batchSampler, this.#share) : (batchSize ?? 1);
  }

  /** The number of threads that open a stream. One that cannot be told its share is opened once. */
  get #lanes(): number {
    return openerOf(this.loader.dataset) ? Math.max(1, this.loader.numWorkers) : 1;
  }

  #streamPosition(continues: boolean): StreamPosition {
    const last = this.#state.stream;
    if (continues && last) return last;
    const { numWorkers, persistentWorkers } = this.loader;
    // A dataset's own state outlasts a pass, unless its copy ends with its worker. It is loaded again where the
    // dataset has yet to get it, or has been read further than its batches were used.
    const outlasts = this.#share.training && (numWorkers === 0 || persistentWorkers);
    const startAfter = (lane = START): LanePosition =>
      outlasts && lane.owner === 'dataset' && (this.#owesState || !lane.ended)
        ? { ...lane, batches: 0, partial: 0, ended: false }
        : START;
    return { lanes: Array.from({ length: this.#lanes }, (_, id) => startAfter(last?.lanes[id])), turn: 0 };
  }

  #reader(passSeed: PassSeed, pool: WorkerPool | undefined): Reader {
    const { dataset, batchSampler } = this.loader;
    const { epoch, stream } = this.#state;
    const lap = this.sharesStreams ? 0 : passSeed.lap;
    const seed = seedOfLap(passSeed.seed, lap);
    const context = { seed, epoch, rank: this.#share.rank, worldSize: this.#share.worldSize };
    if (batchSampler) {
      const order = { ...context, epoch: passSeed.orderEpoch, lap };
      const plan = planBatches(batchSampler, this.#share, order, this.#observer(batchSampler));
      const fetch = pool?.fetcher() ?? fetcherOf(dataset, this.#collation);
      const datasetLength = asMapDataset(dataset)?.length ?? 0;
      return new IndexReader(plan, fetch, { seed, epoch, datasetLength }, this.#state);
    }
    if (pool) return new WorkerStreamReader(pool, context, stream!);
    return new StreamReader(
      dataset,
      this.#collation,
      { ...context, worker: { id: 0, numWorkers: 1 } },
      stream!.lanes[0],
    );
  }

  #observer(batchSampler: SamplerLike<number[]>): OrderObserver {
    const { dataset } = this.loader;
    const count = this.sharesStreams || gathersWhole(dataset, this.loader) ? undefined : repeatsIn(dataset);
    this.orderStart = isDivided(batchSampler, this.#share) ? undefined : [];
    return (indices) => {
      this.orderStart ??= indices;
      return count?.(indices);
    };
  }
}
