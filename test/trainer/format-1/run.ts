// The run that wrote `run.ckpt` after its batch 2 of epoch 1, inside an accumulation window, and went on to end
// with the values in `outcome.json`. Neither file is ever recorded again, and this one changes only with the API.
import { Callback, DataLoader, EarlyStopping, F, LightningModule, NativeAMPPlugin, nn, optim } from 'fulmen';
import { TensorDataset, torch, Trainer, type State, type Tensor } from 'fulmen';

/** It computes in float64, which autocast leaves alone, so that CPUs agree far below what a lost state changes. */
export class Model extends LightningModule<{ width: number }> {
  first = new nn.Linear(3, this.hparams.width, { dtype: 'float64' });
  last = new nn.Linear(this.hparams.width, 1, { dtype: 'float64' });

  override trainingStep([x, y]: Tensor[]): Tensor {
    const hidden = this.first.forward(x).tanh();
    // Dropout by hand: libtorch's own draws another mask where it is built without MKL, as on arm64.
    const dropped = hidden.mul(torch.randLike(hidden).ge(0.25)).div(0.75);
    const loss = F.mseLoss(this.last.forward(dropped), y);
    this.log('loss', loss, { onStep: false, onEpoch: true });
    return loss;
  }

  override configureOptimizers() {
    const optimizer = new optim.Adam(this.parameters(), { lr: 0.05 });
    const scheduler = new optim.lrScheduler.StepLR(optimizer, 3, 0.5);
    return { optimizer, lrScheduler: { scheduler, interval: 'step' as const } };
  }
}

class BatchCounter extends Callback {
  seen = 0;

  override onTrainBatchStart(): void {
    this.seen++;
  }

  override stateDict(): State {
    return { seen: this.seen };
  }

  override loadStateDict(state: State): void {
    this.seen = Number(state.seen);
  }
}

/** Trains to the end of epoch 2, and gives all that the run's state decides. */
export async function train(model: Model, ckptPath?: string, ...callbacks: Callback[]) {
  const scaler = new torch.amp.GradScaler({ initScale: 256, growthInterval: 3 });
  const counter = new BatchCounter();
  // No epoch improves by so much, so it counts them all.
  const stopper = new EarlyStopping({
    monitor: 'loss',
    minDelta: 100,
    patience: 10,
    checkOnTrainEpochEnd: true,
  });
  const trainer = new Trainer({
    accelerator: 'cpu',
    maxEpochs: 3,
    accumulateGradBatches: 2,
    plugins: new NativeAMPPlugin({ scaler }),
    callbacks: [counter, stopper, ...callbacks],
    logger: false,
    enableCheckpointing: false,
    enableProgressBar: false,
    enableModelSummary: false,
  });
  const x = torch.arange(72).double().sin().reshape([24, 3]);
  const loader = new DataLoader(new TensorDataset(x, x.prod(1, true)), { batchSize: 4, shuffle: true });
  const { steps, metrics } = await trainer.fit(model, loader, { ckptPath });
  return {
    steps,
    batches: counter.seen,
    loss: metrics.loss,
    scale: scaler.getScale(),
    lr: trainer.optimizers[0].paramGroups[0].lr,
    waitCount: stopper.waitCount,
    weights: torch.cat(model.parameters().map((weight) => weight.flatten())).tolist<number[]>(),
  };
}
