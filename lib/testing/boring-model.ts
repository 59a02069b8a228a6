// The smallest model and data that exercise every loop, for tests of callbacks, plugins and strategies.
import type { Awaitable, EvaluationData, OptimizerConfiguration, StepOutput, TrainingData } from '../core';
import type { DataLoader } from '../data';
import type { Linear } from '../nn';
import type { Tensor } from '../tensor';
import { fulmen, LightningModule } from './library';

const { F, nn, optim, torch } = fulmen;

/** `length` vectors of `size` normal numbers. */
export class RandomDataset {
  /** All the vectors, one to a row. */
  readonly data: Tensor;
  private readonly rows: Tensor[] = [];

  constructor(
    size: number,
    readonly length: number,
  ) {
    this.data = torch.randn([length, size]).keep();
  }

  /** The vector at `index`. */
  get(index: number): Tensor {
    return (this.rows[index] ??= this.data.select(0, index).keep());
  }
}

/** One linear layer from 32 to 2, trained towards ones by SGD, with 64 random samples for every loop. */
export class BoringModel<Hparams extends object = object> extends LightningModule<Hparams> {
  /** The only layer. */
  layer: Linear = new nn.Linear(32, 2);

  override forward(x: Tensor): Tensor {
    return this.layer.forward(x);
  }

  /** The mean squared distance of `prediction` from ones. */
  loss(_batch: unknown, prediction: Tensor): Tensor {
    return F.mseLoss(prediction, torch.onesLike(prediction));
  }

  /** The loss of a batch. */
  step(batch: Tensor): Tensor {
    return this.loss(batch, this.forward(batch));
  }

  override trainingStep(batch: unknown, _batchIdx: number, ..._extra: unknown[]): StepOutput {
    return { loss: this.step(batch as Tensor) };
  }

  override validationStep(batch: unknown, _batchIdx: number, _dataloaderIdx?: number): unknown {
    return { x: this.step(batch as Tensor) };
  }

  override testStep(batch: unknown, _batchIdx: number, _dataloaderIdx?: number): unknown {
    return { y: this.step(batch as Tensor) };
  }

  override configureOptimizers(): Awaitable<OptimizerConfiguration> {
    const optimizer = new optim.SGD(this.parameters(), { lr: 0.1 });
    return [[optimizer], [new optim.lrScheduler.StepLR(optimizer, 1)]];
  }

  override trainDataloader(): Awaitable<TrainingData> {
    return randomLoader();
  }

  /** Assign `undefined` to train without validation. */
  override valDataloader?(): Awaitable<EvaluationData> {
    return randomLoader();
  }

  override testDataloader(): Awaitable<EvaluationData> {
    return randomLoader();
  }

  override predictDataloader(): Awaitable<EvaluationData> {
    return randomLoader();
  }
}

function randomLoader(): DataLoader {
  return new fulmen.DataLoader(new RandomDataset(32, 64));
}
