// One pass over a loader. It reads ahead when the dataset is asynchronous, but reports only the batches that
// were taken, so a saved position is never ahead of the training.
import { keepAlive, markHandled } from '../common/promises';
import type { Eventually } from '../common/task';
import { isThenable } from '../common/values';
import { randomContext } from '../tensor/random-stream';
import type { LoadedBatch, Read, Reader } from './reader';

/** How long closing waits for a read, in milliseconds: one that is only ahead, and one that its caller has given up. */
const PATIENCE = { ahead: 2000, abandoned: 200 };

/** What an epoch tells its feed. */
export interface EpochListener {
  /** A batch, or the end, was taken. */
  taken(read: Read): void;
  /** The reader has been closed. */
  closed(): Eventually<void>;
}

/** The batches of one epoch. It closes itself at its end and on an error; a caller that leaves early closes it. */
export class Epoch<Batch = unknown> {
  readonly #ahead: Eventually<Read>[] = [];
  /** While the epoch is open, a sample keeps its generator across its awaits. */
  readonly #stopTracking = randomContext.track();
  /** For each caller that is waiting, the function that lets the process exit again. */
  readonly #waiters = new Set<() => void>();
  #closing: { result: Eventually<void> } | undefined;

  /** @internal `depth` is how many batches may be on their way while one is in use. */
  constructor(
    private readonly reader: Reader,
    private readonly depth: number,
    private readonly listener: EpochListener,
  ) {}

  /** The next batch, or `null` at the end. It is a promise only if the dataset made one necessary. */
  next(): Eventually<LoadedBatch<Batch> | null> {
    if (this.#closing) return null;
    const read = this.#ahead.shift() ?? this.#read();
    if (!isThenable(read)) return this.#take(read);
    while (this.#ahead.length < this.depth) this.#ahead.push(this.#read());
    return this.#waitFor(read).then(
      (settled) => this.#take(settled),
      async (error: unknown) => {
        // The dataset's error is the one to report, whatever closing adds to it.
        await Promise.allSettled([(async () => this.close())()]);
        throw error;
      },
    );
  }

  /** Whether {@link next} has another batch, or an error to report. The position does not move. */
  hasNext(): Eventually<boolean> {
    if (this.#closing) return false;
    const read = (this.#ahead[0] ??= this.#read());
    if (!isThenable(read)) return read.batch !== null || read.failure !== undefined;
    return this.#waitFor(read).then(
      ({ batch }) => batch !== null,
      () => true,
    );
  }

  /** Closes what the epoch opened. It may be called more than once. */
  close(): Eventually<void> {
    if (this.#closing) return this.#closing.result;
    this.#closing = { result: undefined };
    this.#ahead.length = 0;
    this.#stopTracking();
    for (const release of this.#waiters) release();
    const closed = this.reader.close(this.#waiters.size > 0 ? PATIENCE.abandoned : PATIENCE.ahead);
    const notify = (): Eventually<void> => this.listener.closed();
    return (this.#closing.result = isThenable(closed) ? closed.finally(notify) : notify());
  }

  /** A stream may wait for something that does not hold the process open, such as an empty queue. */
  #waitFor(read: Promise<Read>): Promise<Read> {
    const release = keepAlive();
    this.#waiters.add(release);
    return read.finally(() => {
      this.#waiters.delete(release);
      release();
    });
  }

  /** A read that throws is held like a batch, and its error is raised when its turn comes. */
  #read(): Eventually<Read> {
    try {
      return markHandled(this.reader.read());
    } catch (error) {
      return { batch: null, failure: { error } };
    }
  }

  #take(read: Read): Eventually<LoadedBatch<Batch> | null> {
    if (!read.failure && !this.#closing) this.listener.taken(read);
    if (read.batch) return read.batch as LoadedBatch<Batch>;
    const end = (): null => {
      if (read.failure) throw read.failure.error;
      return null;
    };
    const closed = this.close();
    return isThenable(closed) ? closed.then(end) : end();
  }
}
