// Ends training when the loss leaps.
import { isPlainObject } from '../common/values';
import { Callback, type Awaitable, type LightningModule, type State, type TrainerView } from '../core';
import { registerBuiltIns } from '../serialization/built-ins';
import { Tensor } from '../tensor';
import { SpikeDetector, type SpikeDetectionArguments } from '../utilities/spikes';

/**
 * Makes `fit` reject with a {@link TrainingSpikeException} when the loss leaps on any rank, and lists the batches
 * at fault in `skip_batches.json` in `defaultRootDir`. The losses of several optimizers or splits are added.
 */
export class SpikeDetection extends Callback {
  private readonly detector: SpikeDetector;

  constructor(...args: SpikeDetectionArguments) {
    super();
    this.detector = new SpikeDetector(new.target.name, args);
  }

  /** The batch of each spike so far, and the one before it. */
  get badBatches(): readonly number[] {
    return this.detector.badBatches;
  }

  override onTrainBatchEnd(
    trainer: TrainerView,
    _module: LightningModule,
    outputs: unknown,
    _batch: unknown,
    batchIdx: number,
  ): Awaitable<void> {
    if (!(trainer.strategy && 'defaultRootDir' in trainer))
      throw new TypeError(
        `${this.constructor.name}: this is the Trainer's callback. For a Fabric, use FabricSpikeDetection.`,
      );
    const losses = [outputs]
      .flat(3)
      .flatMap((output) =>
        isPlainObject(output) && output.loss instanceof Tensor ? output.loss.item() : [],
      );
    return this.detector.check(trainer.strategy, losses, batchIdx, trainer.defaultRootDir);
  }

  override stateDict(): State {
    return this.detector.stateDict();
  }

  override loadStateDict(state: State): void {
    this.detector.loadStateDict(state);
  }
}

registerBuiltIns('callbacks', { SpikeDetection });
