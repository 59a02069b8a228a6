// Where checkpoints go. A subclass can send them to object storage or a database.
import { messageOf } from '../common/errors';
import { warn } from '../common/warn';
import type { Awaitable, Checkpoint } from '../core';
import { load, save } from '../serialization';
import { checkWritable } from '../serialization/folders';
import { removeFile } from '../storage';

/** Reads, writes and deletes checkpoints. Writing and deleting happen on rank 0 only. */
export abstract class CheckpointIO {
  /** Its tensors share memory with the model, so they must be read before the promise resolves. */
  abstract saveCheckpoint(checkpoint: Checkpoint, path: string): Awaitable<void>;

  /** Gives back what was saved at `path`. The Trainer checks that it is a checkpoint. */
  abstract loadCheckpoint(path: string): Awaitable<unknown>;

  /** Deletes the checkpoint at `path`, if there is one. */
  abstract removeCheckpoint(path: string): Awaitable<void>;

  /** For one that writes in the background: resolves once all that it was given is stored. */
  flush?(): Awaitable<void>;

  /** Called as a run ends. */
  teardown?(): Awaitable<void>;

  /**
   * @internal For one whose background saves and removals keep their order, and stop at the first failure:
   * settles as `flush` would, but leaves a failure to be reported.
   */
  whenStored?(): Promise<void>;

  /** @internal For one that writes local files: reports a `folder` that cannot be written. */
  checkFolder?(call: string, folder: string): Awaitable<void>;
}

/** Files in PyTorch's format, each replaced atomically and flushed to the disk. */
export class TorchCheckpointIO extends CheckpointIO {
  saveCheckpoint(checkpoint: Checkpoint, path: string): Promise<void> {
    return save(checkpoint, path);
  }

  loadCheckpoint(path: string): Promise<unknown> {
    return load(path, { mapLocation: 'cpu' });
  }

  removeCheckpoint(path: string): Promise<void> {
    return removeFile(path);
  }

  /** @internal A subclass that does its own saving may store elsewhere, so it only gets a warning. */
  override async checkFolder(call: string, folder: string): Promise<void> {
    try {
      await checkWritable(call, folder);
    } catch (error) {
      if (this.saveCheckpoint === TorchCheckpointIO.prototype.saveCheckpoint) throw error;
      warn(messageOf(error));
    }
  }
}
