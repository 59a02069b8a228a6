// Storage that can travel to a job or a rank.
import { setTimeout } from 'node:timers/promises';
import { TorchCheckpointIO, type Checkpoint } from 'fulmen';

/** It is slower than an epoch, and fails to write the file whose name ends in `failsAt`. */
export class SlowDisk extends TorchCheckpointIO {
  static source = __filename;

  constructor(readonly failsAt?: string) {
    super();
  }

  override async saveCheckpoint(checkpoint: Checkpoint, path: string): Promise<void> {
    await setTimeout(100);
    if (this.failsAt && path.endsWith(this.failsAt)) throw new Error('The disk is full');
    await super.saveCheckpoint(checkpoint, path);
  }
}
