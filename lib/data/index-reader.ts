// Reads a dataset with indices: follows the plan of an epoch, and fetches each batch's samples.
import { messageOf } from '../common/errors';
import { markHandled } from '../common/promises';
import { checkWhole } from '../common/ranges';
import type { Eventually } from '../common/task';
import { describe, isArray, isThenable } from '../common/values';
import { scope, type Tensor } from '../tensor';
import { convertRows } from './collate';
import type { MapDataset } from './dataset';
import {
  asMapDataset,
  checkMapDataset,
  isRows,
  rowGatherer,
  unwrap,
  type Indexable,
  type TensorDataset,
} from './datasets';
import { Draws, Purpose, repeatCounter } from './randomness';
import { join, type BatchIdentity, type Collation, type Read, type Reader } from './reader';
import type { OrderObserver, PlannedBatch } from './sharding';

/** A planned batch of a particular epoch. */
export type BatchRequest = BatchIdentity & PlannedBatch;

/** Reads the samples of a batch, and returns the function that collates them. */
export type Fetch = (request: BatchRequest) => Eventually<() => unknown>;

/** Calls `load`, and names `what` it was loading in its error, thrown or rejected. */
function blaming<T>(what: () => string, load: () => T | PromiseLike<T>): Eventually<T> {
  const blame = (cause: unknown): never => {
    throw new Error(`DataLoader: loading ${what()} failed: ${messageOf(cause)}`, { cause });
  };
  try {
    const result = load();
    return isThenable(result) ? markHandled(Promise.resolve(result).catch(blame)) : result;
  } catch (cause) {
    return blame(cause);
  }
}

function fetchSamples(
  source: unknown,
  { seed, epoch, indices, repeats }: BatchRequest,
): Eventually<unknown[]> {
  const [inner, innerIndices] = unwrap(source, indices);
  const dataset: MapDataset = checkMapDataset('DataLoader', inner as Indexable);
  const drawsFor = (position: number): Draws => {
    const repeat = repeats?.[position] ? [repeats[position]] : [];
    return new Draws(seed, epoch, Purpose.sample, innerIndices[position], ...repeat);
  };
  if (dataset.getItems) {
    const draws = drawsFor(0);
    const checked = (samples: unknown): unknown[] => {
      if (isArray(samples) && samples.length === indices.length) return samples as unknown[];
      throw new TypeError(
        `getItems must return ${indices.length} samples, and returned ${describe(samples, 1)}.`,
      );
    };
    return blaming(
      () => `samples ${describe(innerIndices)}`,
      () => {
        const samples = draws.during(() => dataset.getItems?.(innerIndices, draws));
        return isThenable(samples) ? samples.then(checked) : checked(samples);
      },
    );
  }
  const samples = innerIndices.map((index, position) => {
    const draws = drawsFor(position);
    return blaming(
      () => `sample ${index}`,
      () => draws.during(() => dataset.get(index, draws)),
    );
  });
  return samples.some(isThenable) ? inOrder(samples) : samples;
}

/** `Promise.all` that reports the first sample's error, not the quickest one's. */
async function inOrder(pending: unknown[]): Promise<unknown[]> {
  const samples: unknown[] = [];
  for (const sample of pending) samples.push(await sample);
  return samples;
}

/** Whether a batch of `dataset` can be gathered whole, with no call for each sample. */
export function gathersWhole(dataset: unknown, { collateFn, batchSize }: Collation): boolean {
  return !collateFn && batchSize !== null && isRows(unwrap(dataset, [])[0]);
}

/** The way to fetch batches of `dataset` on this thread. */
export function fetcherOf(dataset: unknown, collation: Collation): Fetch {
  if (gathersWhole(dataset, collation)) {
    const { dtypes, pins = false } = collation;
    const gather = rowGatherer(pins);
    return (request) => () => {
      const [rows, indices] = unwrap(dataset, request.indices) as [TensorDataset | Tensor, number[]];
      if (!dtypes) return gather(rows, indices);
      return scope(() => convertRows(gather(rows, indices), dtypes, { call: 'DataLoader', indices }));
    };
  }
  return (request) => {
    const indices = unwrap(dataset, request.indices)[1];
    const collating = (samples: unknown[]) => () => join(samples, collation, { ...request, indices });
    const samples = fetchSamples(dataset, request);
    return isThenable(samples) ? samples.then(collating) : collating(samples);
  };
}

/** Counts how often each sample of `dataset` is used, so that every use has random numbers of its own. */
export function repeatsIn(dataset: unknown): OrderObserver {
  const count = repeatCounter(asMapDataset(unwrap(dataset, [])[0])?.length ?? 0);
  // What is not an array of indices is reported when its batch is read.
  return (indices) => (isArray(indices) ? unwrap(dataset, indices)[1].map(count) : undefined);
}

/** The batches of `plan`, after the first `batches` and then `partial` samples, which are not fetched. */
export class IndexReader implements Reader {
  readonly #draws: Draws;
  #partial = 0;

  constructor(
    private readonly plan: Generator<PlannedBatch, void>,
    private readonly fetch: Fetch,
    private readonly epoch: { seed: number; epoch: number; datasetLength: number },
    { batches, partial = 0 }: { batches: number; partial?: number },
  ) {
    this.#draws = new Draws(epoch.seed, epoch.epoch, Purpose.order);
    for (let i = 0; i < batches && this.#plan(); i++);
    this.#partial = partial;
  }

  read(): Eventually<Read> {
    const planned = this.#plan();
    if (!planned) return { batch: null };
    const { indices, number } = planned;
    const { seed, epoch, datasetLength } = this.epoch;
    if (!isArray(indices) || indices.length === 0) {
      throw new TypeError(
        `DataLoader: a batchSampler must give arrays of indices, and gave ${describe(indices)}.`,
      );
    }
    for (const index of indices) checkWhole('DataLoader', "the sampler's index", index, 0, datasetLength - 1);

    const loaded = (collate: () => unknown): Read => ({
      batch: { collate, size: indices.length, indices, number },
    });
    const fetched = this.fetch({ seed, epoch, indices, number, repeats: planned.repeats });
    return typeof fetched === 'function' ? loaded(fetched) : fetched.then(loaded);
  }

  close(): void {
    this.plan.return();
  }

  #plan(): PlannedBatch | undefined {
    const step = this.#draws.duringSync(() => this.plan.next());
    if (step.done) return undefined;
    if (this.#partial === 0) return step.value;
    const [indices, repeats] = [
      step.value.indices.slice(this.#partial),
      step.value.repeats?.slice(this.#partial),
    ];
    this.#partial = 0;
    return indices.length > 0 ? { ...step.value, indices, repeats } : this.#plan();
  }
}
