// The DataLoader: a description of how a dataset is batched, and the two ways to iterate over it.
import { bindArguments, checkPlaceholders, type Arguments } from '../common/arguments';
import { markHandled } from '../common/promises';
import { checkWhole } from '../common/ranges';
import { describe, isThenable } from '../common/values';
import { endStep, Generator as RandomGenerator, initialSeed, type DType, type Tensor } from '../tensor';
import { randomContext } from '../tensor/random-stream';
import type { Collated, CollateOptions, PerField } from './collate';
import type { DatasetLike, IterableDataset } from './dataset';
import { asMapDataset, type Indexable } from './datasets';
import type { Epoch } from './epoch';
import { DataFeed, type FeedOptions } from './feed';
import { drawSeed, shortSeed } from './randomness';
import {
  BatchSampler,
  checkSampler,
  generatorOf,
  isRandom,
  RandomSampler,
  SequentialSampler,
} from './samplers';
import type { SamplerLike } from './samplers';
import { openerOf, starterOf } from './stream-reader';

/** The options of {@link DataLoader}. */
export interface DataLoaderOptions<Sample = unknown, Batch = unknown> extends CollateOptions {
  /** The samples in a batch. With `null`, samples are handed over one by one as they are. */
  batchSize?: number | null;
  /** Takes the samples in a new random order each epoch. */
  shuffle?: boolean | null;
  /** Chooses the indices, in place of `shuffle`. */
  sampler?: SamplerLike | null;
  /** Chooses each batch's indices, in place of `batchSize`, `shuffle`, `sampler` and `dropLast`. */
  batchSampler?: SamplerLike<number[]> | null;
  /** The threads that read the dataset. Each gets a copy, so its class needs a `static source`. */
  numWorkers?: number;
  /** Joins samples into a batch, in place of {@link defaultCollate}. It runs on the calling thread. */
  collateFn?: ((samples: Sample[]) => Batch) | null;
  /** Puts batches in pinned memory, from which a copy to a GPU need not block. A Trainer pins them by itself. */
  pinMemory?: boolean;
  /** Leaves out a last batch that is short. */
  dropLast?: boolean;
  /** Only 0: a worker is waited for as long as it takes. */
  timeout?: 0;
  /** Only `null`: a worker sets itself up in the dataset's constructor. */
  workerInitFn?: null;
  /** Only `null`: workers are threads. */
  multiprocessingContext?: null;
  /** Fixes the order of every epoch, and the samples' random draws, whatever `torch.manualSeed` was given. */
  seed?: number | null;
  /** Stands for its initial seed; nothing is drawn from it. */
  generator?: RandomGenerator | null;
  /** The batches that are read ahead, by each worker or from an asynchronous dataset. */
  prefetchFactor?: number | null;
  /** Keeps the workers, and their copies of the dataset, from one epoch to the next. */
  persistentWorkers?: boolean;
}

type Order = [
  'batchSize',
  'shuffle',
  'sampler',
  'batchSampler',
  'numWorkers',
  'collateFn',
  'pinMemory',
  'dropLast',
  'timeout',
  'workerInitFn',
  'multiprocessingContext',
  'generator',
];

const CALL = 'DataLoader';
const MAX_WORKERS = 256;
const MAX_PREFETCH = 1024;
const PREFETCH = 2;
const PLACEHOLDERS = { timeout: 0, workerInitFn: null, multiprocessingContext: null } as const;

const DEFAULTS: Required<DataLoaderOptions> = {
  batchSize: 1,
  shuffle: false,
  sampler: null,
  batchSampler: null,
  numWorkers: 0,
  collateFn: null,
  pinMemory: false,
  dropLast: false,
  ...PLACEHOLDERS,
  generator: null,
  seed: null,
  prefetchFactor: PREFETCH,
  persistentWorkers: false,
  dtypes: null,
  padding: null,
};

/** Throws if any of `others` was set, which `reason` rules out. */
function exclude(options: DataLoaderOptions, others: (keyof DataLoaderOptions)[], reason: string): void {
  const set = others.find((name) => options[name] !== DEFAULTS[name]);
  if (set) throw new TypeError(`${CALL}: ${set} cannot be used with ${reason}. Leave ${set} out.`);
}

/** The sampler of batches that `options` describe, or null if `dataset` is a stream. */
function batchSamplerOf(
  dataset: unknown,
  options: Required<DataLoaderOptions>,
): SamplerLike<number[]> | null {
  const { sampler, batchSampler, batchSize, dropLast } = options;
  if (!asMapDataset(dataset)) {
    if (!openerOf(dataset) && !starterOf(dataset)) {
      throw new TypeError(
        `${CALL}: a dataset is { length, get(index) }, an iterable, or a function that opens one; received ` +
          `${describe(dataset)}.${adviceOn(dataset)}`,
      );
    }
    exclude(
      options,
      ['shuffle', 'sampler', 'batchSampler'],
      'a stream, which has no indices and sets its own order',
    );
    return null;
  }
  if (batchSampler) {
    exclude(options, ['batchSize', 'shuffle', 'sampler', 'dropLast'], 'a batchSampler');
    checkSampler(CALL, 'batchSampler', batchSampler);
    return batchSampler;
  }
  if (sampler) {
    exclude(options, ['shuffle'], 'a sampler');
    checkSampler(CALL, 'sampler', sampler);
  }
  const order = sampler ?? new (options.shuffle ? RandomSampler : SequentialSampler)(dataset as Indexable);
  return new BatchSampler(order, batchSize ?? 1, dropLast);
}

/** What iterating a loader by hand remembers between passes. It is no part of the loader, and does not travel. */
const byHand = new WeakMap<object, { passes: number; feed: DataFeed<unknown> }>();

/**
 * Batches of a dataset. Iterate with `for await`, or with `for` when the dataset is synchronous.
 *
 * @example
 * const loader = new DataLoader(new TensorDataset(x, y), { batchSize: 64, shuffle: true });
 * for (const [inputs, labels] of loader) step(inputs, labels);
 */
export class DataLoader<Sample = unknown, Batch = Collated<Sample>>
  implements Iterable<Batch>, AsyncIterable<Batch>
{
  readonly dataset: unknown;
  /** The samples in a batch, or `null` if they are handed over as they are. It is 1 under a `batchSampler`. */
  readonly batchSize: number | null;
  /** What gives each batch's indices, or `null` for a stream. */
  readonly batchSampler: SamplerLike<number[]> | null;
  readonly dropLast: boolean;
  readonly collateFn: ((samples: never) => Batch) | null;
  readonly dtypes: PerField<DType>;
  readonly padding: PerField<number>;
  readonly numWorkers: number;
  readonly pinMemory: boolean;
  readonly prefetchFactor: number;
  readonly persistentWorkers: boolean;
  /** The seed that was given, as an option or through a generator. */
  readonly ownSeed: number | null;

  constructor(
    dataset: DatasetLike<Sample> | IterableDataset<Sample> | (Tensor & Sample),
    ...args: Arguments<DataLoaderOptions<Sample, Batch>, Order>
  ) {
    const options = bindArguments<DataLoaderOptions>(CALL, args, DEFAULTS);
    checkPlaceholders(CALL, options, PLACEHOLDERS);
    options.shuffle ??= false;
    const { batchSize, collateFn, seed } = options;
    if (collateFn !== null && typeof collateFn !== 'function') {
      throw new TypeError(
        `${CALL}: collateFn must be a function of the samples, received ${describe(collateFn)}.`,
      );
    }
    if (options.generator !== null && !(options.generator instanceof RandomGenerator)) {
      throw new TypeError(
        `${CALL}: generator must be a torch.Generator, received ${describe(options.generator)}.`,
      );
    }
    if (collateFn)
      exclude(options, ['dtypes', 'padding'], 'a collateFn, which can pass it to defaultCollate');
    if (batchSize === null) exclude(options, ['dropLast', 'dtypes', 'padding'], 'batchSize: null');

    this.dataset = dataset;
    this.batchSize = batchSize === null ? null : checkWhole(CALL, 'batchSize', batchSize, 1);
    this.batchSampler = batchSamplerOf(dataset, options);
    this.dropLast = options.dropLast;
    this.collateFn = collateFn as typeof this.collateFn;
    this.dtypes = options.dtypes;
    this.padding = options.padding;
    this.numWorkers = checkWhole(CALL, 'numWorkers', options.numWorkers, 0, MAX_WORKERS);
    this.pinMemory = options.pinMemory;
    this.prefetchFactor = checkWhole(
      CALL,
      'prefetchFactor',
      options.prefetchFactor ?? PREFETCH,
      0,
      MAX_PREFETCH,
    );
    this.persistentWorkers = options.persistentWorkers;
    const generator = options.generator ?? (this.batchSampler && generatorOf(this.batchSampler));
    this.ownSeed =
      seed === null ? generator && shortSeed(generator.initialSeed()) : checkWhole(CALL, 'seed', seed);
  }

  /** The number of batches in an epoch, where that is known beforehand. */
  get length(): number | undefined {
    return this.feed().length;
  }

  /** What gives the indices, unless the dataset is a stream or a `batchSampler` of the user's does. */
  get sampler(): SamplerLike | null {
    return this.batchSampler instanceof BatchSampler ? this.batchSampler.sampler : null;
  }

  /** The seed that a run starting now would use: the loader's own, or else the last given to `torch.manualSeed`. */
  get seed(): number {
    return this.ownSeed ?? shortSeed(initialSeed());
  }

  /** A reader of this loader for a loop that shares epochs among ranks, or saves and restores its position. */
  feed(options: FeedOptions = {}): DataFeed<Batch> {
    return new DataFeed<Batch>(this, options);
  }

  *[Symbol.iterator](): Generator<Batch, void, undefined> {
    const refuse = (): TypeError =>
      new TypeError(`${CALL}: this dataset is asynchronous or is read by workers. Iterate with 'for await'.`);
    const epoch = this.pass();
    try {
      for (let batch; (batch = markHandled(epoch.next())); endStep()) {
        if (isThenable(batch)) throw refuse();
        yield batch.collate();
      }
    } finally {
      void markHandled(epoch.close());
    }
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Batch, void, undefined> {
    const epoch = this.pass();
    try {
      for (let batch; (batch = await epoch.next()); endStep()) yield batch.collate();
    } finally {
      await epoch.close();
    }
  }

  /** Ends the pass that iterating has left open, and any `persistentWorkers`. Idle ones do not keep the process alive. */
  async close(): Promise<void> {
    await byHand.get(this)?.feed.close();
  }

  /** @internal Opens the next pass of iterating by hand. */
  pass(): Epoch<Batch> {
    const memory = byHand.get(this) ?? { passes: 0, feed: this.feed({ training: false }) };
    byHand.set(this, memory);
    return this.openPass(memory.feed as DataFeed<Batch>, memory.passes++, (seed) => seed);
  }

  /** @internal Opens the pass `epoch` of one of this loader's feeds, with the seed that `agree` makes of its own. */
  openPass(feed: DataFeed<Batch>, epoch: number, agree: (seed: number) => number): Epoch<Batch> {
    if (this.ownSeed === null && this.batchSampler && isRandom(this.batchSampler)) {
      // PyTorch draws a seed for its workers, then one for the order. Doing the same gives its batches.
      drawSeed(null);
      return feed.openSeeded(epoch, { seed: agree(drawSeed(null)), orderEpoch: 0, lap: 0 });
    }
    const seed = this.ownSeed ?? shortSeed(randomContext.value.stream.seedFor(this));
    return feed.openSeeded(epoch, { seed: agree(seed), orderEpoch: epoch, lap: 0 });
  }
}

/** The fix for the usual ways in which something just fails to be a dataset. */
function adviceOn(value: unknown): string {
  if (typeof value !== 'object' || value === null) return '';
  if ('dataset' in value)
    return ' Pass the dataset first, by position: new DataLoader(dataset, { batchSize }).';
  return 'get' in value ? ' Its length must be a number or a getter, not a method.' : '';
}
