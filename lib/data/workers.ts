// A loader's worker threads, and the readers that spread an epoch over them. Each batch has a fixed worker and
// a fixed turn, so the order never depends on which thread is quicker.
import path from 'node:path';
import { messageOf } from '../common/errors';
import { atMost, markHandled } from '../common/promises';
import { WorkerClient, WorkerExitError } from '../process';
import { deserialize, refuseDuringImport, serialize } from '../serialization';
import { deserializePinned } from '../serialization/travel/serialize';
import { getDefaultDtype, type FloatDType } from '../tensor';
import type { StreamContext } from './dataset';
import type { Fetch, BatchRequest } from './index-reader';
import { join, type BatchIdentity, type Collation, type LanePosition } from './reader';
import type { Read, Reader, StreamPosition } from './reader';

const ENTRY = path.join(__dirname, 'worker-main.js');

/** What a worker can be asked. */
export type WorkerRequest =
  | { kind: 'start'; bytes: Uint8Array; defaultDtype: FloatDType }
  | { kind: 'fetch'; batch: BatchRequest }
  | { kind: 'open'; context: StreamContext; position: Uint8Array }
  | { kind: 'read' }
  | { kind: 'close'; patience: number };

/** The answer to `read`. A size of 0 ends the stream. */
export interface StreamReply {
  data: unknown;
  size: number;
  position: LanePosition;
}

/** Threads that each hold a copy of the dataset. */
export class WorkerPool {
  readonly #threads: WorkerClient<WorkerRequest>[] = [];
  readonly #ready: Promise<void>;
  #closed = false;

  constructor(
    dataset: unknown,
    private readonly collation: Collation,
    readonly size: number,
  ) {
    refuseDuringImport('DataLoader with numWorkers');
    this.#ready = this.#start(dataset);
    void markHandled(this.#ready);
  }

  /** Sends `request` to a thread, after all that were sent to it before, and returns its answer. */
  async ask<Answer>(thread: number, request: WorkerRequest): Promise<Answer> {
    await this.#ready;
    const bytes = await this.#request(thread, request);
    // A collateFn makes a new batch of the samples, so pinning those would gain nothing.
    const { pins, collateFn } = this.collation;
    return (bytes && (await (pins && !collateFn ? deserializePinned : deserialize)(bytes))) as Answer;
  }

  /** The way to fetch batches through the threads, which take them in turn. */
  fetcher(): Fetch {
    let turn = 0;
    return async (batch) =>
      this.collating(await this.ask(turn++ % this.size, { kind: 'fetch', batch }), batch);
  }

  /** The function that gives what a thread sent, through the `collateFn` if there is one. */
  collating(data: unknown, identity: BatchIdentity): () => unknown {
    const { collateFn, batchSize } = this.collation;
    if (!collateFn) return () => data;
    return () => join(batchSize === null ? [data] : (data as unknown[]), this.collation, identity);
  }

  /** Ends the threads. */
  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all(this.#threads.map((thread) => thread.terminate()));
  }

  async #start(dataset: unknown): Promise<void> {
    const { batchSize, dropLast, dtypes, padding, collateFn } = this.collation;
    const setup = { dataset, collation: { batchSize, dropLast, dtypes, padding }, raw: collateFn !== null };
    const defaultDtype = getDefaultDtype();
    const bytes = await serialize(setup, { call: 'DataLoader with numWorkers', name: 'loader' });
    if (this.#closed) throw new Error('DataLoader: closed before its workers started.');
    for (let i = 0; i < this.size; i++) this.#threads.push(new WorkerClient(ENTRY));
    await Promise.all(this.#threads.map((_, i) => this.#request(i, { kind: 'start', bytes, defaultDtype })));
  }

  async #request(thread: number, request: WorkerRequest): Promise<Uint8Array | undefined> {
    try {
      return await this.#threads[thread].request(request);
    } catch (cause) {
      const message =
        cause instanceof WorkerExitError
          ? `DataLoader: worker ${thread} ${cause.message}`
          : `${messageOf(cause)} (in worker ${thread})`;
      throw new Error(message, { cause });
    }
  }
}

/** A stream that every thread opens for itself. Their batches are taken in turn until all have ended. */
export class WorkerStreamReader implements Reader {
  #position: StreamPosition;
  readonly #ahead: Promise<StreamReply>[][];
  #last: Promise<unknown>;
  #closed = false;

  constructor(
    private readonly pool: WorkerPool,
    private readonly context: Omit<StreamContext, 'worker'>,
    position: StreamPosition,
  ) {
    this.#position = position;
    this.#ahead = position.lanes.map(() => []);
    const open = async (lane: LanePosition, id: number): Promise<void> => {
      const worker = { id, numWorkers: pool.size };
      await pool.ask(id, { kind: 'open', context: { ...context, worker }, position: await serialize(lane) });
    };
    this.#last = Promise.all(position.lanes.map(open));
    void markHandled(this.#last);
  }

  read(): Promise<Read> {
    const read = this.#last.then(() => this.#readBatch());
    this.#last = read;
    return read;
  }

  async close(patience: number): Promise<void> {
    this.#closed = true;
    const closing = this.#ahead.map((_, id) => this.pool.ask(id, { kind: 'close', patience }));
    await atMost(3 * patience, Promise.allSettled(closing));
  }

  async #readBatch(): Promise<Read> {
    while (!this.#closed && this.#position.lanes.some(({ ended }) => !ended)) {
      const { lanes, turn } = this.#position;
      lanes.forEach(({ ended }, id) => {
        if (ended || this.#ahead[id].length > 0) return;
        this.#ahead[id].push(
          markHandled(this.pool.ask<StreamReply>(id, { kind: 'read' })) as Promise<StreamReply>,
        );
      });
      const reply = await this.#ahead[turn].shift();
      this.#position = {
        lanes: reply ? lanes.with(turn, reply.position) : lanes,
        turn: (turn + 1) % lanes.length,
      };
      if (!reply?.size) continue;

      const { seed, epoch, rank, worldSize } = this.context;
      const number = lanes.reduce((sum, { batches }) => sum + batches, 0) * worldSize + rank;
      const collate = this.pool.collating(reply.data, { seed, epoch, number, indices: null });
      return { batch: { collate, size: reply.size, indices: null, number }, stream: this.#position };
    }
    return { batch: null, stream: this.#position };
  }
}
