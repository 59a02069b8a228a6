// What the readers of indexed datasets and of streams share, on the calling thread and in workers.
import type { Eventually } from '../common/task';
import { collate, type CollateOptions } from './collate';
import { Draws, Purpose } from './randomness';

/** How samples become a batch. */
export interface Collation extends CollateOptions {
  /** With `null`, each sample is a batch as it is. */
  batchSize: number | null;
  dropLast: boolean;
  collateFn: ((samples: never) => unknown) | null;
  /** Whether batches are made in pinned memory, which saves the copy into it on their way to a GPU. */
  pins?: boolean;
}

/** A batch whose samples have been read. It holds no tensors of the loader's until it is collated. */
export interface LoadedBatch<Batch = unknown> {
  /** Makes the batch, once. Inside `torch.scope`, the tensors that this call makes belong to that scope. */
  collate(): Batch;
  /** The number of samples. */
  readonly size: number;
  /** Their indices in the dataset, or `null` for a stream. */
  readonly indices: number[] | null;
  /** Its place among the batches of all ranks in this epoch. Sorting by it restores the loader's order. */
  readonly number: number;
}

/** Where a stream stands in one thread. */
export interface LanePosition {
  batches: number;
  /** The samples of the next batch that were taken under another batch size. */
  partial?: number;
  ended: boolean;
  /** Whose `stateDict` gave `state`: the dataset's own, or that of what it opened. */
  owner: 'dataset' | 'stream' | null;
  state: unknown;
}

/** Where a stream stands in each of the threads that read it, and whose batch comes next. */
export interface StreamPosition {
  lanes: LanePosition[];
  turn: number;
}

/** A batch with the position just after it, or with `null` the end of the epoch. */
export interface Read {
  batch: LoadedBatch | null;
  stream?: StreamPosition;
  /** What the read threw, when that ended the epoch. */
  failure?: { error: unknown };
}

/** One epoch's batches. `read` may be called again before its last promise has settled. */
export interface Reader {
  read(): Eventually<Read>;
  /** A read that is under way is given `patience` milliseconds to finish, and so is the closing after it. */
  close(patience: number): Eventually<void>;
}

/** The identity of a batch, from which a `collateFn`'s random draws derive. */
export interface BatchIdentity {
  seed: number;
  epoch: number;
  number: number;
  indices: readonly number[] | null;
}

/** Joins `samples` as `collation` says. */
export function join(
  samples: unknown[],
  collation: Collation,
  { seed, epoch, number, indices }: BatchIdentity,
): unknown {
  const { collateFn, batchSize } = collation;
  const input = batchSize === null ? samples[0] : samples;
  if (collateFn)
    return new Draws(seed, epoch, Purpose.collation, number).during(() => collateFn(input as never));
  return batchSize === null ? input : collate(samples, collation, { call: 'DataLoader', indices });
}
