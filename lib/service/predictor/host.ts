// Keeps a thread that serves the newest model, and starts another if it dies.
import { messageOf } from '../../common/errors';
import { markHandled } from '../../common/promises';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import type { Module } from '../../nn/module';
import { resolveLocation } from '../../storage';
import { getNumThreads, setNumThreads } from '../../tensor';
import { closedError, PredictorError } from './errors';
import type { ThreadSettings } from './options';
import type { Loaded } from './protocol';
import { buffersOf, copyOf, discard, snapshotOf, type Snapshot } from './snapshot';
import { ModelThread } from './thread';

/** Has `thread` serve `snapshot`. What it returns no longer depends on a file, which may be gone by a restart. */
async function load(call: string, thread: ModelThread, snapshot: Snapshot): Promise<Snapshot> {
  const copy = await copyOf(snapshot);
  const read = await thread.ask<Loaded | undefined>(call, { kind: 'load', snapshot: copy }, buffersOf(copy));
  if (read?.differing.length) {
    warn(
      `${call}: the checkpoint was trained with other values of the hyperparameters ${describe(read.differing)} than the model that now serves its weights. ` +
        "Create the Predictor with hparams: 'checkpoint' to serve the checkpoint's, or with hparams: 'model' to keep the model's.",
    );
  }
  return read ? { ...snapshot, weights: read.weights } : snapshot;
}

/** The owner of a Predictor's thread. */
export class Host {
  /** The threads that were started, the first included. */
  starts = 0;
  #snapshot: Snapshot | undefined;
  #current: { thread: ModelThread; ready: Promise<ModelThread> } | undefined;
  #updates: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly settings: ThreadSettings,
    snapshot: Snapshot,
  ) {
    this.#snapshot = snapshot;
  }

  get fatalError(): PredictorError | undefined {
    return this.#current?.thread.fatalError('Predictor');
  }

  /** The thread, once it has its model. */
  thread(call: string): Promise<ModelThread> {
    if (!this.#snapshot) return Promise.reject(closedError(call));
    if (!this.#current || !(this.#current.thread.isAlive || this.fatalError)) {
      const thread = new ModelThread(this.settings);
      this.#current = { thread, ready: this.#start(call, thread, this.#snapshot) };
    }
    return this.#current.ready;
  }

  /** Serves a model, or the weights in a file, after the updates that were asked for before. */
  update(call: string, source: Module | string): Promise<void> {
    const change =
      typeof source === 'string'
        ? { weights: resolveLocation(source) }
        : markHandled(snapshotOf(call, source));
    const update = this.#updates.then(async () => {
      const { weights, ...parts } = await change;
      const thread = await this.thread(call);
      if (!this.#snapshot) throw closedError(call);
      this.#remember(await load(call, thread, { ...this.#snapshot, ...parts, weights }));
    });
    this.#updates = update.catch(() => undefined);
    return update;
  }

  /** Waits for the updates, and lets the model's open generators clean up. */
  async drain(): Promise<void> {
    await this.#updates;
    await this.#current?.thread.ask('Predictor.close', { kind: 'close' }).catch(() => undefined);
  }

  /** Ends the thread for good. */
  async end(): Promise<void> {
    this.#snapshot = undefined;
    await this.#current?.thread.terminate();
  }

  #remember(snapshot: Snapshot): void {
    if (!this.#snapshot) return;
    discard(buffersOf(this.#snapshot).filter((buffer) => !buffersOf(snapshot).includes(buffer)));
    this.#snapshot = snapshot;
  }

  async #start(call: string, thread: ModelThread, snapshot: Snapshot): Promise<ModelThread> {
    this.starts++;
    try {
      this.#remember(await load(call, thread, snapshot));
      return thread;
    } catch (error) {
      await thread.terminate();
      // Unlike a crash, this is no reason to try the calls again.
      const crashed = error instanceof PredictorError && error.code === 'crashed' && !error.isFatal;
      throw crashed ? new PredictorError('load', messageOf(error), { cause: error }) : error;
    } finally {
      // Each thread has its own count, but libtorch gives new ones the last that any has set.
      setNumThreads(getNumThreads());
    }
  }
}
