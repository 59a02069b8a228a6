// The queue of predictions. It forms batches on the caller's thread, where a call can still be refused or given
// up at no cost, and narrows a batch that fails down to the calls that are to blame.
import { clearTimeout, setImmediate, setTimeout } from 'node:timers';
import { messageOf } from '../../common/errors';
import { onAbort } from './abort';
import { batchKeyOf } from './batch-key';
import type { CallTimer } from './diagnostics';
import { closedError, PredictorError } from './errors';
import type { Host } from './host';
import type { ServedMethod } from './methods';
import type { Batching } from './options';
import type { Request } from './protocol';
import { localize, pack, unpack } from './wire';

const CALL = 'Predictor.predict';

/** One batch runs while the next is on its way. More would only be out of reach of an abort. */
const MAX_IN_FLIGHT = 2;

interface Call {
  sample: unknown;
  method: ServedMethod;
  /** Calls with different methods or keys go in different batches. */
  key: string;
  timer: CallTimer;
  /** Whether the thread died while it held this call. */
  isSuspect: boolean;
  resolve(result: unknown): void;
  reject(reason: unknown): void;
}

/** Runs `make`, and words what it throws as a fault of the input to `call`. */
export function asInput<T>(call: string, make: () => T, opening = ''): T {
  try {
    return make();
  } catch (cause) {
    throw new PredictorError('input', `${call}: ${opening}${messageOf(cause)}`, { cause });
  }
}

/** Joins calls into batches, oldest first. */
export class Batcher {
  /** The calls that were answered with a result, and the batches that they came in. */
  readonly served = { predictions: 0, batches: 0 };
  readonly #unanswered = new Set<Call>();
  readonly #queue = new Set<Call>();
  /** The parts of batches that failed. They go before the queue. */
  readonly #retries: Call[][] = [];
  readonly #inFlight = new Set<Call[]>();
  #timer: NodeJS.Timeout | undefined;
  #isScheduled = false;
  #onDrained: (() => void) | undefined;

  constructor(
    private readonly host: Host,
    private readonly options: Batching,
  ) {}

  get queued(): number {
    return this.#queue.size;
  }

  /** Queues one sample. It throws if there is no room, or if the sample is not plain data. */
  add(
    input: unknown,
    method: ServedMethod,
    timer: CallTimer,
    signal: AbortSignal | undefined,
  ): Promise<unknown> {
    const { maxQueueSize } = this.options;
    if (this.#queue.size >= maxQueueSize) {
      const message = `${CALL}: the queue is full, with ${maxQueueSize} calls waiting. Try again later, or raise maxQueueSize.`;
      throw new PredictorError('busy', message);
    }
    const sample = asInput(CALL, () => pack(input, 'input'));
    return new Promise((resolve, reject) => {
      const settling = (settle: (outcome: unknown) => void) => (outcome: unknown) => {
        unlisten?.();
        this.#forget(call);
        settle(outcome);
      };
      const call: Call = {
        sample,
        method,
        key: method.collateFn ? '' : batchKeyOf(sample, method.padding != null),
        timer,
        isSuspect: false,
        resolve: settling(resolve),
        reject: settling(reject),
      };
      const unlisten = signal && onAbort(signal, (reason) => call.reject(reason));
      this.#unanswered.add(call);
      this.#queue.add(call);
      this.#schedule();
    });
  }

  /** Stops waiting for batches to fill, and resolves once every call has its answer. */
  drain(): Promise<void> {
    return new Promise((resolve) => {
      this.#onDrained = resolve;
      this.#schedule();
    });
  }

  /** Rejects every call that has no answer yet. */
  rejectAll(): void {
    for (const call of this.#unanswered) call.reject(closedError(CALL));
  }

  #forget(call: Call): void {
    this.#unanswered.delete(call);
    if (this.#queue.delete(call)) call.timer.leaveQueue();
    if (this.#unanswered.size === 0) this.#schedule();
  }

  /** After this turn of the event loop, so that the calls made during it go together. */
  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      this.#isScheduled = false;
      clearTimeout(this.#timer);
      for (let batch; (batch = this.#nextBatch());) void this.#run(batch);
      if (this.#unanswered.size === 0) this.#onDrained?.();
    });
  }

  #nextBatch(): Call[] | undefined {
    const [running] = this.#inFlight;
    if (this.#inFlight.size >= MAX_IN_FLIGHT) return undefined;
    // A suspect has the thread to itself, so that a second crash is its own.
    if (running && (running[0].isSuspect || this.#retries.at(0)?.[0].isSuspect)) return undefined;
    if (this.#retries.length > 0) {
      const batch = this.#retries.shift()!.filter((call) => this.#unanswered.has(call));
      return batch.length > 0 ? batch : this.#nextBatch();
    }

    const { maxBatchSize, maxWaitMs } = this.options;
    const [oldest] = this.#queue;
    if (!oldest) return undefined;
    if (this.#queue.size < maxBatchSize) {
      if (running) return undefined;
      const wait = oldest.timer.since + maxWaitMs - performance.now();
      if (wait > 0 && !this.#onDrained) {
        this.#timer = setTimeout(() => this.#schedule(), wait);
        return undefined;
      }
    }
    const batch: Call[] = [];
    for (const call of this.#queue) {
      if (call.key !== oldest.key || call.method !== oldest.method) continue;
      this.#queue.delete(call);
      call.timer.leaveQueue();
      if (batch.push(call) === maxBatchSize) break;
    }
    return batch;
  }

  async #run(batch: Call[]): Promise<void> {
    this.#inFlight.add(batch);
    const since = performance.now();
    let succeeded = false;
    try {
      const thread = await this.host.thread(CALL);
      const results = await thread.ask<unknown[]>(CALL, this.#requestFor(batch));
      batch.forEach((call, i) => call.resolve(localize(results[i])));
      this.served.predictions += batch.length;
      this.served.batches++;
      succeeded = true;
    } catch (error) {
      this.#blame(batch, error);
    } finally {
      batch[0].timer.endBatch(batch.length, succeeded, since);
      this.#inFlight.delete(batch);
      this.#schedule();
    }
  }

  #requestFor(batch: Call[]): Request {
    const { collateFn, ...method } = batch[0].method;
    const samples = batch.map(({ sample }) => sample);
    if (!collateFn) return { kind: 'samples', method, samples };
    // A retry needs the samples as they were, whatever collateFn does to those that it gets.
    const collated = (): unknown =>
      pack(collateFn(structuredClone(samples).map(unpack) as never), 'its batch');
    return {
      kind: 'batch',
      method: method.name,
      batch: asInput(CALL, collated, 'collateFn failed: '),
      size: batch.length,
    };
  }

  #blame(batch: Call[], error: unknown): void {
    const code = error instanceof PredictorError && !error.isFatal && error.code;
    if (code === 'crashed' && !batch[0].isSuspect) {
      for (const call of batch) {
        call.isSuspect = true;
        this.#retries.push([call]);
      }
    } else if ((code === 'input' || code === 'model') && batch.length > 1) {
      const half = batch.length >> 1;
      this.#retries.push(batch.slice(0, half), batch.slice(half));
    } else {
      for (const call of batch) call.reject(error);
    }
  }
}
