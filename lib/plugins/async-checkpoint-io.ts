// Checkpoints that are written while training goes on.
import { bindArguments, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import type { Awaitable, Checkpoint } from '../core';
import { snapshot } from '../serialization/snapshot';
import { CheckpointIO, TorchCheckpointIO } from './checkpoint-io';

/** The copies that may be in memory at once: a ranked checkpoint and `last.ckpt`. */
const MAX_COPIES = 2;

interface Queue {
  /** Resolves, and never rejects, when the last job has ended. */
  tail: Promise<void>;
  /** The same for each of the latest saves. */
  saves: Promise<void>[];
  /** The first failure that has not been reported. */
  failure?: { error: unknown };
}

/** The queues are kept outside the instances, because an instance's fields travel to other processes. */
const queues = new WeakMap<AsyncCheckpointIO, Queue>();

/**
 * Copies each checkpoint to the CPU's memory, and has `checkpointIo` store it in the background. Saves and
 * removals keep their order. One that fails cancels those behind it, so that no older file is lost, and its
 * error comes out of the next call or the run's end.
 */
export class AsyncCheckpointIO extends CheckpointIO {
  /** What does the storing. Default: a {@link TorchCheckpointIO}. */
  readonly checkpointIo: CheckpointIO;

  constructor(...args: Arguments<{ checkpointIo?: CheckpointIO }, ['checkpointIo']>) {
    super();
    const call = `new ${new.target.name}`;
    const { checkpointIo } = bindArguments<{ checkpointIo: unknown }>(call, args, {
      checkpointIo: new TorchCheckpointIO(),
    });
    if (!(checkpointIo instanceof CheckpointIO)) {
      throw new TypeError(`${call}: expected a CheckpointIO to wrap, received ${describe(checkpointIo)}.`);
    }
    this.checkpointIo = checkpointIo;
  }

  async saveCheckpoint(checkpoint: Checkpoint, path: string): Promise<void> {
    const queue = queueOf(this);
    if (queue.saves.length >= MAX_COPIES) await queue.saves.shift();
    if (queue.failure) await this.flush();
    const { copy, tensors } = snapshot(checkpoint);
    enqueue(queue, async () => {
      await this.checkpointIo.saveCheckpoint(copy, path);
      await this.checkpointIo.flush?.();
    });
    // The copy is freed at once, unless a user's CheckpointIO has seen it and may still hold it.
    if (this.checkpointIo.saveCheckpoint === TorchCheckpointIO.prototype.saveCheckpoint)
      queue.tail = queue.tail.then(() => tensors.forEach((tensor) => tensor.dispose()));
    queue.saves.push(queue.tail);
  }

  async loadCheckpoint(path: string): Promise<unknown> {
    await this.flush();
    return this.checkpointIo.loadCheckpoint(path);
  }

  removeCheckpoint(path: string): void {
    enqueue(queueOf(this), () => this.checkpointIo.removeCheckpoint(path));
  }

  override async flush(): Promise<void> {
    const queue = queueOf(this);
    await queue.tail;
    const { failure } = queue;
    delete queue.failure;
    if (failure) throw failure.error;
  }

  /** @internal */
  override whenStored(): Promise<void> {
    const queue = queueOf(this);
    return queue.tail.then(() => {
      if (queue.failure) throw queue.failure.error;
    });
  }

  /** @internal */
  override checkFolder(call: string, folder: string): Awaitable<void> {
    return this.checkpointIo.checkFolder?.(call, folder);
  }

  /** @internal */
  override wrappedIo(): CheckpointIO {
    return this.checkpointIo.wrappedIo?.() ?? this.checkpointIo;
  }

  override async teardown(): Promise<void> {
    try {
      await this.flush();
    } finally {
      await this.checkpointIo.teardown?.();
    }
  }
}

function queueOf(io: AsyncCheckpointIO): Queue {
  const queue = queues.get(io) ?? { tail: Promise.resolve(), saves: [] };
  queues.set(io, queue);
  return queue;
}

function enqueue(queue: Queue, job: () => Awaitable<void>): void {
  queue.tail = queue.tail
    .then(() => (queue.failure ? undefined : job()))
    .catch((error: unknown) => void (queue.failure = { error }));
}
