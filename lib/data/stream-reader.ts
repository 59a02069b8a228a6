// Reads a stream on this thread: opens it, brings it to a saved position, cuts it into batches and closes it.
import { types } from 'node:util';
import type { Frame } from '../common/async-variable';
import { atMost, markHandled } from '../common/promises';
import { drive, run, wait, type Eventually, type Task } from '../common/task';
import { describe, isThenable } from '../common/values';
import { warn } from '../common/warn';
import { mapTensors } from '../tensor';
import { randomContext, type RandomContext } from '../tensor/random-stream';
import { methodOf, type StreamContext } from './dataset';
import { Draws, Purpose } from './randomness';
import { join, type Collation, type LanePosition, type Read, type Reader } from './reader';

/** The position of a stream that has not been read. */
export const START: LanePosition = { batches: 0, ended: false, owner: null, state: null };

/** The streams that have given samples. One of them that is empty in a later pass could be read only once. */
const used = new WeakSet<object>();

const isStateful = (value: unknown): boolean =>
  Boolean(methodOf(value, 'stateDict') && methodOf(value, 'loadStateDict'));

/** The function with which `dataset` opens a stream, if it is not a stream itself. */
export function openerOf(dataset: unknown): ((context: StreamContext) => unknown) | undefined {
  if (typeof dataset === 'function') return dataset as (context: StreamContext) => unknown;
  // A file's read stream has an `open` of another kind.
  return isNodeStream(dataset) ? undefined : methodOf(dataset, 'open');
}

/** The function that starts iterating `stream`, if it is iterable. */
export function starterOf(stream: unknown): (() => unknown) | undefined {
  if (typeof stream !== 'object') return undefined;
  return methodOf(stream, Symbol.iterator) ?? methodOf(stream, Symbol.asyncIterator);
}

function isNodeStream(value: unknown): value is { destroyed: boolean; errored: unknown; destroy(): void } {
  return Boolean(methodOf(value, 'pipe') && methodOf(value, 'destroy'));
}

function spent(stream: unknown): Error {
  return new Error(
    `DataLoader: the dataset, ${describe(stream, 0)}, is spent: it could be read only once. ` +
      'Pass a function that opens a new one for each epoch.',
  );
}

/** One epoch of a stream. It opens on the first read. */
export class StreamReader implements Reader {
  #position: LanePosition;
  #stream: object | undefined;
  #iterator: Iterator<unknown> | AsyncIterator<unknown> | undefined;
  #stateful: unknown;
  #isBuffered = false;
  /** The samples that have been pulled in this epoch. */
  #count: number;
  #pending: Promise<unknown> | undefined;
  #closed = false;
  /** The random context of the work that the stream does by itself, such as reading ahead. It lasts for the pass. */
  readonly #background: Frame<RandomContext>;

  /** A `position` with a state but no batches is where an earlier epoch left the dataset. */
  constructor(
    private readonly dataset: unknown,
    private readonly collation: Collation,
    private readonly context: StreamContext,
    position: LanePosition,
  ) {
    this.#position = position;
    this.#background = randomContext.open({ stream: randomContext.value.stream, standIn: this.#draws(-1) });
    this.#count = position.owner
      ? position.batches * (collation.batchSize ?? 1) + (position.partial ?? 0)
      : 0;
  }

  read(): Eventually<Read> {
    const next = (): Eventually<Read> => run(this.#readBatch());
    const result = this.#pending ? this.#pending.then(next) : next();
    if (isThenable(result)) this.#pending = result;
    return result;
  }

  close(patience: number): Eventually<void> {
    if (this.#closed) return;
    this.#closed = true;
    randomContext.close(this.#background);
    return this.#pending ? this.#closeAfter(this.#pending, patience) : run(this.#release());
  }

  async #closeAfter(read: Promise<unknown>, patience: number): Promise<void> {
    // A Node stream can be interrupted. Anything else is first given time to finish the sample it is on.
    if (isNodeStream(this.#stream)) this.#stream.destroy();
    let isStuck = true;
    const settled = read.catch(() => {}).then(() => (isStuck = false));
    await atMost(patience, settled);
    const released = markHandled(drive(this.#release(isStuck)));
    // The stream may still be opening, and then there is more to close when it has.
    void markHandled(settled.then(() => run(this.#release())));
    await atMost(patience, released);
  }

  *#readBatch(): Task<Read> {
    const { batchSize, dropLast } = this.collation;
    const size = batchSize ?? 1;
    const before = this.#position;
    const at = (position: LanePosition): Read['stream'] => ({ lanes: [position], turn: 0 });
    if (before.ended || this.#closed) return { batch: null, stream: at(before) };

    const { partial = 0 } = before;
    const samples = yield* this.#iterator ? this.#pull(size) : this.#begin(size);
    const ended = partial + samples.length < size;
    const saved = yield* wait(methodOf(this.#stateful, 'stateDict')?.() ?? null);
    const whole = samples.length > 0 && !(ended && dropLast);
    this.#position = {
      batches: before.batches + Number(whole),
      ended,
      owner: this.#stateful ? (this.#stateful === this.dataset ? 'dataset' : 'stream') : null,
      state: mapTensors(saved, (tensor) => tensor.clone().keep()),
    };
    if (!whole) return { batch: null, stream: at(this.#position) };

    const { seed, epoch, rank, worldSize } = this.context;
    const number = before.batches * worldSize + rank;
    const indices = samples.map((_, i) => before.batches * size + partial + i);
    const collate = (): unknown => join(samples, this.collation, { seed, epoch, number, indices });
    return { batch: { collate, size: samples.length, indices: null, number }, stream: at(this.#position) };
  }

  /** Opens the stream, goes to the position, and pulls the first batch. */
  *#begin(size: number): Task<unknown[]> {
    const { batches, partial = 0, owner } = this.#position;
    const isAtStart = batches === 0 && partial === 0;
    yield* this.#open(owner !== null);
    if (!isAtStart && !owner) {
      warn(
        `DataLoader: the stream has no stateDict() and loadStateDict(), so ${batches + Number(partial > 0)} batches are read again and ` +
          'dropped to resume. That is exact only if it gives the same samples each time.',
      );
      for (let i = 0; i < batches; i++) yield* this.#pull(size);
      yield* this.#pull(partial);
    }
    let samples = yield* this.#pull(size - partial);
    if (samples.length === 0 && isAtStart && owner) {
      // The loaded state was at the end of the last pass, so the stream has only now started over.
      yield* this.#release();
      yield* this.#open(false);
      samples = yield* this.#pull(size);
    }

    const stream = this.#stream;
    if (!stream || this.#closed) return samples;
    if (samples.length > 0) used.add(stream);
    else if (isAtStart && (used.has(stream) || types.isGeneratorObject(this.dataset))) throw spent(stream);
    return samples;
  }

  *#open(restore: boolean): Task<void> {
    const { dataset, context } = this;
    const { state } = this.#position;
    // The state belongs to the dataset, the stream or the iterator: the first with a loadStateDict, before it is used.
    const adopt = (candidate: unknown): unknown => {
      if (this.#stateful || !isStateful(candidate)) return;
      this.#stateful = candidate;
      return (
        restore &&
        methodOf(candidate, 'loadStateDict')?.(mapTensors(state, (tensor) => tensor.clone().keep()))
      );
    };
    this.#stateful = undefined;
    methodOf(dataset, 'setEpoch')?.(context.epoch);
    yield* wait(adopt(dataset));

    const open = openerOf(dataset);
    const stream = open ? yield* wait(randomContext.runIn(this.#background, () => open(context))) : dataset;
    const start = starterOf(stream);
    if (!start && !methodOf(stream, 'next')) {
      throw new TypeError(
        `DataLoader: the dataset must open an iterable, a stream or a cursor, and gave ${describe(stream)}.`,
      );
    }
    this.#stream = stream as object;
    this.#isBuffered = isNodeStream(stream) || methodOf(stream, 'getReader') !== undefined;
    if (isNodeStream(stream) && stream.destroyed && (!stream.errored || used.has(stream)))
      throw spent(stream);
    yield* wait(adopt(stream));
    this.#iterator = (start ? this.#draws(-2).during(start) : stream) as Iterator<unknown>;
    yield* wait(adopt(this.#iterator));
  }

  *#pull(size: number): Task<unknown[]> {
    const samples: unknown[] = [];
    for (; this.#iterator && samples.length < size && !this.#closed; this.#count++) {
      const step: unknown = yield* wait(this.#next());
      if (typeof step !== 'object' || step === null || !('done' in step || 'value' in step)) {
        throw new TypeError(
          `DataLoader: the stream's next() must give { value, done }, and gave ${describe(step)}.`,
        );
      }
      const { done, value } = step as IteratorResult<unknown, unknown>;
      if (done) break;
      samples.push(yield* wait(value));
    }
    return samples;
  }

  /** A buffered stream makes its samples ahead of the calls that take them, so they all draw from one generator. */
  #next(): unknown {
    const next = (): unknown => this.#iterator?.next();
    return this.#isBuffered
      ? randomContext.runIn(this.#background, next)
      : this.#draws(this.#count).during(next);
  }

  /** An iterator that `isStuck` in a read may never answer `return()`, which must not keep its stream open. */
  *#release(isStuck = false): Task<void> {
    const [stream, iterator] = [this.#stream, this.#iterator];
    this.#stream = this.#iterator = undefined;
    try {
      const returned: unknown = iterator?.return?.();
      if (isStuck) void markHandled(returned);
      else yield* wait(returned);
    } finally {
      // What the user opened is the user's to close, but iterating a Node stream consumes it either way.
      if (isNodeStream(stream)) stream.destroy();
      else if (stream !== this.dataset) yield* wait(closerOf(stream)?.());
    }
  }

  #draws(sample: number): Draws {
    const { seed, epoch, rank, worker } = this.context;
    return new Draws(seed, epoch, Purpose.stream, rank, worker.id, sample);
  }
}

function closerOf(stream: unknown): (() => unknown) | undefined {
  const names = ['close', 'destroy', Symbol.asyncDispose, Symbol.dispose];
  return names.map((name) => methodOf(stream, name)).find(Boolean);
}
