// Where checkpoints go: by default to a disk or to S3. A subclass can send them to another store or a database.
import { messageOf } from '../common/errors';
import { warn } from '../common/warn';
import type { Awaitable, Checkpoint } from '../core';
import { load, save } from '../serialization';
import { checkWritable } from '../serialization/folders';
import { isUrl, removeFile } from '../storage';
import type { StoredCheckpoint } from './stored-checkpoints';

/** Reads, writes and deletes checkpoints. Writing and deleting happen on rank 0 only. */
export abstract class CheckpointIO {
  /** Its tensors share memory with the model, so they must be read before the promise resolves. */
  abstract saveCheckpoint(checkpoint: Checkpoint, path: string): Awaitable<void>;

  /** Gives back what was saved at `path`. The Trainer checks that it is a checkpoint. */
  abstract loadCheckpoint(path: string): Awaitable<unknown>;

  /** Deletes the checkpoint at `path`, if there is one. */
  abstract removeCheckpoint(path: string): Awaitable<void>;

  /**
   * The checkpoints at any depth below `folder`. With it, `ckptPath: 'last'` finds the newest of any name, and a new
   * run never overwrites an earlier one's. Without it, only fixed names such as `last.ckpt` are found.
   */
  listCheckpoints?(folder: string): Awaitable<readonly StoredCheckpoint[]>;

  /** Whether there is a checkpoint at `path`. Without it or a listing, a load that fails counts as a no. */
  hasCheckpoint?(path: string): Awaitable<boolean>;

  /** For one that writes in the background: resolves once all that it was given is stored. */
  flush?(): Awaitable<void>;

  /** Called as a run ends. */
  teardown?(): Awaitable<void>;

  /**
   * @internal For one whose background saves and removals keep their order, and stop at the first failure:
   * settles as `flush` would, but leaves a failure to be reported.
   */
  whenStored?(): Promise<void>;

  /** @internal For one that writes files: reports a `folder` that cannot be written. */
  checkFolder?(call: string, folder: string): Awaitable<void>;

  /** @internal Whether it works through `lib/storage`, which can therefore list what it has. */
  usesStorage?(): boolean;

  /** @internal For one that only passes checkpoints on: the one that stores them. */
  wrappedIo?(): CheckpointIO;
}

/** Files in PyTorch's format, on a disk or at `s3://` URLs. Each is replaced atomically. */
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

  /** @internal A subclass that does its own saving may store elsewhere, so it gets at most a warning. */
  override async checkFolder(call: string, folder: string): Promise<void> {
    if (this.saveCheckpoint === TorchCheckpointIO.prototype.saveCheckpoint)
      return checkWritable(call, folder);
    if (isUrl(folder) && !this.usesStorage()) return;
    await checkWritable(call, folder).catch((error: unknown) => warn(messageOf(error)));
  }

  /** @internal */
  override usesStorage(): boolean {
    const { prototype } = TorchCheckpointIO;
    return (
      this.loadCheckpoint === prototype.loadCheckpoint || this.saveCheckpoint === prototype.saveCheckpoint
    );
  }
}
