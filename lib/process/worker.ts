// Requests to a worker thread, and their answers: `WorkerClient` asks, and the thread's entry file calls `serve`.
import { parentPort, Worker } from 'node:worker_threads';
import { messageOf } from '../common/errors';
import { isThenable } from '../common/values';
import { decodeError, encodeError, type ErrorRecord } from './errors';

interface Reply {
  id: number;
  value?: unknown;
  error?: ErrorRecord;
}

/** A thread ended before it answered. The message is the rest of a sentence that starts with the thread's name. */
export class WorkerExitError extends Error {
  override name = 'WorkerExitError';

  constructor(
    message: string,
    /** Whether its client ended it, as opposed to a crash. */
    readonly wasTerminated: boolean,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** One worker thread. It keeps the process alive while it owes an answer or is being terminated, and only then. */
export class WorkerClient<Request> {
  readonly #worker: Worker;
  readonly #pending = new Map<number, { resolve(value: unknown): void; reject(error: Error): void }>();
  #nextId = 0;
  #exit: WorkerExitError | undefined;

  constructor(entry: string, workerData?: unknown) {
    // Under jest, `process.env` is a copy that threads do not inherit.
    this.#worker = new Worker(entry, { workerData, env: { ...process.env } })
      .on('message', (reply: Reply | null) => reply && this.#receive(reply))
      .on('error', (cause) => this.#end(new WorkerExitError(`failed: ${messageOf(cause)}`, false, { cause })))
      .on('exit', (code) => this.#end(new WorkerExitError(`exited with code ${code}.`, false)));
    this.#worker.unref();
  }

  /** Whether the thread still takes requests. */
  get isAlive(): boolean {
    return !this.#exit;
  }

  /**
   * Sends `request`, giving away the memory in `transfer`. It rejects with a copy of what the thread threw, or
   * with a {@link WorkerExitError}.
   */
  request<Answer>(request: Request, transfer: readonly ArrayBuffer[] = []): Promise<Answer> {
    return new Promise((resolve, reject) => {
      if (this.#exit) throw this.#exit;
      const id = this.#nextId++;
      this.#worker.postMessage({ id, request }, transfer);
      if (this.#pending.set(id, { resolve, reject }).size === 1) this.#worker.ref();
    });
  }

  /** Rejects the requests that have no answer, and resolves once the thread has ended. */
  async terminate(): Promise<void> {
    this.#end(new WorkerExitError('was terminated.', true));
    await this.#worker.terminate();
  }

  #receive({ id, value, error }: Reply): void {
    const pending = this.#pending.get(id);
    // A reply that arrives during `terminate` must not unref the thread, or the process could exit under its caller.
    if (!pending) return;
    this.#pending.delete(id);
    if (this.#pending.size === 0) this.#worker.unref();
    if (error) pending.reject(decodeError(error));
    else pending.resolve(value);
  }

  #end(exit: WorkerExitError): void {
    this.#exit ??= exit;
    for (const pending of this.#pending.values()) pending.reject(this.#exit);
    this.#pending.clear();
  }
}

/** An answer of bytes whose memory is given away instead of copied. */
export class Transfer {
  constructor(
    readonly bytes: Uint8Array,
    /** The answer, where the bytes are only a part of it. */
    readonly answer: unknown = bytes,
  ) {}
}

/**
 * Answers the requests of this thread's {@link WorkerClient}. `answer` is called in their order, and one that
 * returns a promise lets later requests pass it.
 */
export function serve<Request>(answer: (request: Request) => unknown): void {
  const port = parentPort!;
  const handle = async ({ id, request }: { id: number; request: Request }): Promise<void> => {
    try {
      let value = answer(request);
      if (isThenable(value)) value = await value;
      if (!(value instanceof Transfer)) return port.postMessage({ id, value } satisfies Reply);
      port.postMessage({ id, value: value.answer } satisfies Reply, [value.bytes.buffer as ArrayBuffer]);
    } catch (error) {
      port.postMessage({ id, error: encodeError(error) } satisfies Reply);
    }
  };
  // A port that never runs dry delivers a thousand messages before any other event, which would starve promises
  // that wait for a file or a timer.
  port.on('message', (message: Parameters<typeof handle>[0]) => setImmediate(() => void handle(message)));
}
