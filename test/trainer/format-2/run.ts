// The run that ends with the values in `outcome.json`. In epoch 1 it wrote `in-hook.ckpt` from the first callback's
// `onTrainBatchEnd`, inside an accumulation window and the shorter loader's second lap. Stopped by `maxSteps` in that
// epoch, it wrote `stopped.ckpt`. None of the three is ever recorded again, and this file changes only with the API.
import { Callback, DataLoader, Dataset, torch, Trainer } from 'fulmen';
import type { State, Tensor, TrainerOptions, TrainerView } from 'fulmen';
import { Model as FirstModel } from '../format-1/run';

/** Each sample has noise of its own. */
class Noisy extends Dataset<Tensor[]> {
  constructor(readonly length: number) {
    super();
  }

  get(index: number): Tensor[] {
    const noise = torch.rand([3], { dtype: 'float64' });
    const x = torch.arange(3).double().add(index).sin().add(noise);
    return [x, x.prod(0, true)];
  }
}

/** Trains on one batch of each loader together. */
export class Model extends FirstModel {
  override trainingStep(batches: unknown[]): Tensor {
    const [long, short] = batches as Tensor[][];
    return super.trainingStep(long.map((field, index) => torch.cat([field, short[index]])));
  }

  override trainingEpochEnd(outputs: unknown[]): void {
    this.log('outputs', outputs.length);
  }
}

/** Sums what the batch and epoch hooks show it. */
class Summer extends Callback {
  sums = { losses: 0, inputs: 0, outputs: 0 };

  override onTrainBatchEnd(_trainer: TrainerView, _module: unknown, output: unknown, batch: unknown): void {
    this.sums.losses += (output as { loss: Tensor }).loss.item();
    this.sums.inputs += (batch as Tensor[][])[1][0].sum().item();
  }

  override onTrainEpochEnd(trainer: TrainerView): void {
    this.sums.outputs += trainer.callbackMetrics.outputs;
  }

  override stateDict(): State {
    return { ...this.sums };
  }

  override loadStateDict(state: State): void {
    Object.assign(this.sums, state);
  }
}

/** Trains to the end of epoch 2, and gives all that the run's state decides. */
export async function train(model: Model, ckptPath?: string, { callbacks, ...options }: TrainerOptions = {}) {
  const summer = new Summer();
  const trainer = new Trainer({
    accelerator: 'cpu',
    maxEpochs: 3,
    accumulateGradBatches: 2,
    callbacks: [callbacks ?? [], summer].flat(),
    logger: false,
    enableCheckpointing: false,
    enableProgressBar: false,
    enableModelSummary: false,
    ...options,
  });
  const loaders = [24, 8].map((length) => new DataLoader(new Noisy(length), { batchSize: 4, shuffle: true }));
  const { steps } = await trainer.fit(model, loaders, { ckptPath });
  return {
    steps,
    ...summer.sums,
    lr: trainer.optimizers[0].paramGroups[0].lr,
    weights: torch.cat(model.parameters().map((weight) => weight.flatten())).tolist<number[]>(),
  };
}
