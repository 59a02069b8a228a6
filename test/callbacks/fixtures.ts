// The model that the callbacks' tests train. test/reference/callbacks.py has its twin.
import { existsSync, readdirSync } from 'node:fs';
import { DataLoader, F, LightningModule, nn, optim, TensorDataset, torch, TorchCheckpointIO } from 'fulmen';
import type { Callback, Checkpoint, OptimizerConfiguration, Tensor, Trainer, TrainerOptions } from 'fulmen';
import { quietTrainer } from '../support/training';

export const SCORES = [0.9, 0.625, 0.7, 0.5, 0.5, 0.49, 0.8, 0.125, 0.6, 0.7, 0.8, 0.9];

type Batch = [Tensor, Tensor];

/** Four batches an epoch. Validation logs its loss as `val_loss`, and the epoch's item of `scores` as `score`. */
export class Net extends LightningModule<{ norm?: boolean; scores?: number[]; schedule?: boolean }> {
  backbone: nn.Sequential;
  head: nn.Linear;
  data: TensorDataset<Batch>;
  lr = 0.1;

  constructor(hparams: Net['hparams'] = {}) {
    super(hparams);
    torch.manualSeed(0);
    const norm = hparams.norm ? new nn.BatchNorm1d(4) : new nn.Identity();
    this.backbone = new nn.Sequential(new nn.Linear(3, 4), norm, new nn.Tanh());
    this.head = new nn.Linear(4, 1);
    this.data = new TensorDataset(torch.randn([16, 3]), torch.randn([16, 1]));
  }

  override forward(x: Tensor): Tensor {
    return this.head.forward(this.backbone.forward(x));
  }

  override trainingStep([x, y]: Batch): Tensor {
    return F.mseLoss(this.forward(x), y);
  }

  override validationStep([x, y]: Batch): void {
    this.log('val_loss', F.mseLoss(this.forward(x), y), { progBar: true });
    this.log('score', (this.hparams.scores ?? SCORES)[this.currentEpoch]);
  }

  override predictStep([x]: Batch): Tensor {
    return this.forward(x);
  }

  override configureOptimizers(): OptimizerConfiguration {
    const trainable = this.parameters().filter(({ requiresGrad }) => requiresGrad);
    const optimizer = new optim.SGD(trainable, { lr: this.lr, momentum: 0.5 });
    if (this.hparams.schedule === false) return optimizer;
    return { optimizer, lrScheduler: new optim.lrScheduler.StepLR(optimizer, 1, 0.9) };
  }

  override trainDataloader(): DataLoader<Batch> {
    return new DataLoader(this.data, { batchSize: 4 });
  }

  override valDataloader(): DataLoader<Batch> {
    return new DataLoader(this.data, { batchSize: 16 });
  }
}

/** A Net whose score improves on rank 0 for three epochs, and on any other rank only ever gets worse. */
export class Disagreeing extends Net {
  static source = __filename;

  override validationStep(): void {}

  /** Here, because the one validation batch leaves rank 1 with none. */
  override onValidationEpochEnd(): void {
    this.log('score', this.globalRank === 0 ? Math.abs(this.currentEpoch - 2) : this.currentEpoch);
  }
}

/** A quiet Trainer with these callbacks and no others. */
export function trainerWith(callbacks: Callback[], options: TrainerOptions = {}): Trainer {
  const has = (role: string): boolean => callbacks.some((callback) => callback.role === role);
  return quietTrainer({
    callbacks,
    enableCheckpointing: has('checkpoint'),
    enableProgressBar: has('progressBar'),
    ...options,
  });
}

export const filesIn = (folder: string): string[] => readdirSync(folder).sort();

export const readCheckpoint = (file: string): Promise<Checkpoint> => torch.load<Checkpoint>(file);

/** Takes long enough over a save for the other ranks to run ahead. */
export class SlowIO extends TorchCheckpointIO {
  static source = __filename;

  override async saveCheckpoint(checkpoint: Checkpoint, file: string): Promise<void> {
    await new Promise((resolve) => setTimeout(resolve, 300));
    await super.saveCheckpoint(checkpoint, file);
  }
}

/** Notes, for each rank, whether the best checkpoint is there when training ends. */
export class Checking extends Net {
  static source = __filename;
  found: boolean[] = [];

  override async onTrainEnd(): Promise<void> {
    const { strategy, checkpointCallback } = this.trainer;
    this.found = await strategy.allGatherObject(existsSync(checkpointCallback!.bestModelPath!));
  }
}
