// A Trainer with a strategy, checkpoint storage, a callback and a logger of the user's, stopped and resumed.
import { Callback, DataLoader, F, LightningModule, Logger, ModelCheckpoint, nn, optim } from 'fulmen';
import { SingleDeviceStrategy, TensorDataset, torch, TorchCheckpointIO, Trainer } from 'fulmen';
import type { Checkpoint, State, Tensor } from 'fulmen';

class Regressor extends LightningModule<{ lr: number }> {
  net = new nn.Linear(4, 1);

  override trainingStep([x, y]: Tensor[]): Tensor {
    return F.mseLoss(this.net.forward(x), y);
  }

  override validationStep([x, y]: Tensor[]): void {
    this.log('val_loss', F.mseLoss(this.net.forward(x), y));
  }

  override configureOptimizers(): optim.Optimizer {
    return new optim.SGD(this.parameters(), { lr: this.hparams.lr, momentum: 0.9 });
  }
}

class CountingStrategy extends SingleDeviceStrategy {
  passes = 0;

  override backward(loss: Tensor, sync: boolean): void {
    this.passes++;
    super.backward(loss, sync);
  }
}

class CountingIO extends TorchCheckpointIO {
  saves = 0;

  override saveCheckpoint(checkpoint: Checkpoint, path: string): Promise<void> {
    this.saves++;
    return super.saveCheckpoint(checkpoint, path);
  }
}

class CountBatches extends Callback {
  seen = 0;

  override onTrainBatchEnd(): void {
    this.seen++;
  }

  override stateDict(): State {
    return { seen: this.seen };
  }

  override loadStateDict(state: State): void {
    this.seen = Number(state.seen);
  }
}

class ListLogger extends Logger {
  name = 'list';
  version = 0;
  values: number[] = [];

  logHyperparams(): void {}

  logMetrics({ val_loss }: Record<string, number>): void {
    if (val_loss !== undefined) this.values.push(val_loss);
  }
}

export async function main(folder: string): Promise<number[]> {
  torch.manualSeed(0);
  const x = torch.randn([64, 4]);
  const data = new DataLoader(new TensorDataset(x, x.sum(1, true)), { batchSize: 16 });
  const [logger, checkpointIo] = [new ListLogger(), new CountingIO()];
  const seen: number[] = [];
  for (const maxEpochs of [2, 3]) {
    const [strategy, counter] = [new CountingStrategy({ checkpointIo }), new CountBatches()];
    const callbacks = [counter, new ModelCheckpoint({ dirpath: folder, saveLast: true, saveTopK: 0 })];
    const quiet = { enableProgressBar: false, enableModelSummary: false };
    const trainer = new Trainer({
      maxEpochs,
      strategy,
      callbacks,
      logger,
      accumulateGradBatches: 2,
      ...quiet,
    });
    await trainer.fit(new Regressor({ lr: 0.05 }), data, data, {
      ckptPath: maxEpochs === 3 ? 'last' : undefined,
    });
    seen.push(strategy.passes, counter.seen, trainer.globalStep);
  }
  return [...seen, Number(checkpointIo.saves >= 3), ...logger.values];
}
