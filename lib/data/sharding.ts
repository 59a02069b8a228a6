// Which indices make up each of a rank's batches. W ranks with batches of B cover, step by step, the samples
// of one process with batches of W·B.
import { isArray } from '../common/values';
import { BatchSampler, chunks, DistributedSampler, innerSampler, orderOf, Sampler } from './samplers';
import type { SamplerContext, SamplerLike } from './samplers';

/** A process's place among those that share a loader's batches. */
export interface Share {
  rank: number;
  worldSize: number;
  /** Training needs equal counts of batches, and repeats samples to get them. Evaluation repeats none. */
  training: boolean;
  /** With `false`, every rank reads every batch. */
  shard: boolean;
}

/** The indices of a batch, and its place among the batches of all ranks. */
export interface PlannedBatch {
  indices: number[];
  number: number;
  /** For each index, a number that no other use of that sample in this pass has, on any rank. The first has 0. */
  repeats?: number[];
}

/** Is shown each batch of a sampler's order, and may give its samples' repeat counts. */
export type OrderObserver = (indices: number[]) => number[] | undefined;

type Batches = SamplerLike<number[]>;

/** Whether `sampler`, or one that it wraps, was told its rank and so gives only that rank's share. */
function holdsShare(sampler: object, seen = new Set<unknown>()): boolean {
  const { rank, numReplicas, worldSize, sampler: inner } = sampler as Record<string, unknown>;
  if (typeof rank === 'number' && Number(numReplicas ?? worldSize) > 1) return true;
  if (isArray(sampler) || ArrayBuffer.isView(sampler) || seen.has(sampler)) return false;
  const wrapped = [inner, ...Object.values(sampler).filter((field) => field instanceof Sampler)];
  return wrapped.some(
    (other) => typeof other === 'object' && other !== null && holdsShare(other, seen.add(sampler)),
  );
}

/** Whether the loader deals the order of `batches` out among the ranks. */
export function isDivided(batches: Batches, { shard, worldSize }: Share): boolean {
  return (
    shard && worldSize > 1 && !(innerSampler(batches) instanceof DistributedSampler) && !holdsShare(batches)
  );
}

/** Whether `batches` only cuts up a sampler's indices, so that it can be cut differently. */
const isPlain = (batches: Batches): batches is BatchSampler => batches.constructor === BatchSampler;

/** `items`, followed by as many of the first ones as make the count a multiple of `multiple`. */
function* padded<Item>(items: Iterable<Item>, multiple: number): Iterable<Item> {
  const first: Item[] = [];
  let count = 0;
  for (const item of items) {
    if (count++ < multiple) first.push(item);
    yield item;
  }
  for (let i = 0; (count + i) % multiple !== 0; i++) yield first[i % first.length];
}

function* wholeChunks(items: Iterable<number>, size: number): Iterable<number> {
  for (const chunk of chunks(items, size)) if (chunk.length === size) yield* chunk;
}

/** The batches of one epoch that fall to the rank of `share`. */
export function* planBatches(
  batches: Batches,
  share: Share,
  context: SamplerContext,
  observe: OrderObserver,
): Generator<PlannedBatch, void> {
  const { rank, worldSize, training } = share;
  const whole = { ...context, rank: 0, worldSize: 1 };
  let number = 0;
  if (!isDivided(batches, share)) {
    for (const indices of orderOf(batches, context)) {
      const repeats = observe(indices)?.map((repeat) => repeat * worldSize + rank);
      yield { indices, repeats, number: number++ * worldSize + rank };
    }
  } else if (training && isPlain(batches)) {
    // Each global batch is dealt out sample by sample, so that a short last one is equally short everywhere.
    const size = batches.batchSize * worldSize;
    const order = orderOf(batches.sampler, whole);
    const isOwn = (_: number, position: number): boolean => position % worldSize === rank;
    for (const global of chunks(
      batches.dropLast ? wholeChunks(order, size) : padded(order, worldSize),
      size,
    )) {
      const repeats = observe(global)?.filter(isOwn);
      yield { indices: global.filter(isOwn), repeats, number: number++ * worldSize + rank };
    }
  } else {
    // Whole batches are dealt out, so that they are the very batches that one process would see.
    const order = orderOf(batches, whole);
    for (const indices of training ? padded(order, worldSize) : order) {
      const repeats = observe(indices);
      if (number % worldSize === rank) yield { indices, repeats, number };
      number++;
    }
  }
}

/** The size of the batches that {@link planBatches} cuts from one order of samples, if that is what it does. */
export function cutSize(batches: Batches, share: Share): number | undefined {
  return isPlain(batches) && (share.training || !isDivided(batches, share)) ? batches.batchSize : undefined;
}

/** How many batches {@link planBatches} gives, if the sampler has a length. */
export function countBatches(batches: Batches, share: Share): number | undefined {
  const { rank, worldSize, training } = share;
  if (isPlain(batches) && batches.sampler instanceof DistributedSampler) {
    return (batches.dropLast ? Math.floor : Math.ceil)(
      batches.sampler.lengthAmong(worldSize) / batches.batchSize,
    );
  }
  const { length } = batches;
  if (length === undefined || !isDivided(batches, share)) return length;
  if (!training) return Math.max(0, Math.ceil((length - rank) / worldSize));
  return (isPlain(batches) && batches.dropLast ? Math.floor : Math.ceil)(length / worldSize);
}
