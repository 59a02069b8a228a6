// The base class of callbacks that store predictions as they are made.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { Callback, type Awaitable, type LightningModule, type TrainerView } from '../core';
import { mapTensors, type Tensor } from '../tensor';

/** When a {@link BasePredictionWriter} writes. */
export type WriteInterval = 'batch' | 'epoch' | 'batch_and_epoch';

/**
 * Hands this rank's predictions to {@link writeOnBatchEnd}, {@link writeOnEpochEnd} or both, which may be async.
 * Writing by batch, with `predict`'s `returnPredictions: false`, holds nothing in memory.
 */
export class BasePredictionWriter<Prediction = Tensor> extends Callback {
  /** Which of the two methods are called. */
  readonly interval: WriteInterval;
  private predictions: Prediction[][] = [];
  private indices: number[][][] = [];

  constructor(...args: Arguments<{ writeInterval?: WriteInterval }, ['writeInterval']>) {
    super();
    const call = `new ${new.target.name}`;
    const { writeInterval } = bindArguments(call, args, { writeInterval: 'batch' });
    this.interval = checkChoice(call, 'writeInterval', writeInterval, ['batch', 'epoch', 'batch_and_epoch']);
  }

  /** Stores one batch's output. `batchIndices` are its samples' places in the dataset; a stream has none. */
  writeOnBatchEnd?(
    trainer: TrainerView,
    module: LightningModule,
    prediction: Prediction,
    batchIndices: number[],
    batch: unknown,
    batchIdx: number,
    dataloaderIdx: number,
  ): Awaitable<void>;

  /**
   * Stores all outputs, which are on the CPU: one for each batch, or with several loaders a list for each.
   * `batchIndices` always has a list for each loader.
   */
  writeOnEpochEnd?(
    trainer: TrainerView,
    module: LightningModule,
    predictions: Prediction[] | Prediction[][],
    batchIndices: number[][][],
  ): Awaitable<void>;

  override onPredictStart(trainer: TrainerView): void {
    for (const [method, unless] of [
      ['writeOnBatchEnd', 'epoch'],
      ['writeOnEpochEnd', 'batch'],
    ] as const) {
      if (this.interval === unless || this[method]) continue;
      throw new MisconfigurationError(
        `${this.constructor.name}: writeInterval is '${this.interval}', so it must define ${method}.`,
      );
    }
    this.predictions = trainer.numPredictBatches.map(() => []);
    this.indices = trainer.numPredictBatches.map(() => []);
  }

  override onPredictBatchEnd(
    trainer: TrainerView,
    module: LightningModule,
    outputs: unknown,
    batch: unknown,
    batchIdx: number,
    dataloaderIdx: number,
  ): Awaitable<void> {
    const [prediction, indices] = [outputs as Prediction, [...trainer.batchIndices]];
    if (this.interval !== 'batch') {
      this.predictions[dataloaderIdx].push(mapTensors(prediction, (tensor) => tensor.to('cpu')));
      this.indices[dataloaderIdx].push(indices);
    }
    if (this.interval === 'epoch') return;
    return this.writeOnBatchEnd?.(trainer, module, prediction, indices, batch, batchIdx, dataloaderIdx);
  }

  override onPredictEpochEnd(trainer: TrainerView, module: LightningModule): Awaitable<void> {
    const [predictions, indices] = [this.predictions.splice(0), this.indices.splice(0)];
    if (this.interval === 'batch') return;
    return this.writeOnEpochEnd?.(
      trainer,
      module,
      predictions.length === 1 ? predictions[0] : predictions,
      indices,
    );
  }
}
