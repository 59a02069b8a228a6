// Samplers, which choose the order of a dataset's indices. Under a loader the order is a function of a seed
// and the epoch, so that any epoch can be replayed.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe } from '../common/values';
import { Generator, multinomial, randint, scope, tensor, type Tensor } from '../tensor';
import { methodOf } from './dataset';
import { checkMapDataset, listNumbers, permutation, type Indexable } from './datasets';
import { drawSeed, seedOfLap, shortSeed } from './randomness';

/** What the order of an epoch may depend on. */
export interface SamplerContext {
  seed: number;
  epoch: number;
  /** With `worldSize`, the share to give. Where the loader divides the order itself, it asks for all: rank 0 of 1. */
  rank: number;
  worldSize: number;
  /** @internal How often the loader has started again within this epoch. `seed` already differs from lap to lap. */
  lap?: number;
}

/** Any iterable serves as a sampler. A loader calls `setEpoch` before each epoch. */
export type SamplerLike<Item = number> = Iterable<Item> & {
  readonly length?: number;
  setEpoch?(epoch: number): void;
};

/** A base class for samplers. A subclass implements {@link order}, or is simply iterable. */
export abstract class Sampler<Item = number> implements Iterable<Item> {
  /** The items of one epoch. The same context must give the same items. */
  order(_context: SamplerContext): Iterable<Item> {
    if (this[Symbol.iterator] !== Sampler.prototype[Symbol.iterator]) return this;
    throw new TypeError(
      `${this.constructor.name}: a sampler must implement order(context) or [Symbol.iterator]().`,
    );
  }

  [Symbol.iterator](): Iterator<Item> {
    const seed = isRandom(this) ? drawSeed(generatorOf(this)) : 0;
    return this.order({ seed, epoch: 0, rank: 0, worldSize: 1 })[Symbol.iterator]();
  }
}

/** The items that `sampler` gives for an epoch. */
export function orderOf<Item>(sampler: SamplerLike<Item>, context: SamplerContext): Iterable<Item> {
  const replaced = sampler[Symbol.iterator] !== Sampler.prototype[Symbol.iterator];
  return replaced ? sampler : (sampler as Sampler<Item>).order(context);
}

/** The sampler of indices inside any `BatchSampler`. */
export function innerSampler(sampler: unknown): unknown {
  return sampler instanceof BatchSampler ? sampler.sampler : sampler;
}

/** Whether the order that `sampler` gives may depend on the seed. */
export function isRandom(sampler: unknown): boolean {
  const inner = innerSampler(sampler);
  return !(inner instanceof SequentialSampler || inner instanceof DistributedSampler || Array.isArray(inner));
}

/** The generator that `sampler` was given to take its seed from, if any. */
export function generatorOf(sampler: unknown): Generator | null {
  const { generator } = innerSampler(sampler) as { generator?: unknown };
  return generator instanceof Generator ? generator : null;
}

const generatorFor = ({ seed, epoch }: SamplerContext): Generator =>
  new Generator().manualSeed(shortSeed(seed + epoch));

/** Every index in order. */
export class SequentialSampler extends Sampler {
  constructor(readonly dataSource: Indexable) {
    super();
    checkMapDataset('SequentialSampler', dataSource);
  }

  /** The number of indices. */
  get length(): number {
    return checkMapDataset('SequentialSampler', this.dataSource).length;
  }

  override *order(): Iterable<number> {
    for (let index = 0, { length } = this; index < length; index++) yield index;
  }
}

/** The options of {@link RandomSampler}. */
export interface RandomSamplerOptions {
  /** Draws each index independently of the others. */
  replacement?: boolean;
  /** How many indices make an epoch; by default the dataset's length. */
  numSamples?: number | null;
  /** Where the seed comes from. */
  generator?: Generator | null;
}

/** The indices in a new random order each epoch. */
export class RandomSampler extends Sampler {
  readonly replacement: boolean;
  readonly numSamples: number | null;
  readonly generator: Generator | null;

  constructor(
    readonly dataSource: Indexable,
    ...args: Arguments<RandomSamplerOptions, ['replacement', 'numSamples', 'generator']>
  ) {
    super();
    const call = 'RandomSampler';
    const options = bindArguments<RandomSamplerOptions>(call, args, {
      replacement: false,
      numSamples: null,
      generator: null,
    });
    checkMapDataset(call, dataSource);
    this.replacement = options.replacement;
    this.numSamples =
      options.numSamples === null ? null : checkWhole(call, 'numSamples', options.numSamples, 1);
    this.generator = options.generator;
  }

  /** The number of indices. */
  get length(): number {
    return this.numSamples ?? checkMapDataset('RandomSampler', this.dataSource).length;
  }

  override *order(context: SamplerContext): Iterable<number> {
    const size = checkMapDataset('RandomSampler', this.dataSource).length;
    const generator = generatorFor(context);
    const draw = (): Int32Array =>
      this.replacement
        ? (scope(() => randint(size, [size], { generator, dtype: 'int32' }).toTypedArray()) as Int32Array)
        : permutation(size, generator);
    for (let left = this.length; left > 0 && size > 0; left -= size) yield* draw().subarray(0, left);
  }
}

/** The given `indices` in a new random order each epoch. */
export class SubsetRandomSampler extends Sampler {
  readonly indices: number[];
  readonly generator: Generator | null;

  constructor(
    indices: Iterable<number> | Tensor,
    ...args: Arguments<{ generator?: Generator | null }, ['generator']>
  ) {
    super();
    const call = 'SubsetRandomSampler';
    this.indices = listNumbers(call, 'indices', indices);
    this.generator = bindArguments<{ generator?: Generator | null }>(call, args, {
      generator: null,
    }).generator;
  }

  /** The number of indices. */
  get length(): number {
    return this.indices.length;
  }

  override order(context: SamplerContext): Iterable<number> {
    return Array.from(permutation(this.length, generatorFor(context)), (position) => this.indices[position]);
  }
}

/** The options of {@link WeightedRandomSampler}. */
export interface WeightedRandomSamplerOptions extends RandomSamplerOptions {
  numSamples: number;
}

/** Indices drawn in proportion to `weights`, with replacement unless told otherwise. */
export class WeightedRandomSampler extends Sampler {
  readonly weights: Float64Array;
  /** The number of indices. */
  readonly length: number;
  readonly replacement: boolean;
  readonly generator: Generator | null;

  constructor(
    weights: Iterable<number> | Tensor,
    ...args: Arguments<WeightedRandomSamplerOptions, ['numSamples', 'replacement', 'generator']>
  ) {
    super();
    const call = 'WeightedRandomSampler';
    const defaults = { numSamples: required, replacement: true, generator: null };
    const { numSamples, replacement, generator } = bindArguments<WeightedRandomSamplerOptions>(
      call,
      args,
      defaults,
    );
    this.weights = Float64Array.from(listNumbers(call, 'weights', weights), (w) =>
      checkRange(call, 'a weight', w),
    );
    this.length = checkWhole(call, 'numSamples', numSamples, 1, replacement ? Infinity : this.weights.length);
    this.replacement = replacement;
    this.generator = generator;
  }

  override order(context: SamplerContext): Iterable<number> {
    const generator = generatorFor(context);
    return scope(() =>
      multinomial(tensor(this.weights), this.length, this.replacement, { generator }).tolist<number[]>(),
    );
  }
}

/** Groups `items` into arrays of `size`. The last may be shorter. */
export function* chunks<Item>(items: Iterable<Item>, size: number): Iterable<Item[]> {
  let chunk: Item[] = [];
  for (const item of items) {
    if (chunk.push(item) < size) continue;
    yield chunk;
    chunk = [];
  }
  if (chunk.length > 0) yield chunk;
}

/** The options of {@link BatchSampler}. */
export interface BatchSamplerOptions {
  batchSize: number;
  /** Leaves out a last batch that is short. */
  dropLast?: boolean;
}

/** The indices of another sampler, in batches. */
export class BatchSampler extends Sampler<number[]> {
  readonly batchSize: number;
  readonly dropLast: boolean;

  constructor(
    readonly sampler: SamplerLike,
    ...args: Arguments<BatchSamplerOptions, ['batchSize', 'dropLast']>
  ) {
    super();
    const options = bindArguments<BatchSamplerOptions>('BatchSampler', args, {
      batchSize: required,
      dropLast: false,
    });
    checkSampler('BatchSampler', 'sampler', sampler);
    this.batchSize = checkWhole('BatchSampler', 'batchSize', options.batchSize, 1);
    this.dropLast = options.dropLast;
  }

  /** The number of batches, if the sampler has a length. */
  get length(): number | undefined {
    const { length } = this.sampler;
    return length === undefined
      ? undefined
      : (this.dropLast ? Math.floor : Math.ceil)(length / this.batchSize);
  }

  /** Passes the epoch on to the sampler. */
  setEpoch(epoch: number): void {
    this.sampler.setEpoch?.(epoch);
  }

  override *order(context: SamplerContext): Iterable<number[]> {
    for (const batch of chunks(orderOf(this.sampler, context), this.batchSize)) {
      if (!this.dropLast || batch.length === this.batchSize) yield batch;
    }
  }
}

/** Throws unless `sampler` can be iterated more than once. */
export function checkSampler(call: string, name: string, sampler: unknown): void {
  if (typeof sampler === 'object' && methodOf(sampler, Symbol.iterator) && !methodOf(sampler, 'next')) return;
  throw new TypeError(
    `${call}: ${name} must be an iterable that can start again each epoch, such as an array, received ${describe(sampler)}.`,
  );
}

/** The options of {@link DistributedSampler}. */
export interface DistributedSamplerOptions {
  /** The number of ranks; by default the Trainer's. */
  numReplicas?: number | null;
  /** This process's rank; by default the Trainer's. */
  rank?: number | null;
  shuffle?: boolean;
  /** It must be the same on every rank. */
  seed?: number;
  /** Makes the ranks' shares equal by leaving samples out, instead of by repeating some. */
  dropLast?: boolean;
}

/** One rank's equal share of the indices, in PyTorch's order. A Trainer shares out other samplers by itself. */
export class DistributedSampler extends Sampler {
  readonly numReplicas: number | null;
  readonly rank: number | null;
  readonly shuffle: boolean;
  readonly seed: number;
  readonly dropLast: boolean;
  /** The epoch whose order is given next. */
  epoch = 0;

  constructor(
    readonly dataset: Indexable,
    ...args: Arguments<DistributedSamplerOptions, ['numReplicas', 'rank', 'shuffle', 'seed', 'dropLast']>
  ) {
    super();
    const call = 'DistributedSampler';
    const defaults = { numReplicas: null, rank: null, shuffle: true, seed: 0, dropLast: false };
    const { numReplicas, rank, shuffle, seed, dropLast } = bindArguments<DistributedSamplerOptions>(
      call,
      args,
      defaults,
    );
    checkMapDataset(call, dataset);
    this.numReplicas = numReplicas === null ? null : checkWhole(call, 'numReplicas', numReplicas, 1);
    this.rank = rank === null ? null : checkWhole(call, 'rank', rank, 0, (numReplicas ?? Infinity) - 1);
    this.shuffle = shuffle;
    this.seed = checkWhole(call, 'seed', seed);
    this.dropLast = dropLast;
  }

  /** The number of indices that each rank gets. */
  get length(): number {
    return this.lengthAmong(1);
  }

  /** {@link length} under a Trainer with `worldSize` ranks. */
  lengthAmong(worldSize: number): number {
    const { length } = checkMapDataset('DistributedSampler', this.dataset);
    return (this.dropLast ? Math.floor : Math.ceil)(length / (this.numReplicas ?? worldSize));
  }

  /** Selects the order of `epoch`. */
  setEpoch(epoch: number): void {
    this.epoch = checkWhole('DistributedSampler.setEpoch', 'epoch', epoch);
  }

  override order(context: SamplerContext): Iterable<number> {
    const { length } = checkMapDataset('DistributedSampler', this.dataset);
    const [rank, replicas] = [this.rank ?? context.rank, this.numReplicas ?? context.worldSize];
    const generator = generatorFor({
      ...context,
      seed: seedOfLap(this.seed, context.lap ?? 0),
      epoch: this.epoch,
    });
    const order = this.shuffle ? permutation(length, generator) : null;
    return Array.from({ length: this.lengthAmong(replicas) }, (_, i) => {
      const position = (rank + i * replicas) % length;
      return order ? order[position] : position;
    });
  }
}
