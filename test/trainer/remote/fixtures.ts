// Models that spawned ranks rebuild.
import { ModelCheckpoint, torch } from 'fulmen';
import { BoringModel } from 'fulmen/testing';

/** Brings its own checkpoint callback, whatever the Trainer's options say. */
export class SelfSaving extends BoringModel {
  static source = __filename;

  override configureCallbacks() {
    return new ModelCheckpoint();
  }
}

/** Learns how many threads each rank has. */
export class ThreadCounter extends BoringModel {
  static source = __filename;
  counts: number[] = [];

  override async onTrainStart() {
    this.counts = await this.trainer.strategy.allGatherObject(torch.getNumThreads());
  }
}
