// Ends a Fabric's loop when the loss leaps.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import type { Awaitable, FabricView, State } from '../core';
import { toNumber, type MetricValue } from '../loggers/values';
import { registerBuiltIns } from '../serialization/built-ins';
import { SpikeDetector, type SpikeDetectionArguments } from '../utilities/spikes';

/** What a loop passes to `onTrainBatchEnd`. */
export interface BatchEnd {
  fabric: FabricView;
  loss: MetricValue;
  batch?: unknown;
  batchIdx: number;
}

/**
 * Lightning Fabric's `SpikeDetection`. It lists the batches at fault in `skip_batches.json` in the working folder.
 *
 * @example
 * await fabric.call('onTrainBatchEnd', { fabric, loss, batchIdx });
 */
export class FabricSpikeDetection {
  private readonly detector: SpikeDetector;

  constructor(...args: SpikeDetectionArguments) {
    this.detector = new SpikeDetector(new.target.name, args);
  }

  /** The batch of each spike so far, and the one before it. */
  get badBatches(): readonly number[] {
    return this.detector.badBatches;
  }

  /** Rejects with a {@link TrainingSpikeException} if the loss has leapt on any rank. Every rank calls it. */
  onTrainBatchEnd(...args: Arguments<BatchEnd, ['fabric', 'loss', 'batch', 'batchIdx']>): Awaitable<void> {
    const call = `${this.constructor.name}.onTrainBatchEnd`;
    const defaults = { fabric: required, loss: required, batch: null, batchIdx: required };
    // A loop passes one object to all of its callbacks, and each takes what it needs.
    const given =
      args.length === 1
        ? Object.keys(defaults).map((name) => Reflect.get(Object(args[0]), name) as unknown)
        : args;
    const { fabric, loss, batchIdx } = bindArguments<BatchEnd>(call, given, defaults);
    return this.detector.check(
      fabric.strategy,
      [toNumber(call, 'loss', loss)],
      checkWhole(call, 'batchIdx', batchIdx),
      '.',
    );
  }

  /** The recent losses, for `fabric.save`. */
  stateDict(): State {
    return this.detector.stateDict();
  }

  /** Takes what {@link stateDict} gave. */
  loadStateDict(state: State): void {
    this.detector.loadStateDict(state);
  }
}

registerBuiltIns('fabric', { FabricSpikeDetection });
