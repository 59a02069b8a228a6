// What a loader can read from: datasets with indices, and streams.
import type { SampleContext } from './randomness';

/** Samples by index. */
export interface MapDataset<Sample = unknown> {
  /** The number of samples. */
  readonly length: number;
  /** The sample at an index from 0 to `length - 1`. */
  get(index: number, context?: SampleContext): Sample | PromiseLike<Sample>;
  /** Fetches a whole batch's samples at once, in the order of `indices`, as one database query would. */
  getItems?(indices: number[], context?: SampleContext): Sample[] | PromiseLike<Sample[]>;
}

/** Who is opening a stream. A stream gives each rank and worker its own share of the samples. */
export interface StreamContext {
  /** This process's number in the job. */
  rank: number;
  /** The number of processes that share the data. */
  worldSize: number;
  /** Which of the rank's workers this is. Without worker threads it is the only one: `{ id: 0, numWorkers: 1 }`. */
  worker: { id: number; numWorkers: number };
  /** The epoch that the stream is opened for. */
  epoch: number;
  /** The same on every rank and worker, for shuffling. */
  seed: number;
}

/** Samples in sequence: an iterable, a Node stream, or a cursor whose `next()` follows the iterator protocol. */
export type Stream<Sample = unknown> =
  Iterable<Sample> | AsyncIterable<Sample> | Iterator<Sample> | AsyncIterator<Sample>;

/** Opens a stream afresh for each epoch. The loader closes it. */
export type OpenStream<Sample = unknown> = (
  context: StreamContext,
) => Stream<Sample> | PromiseLike<Stream<Sample>>;

/** Anything that a {@link DataLoader} takes. */
export type DatasetLike<Sample = unknown> =
  | MapDataset<Sample>
  | Iterable<Sample>
  | AsyncIterable<Sample>
  | OpenStream<Sample>
  | { open: OpenStream<Sample> };

/** A base class for datasets with indices. Any object with `length` and `get` does as well. */
export abstract class Dataset<Sample = unknown> implements MapDataset<Sample> {
  /** The number of samples. */
  abstract readonly length: number;

  /** The sample at `index`. */
  abstract get(index: number, context?: SampleContext): Sample | PromiseLike<Sample>;
}

/** A base class for streams, which unlike a function can travel to worker threads and other processes. */
export abstract class IterableDataset<Sample = unknown> {
  /** Opens the share of the samples that `context` asks for. A subclass that is itself iterable needs none. */
  open?(context: StreamContext): Stream<Sample> | PromiseLike<Stream<Sample>>;
}

/** The method `name` of `value`, bound to it, if there is one. */
export function methodOf(value: unknown, name: PropertyKey): ((...args: unknown[]) => unknown) | undefined {
  const method: unknown = value == null ? undefined : (value as Record<PropertyKey, unknown>)[name];
  return typeof method === 'function' ? (method.bind(value) as (...args: unknown[]) => unknown) : undefined;
}
