// The smallest model and data that exercise every loop, for tests of callbacks, plugins and strategies.
import {
  LightningModule,
  type Awaitable,
  type EvaluationData,
  type OptimizerConfiguration,
  type StepOutput,
  type TrainingData,
} from '../core';
import { DataLoader } from '../data';
import { Linear } from '../nn';
import { mseLoss } from '../nn/functional';
import { SGD } from '../optim';
import { StepLR } from '../optim/lr-scheduler';
import { onesLike, randn, type Tensor } from '../tensor';

/** `length` vectors of `size` normal numbers. */
export class RandomDataset {
  /** All the vectors, one to a row. */
  readonly data: Tensor;
  private readonly rows: Tensor[] = [];

  constructor(
    size: number,
    readonly length: number,
  ) {
    this.data = randn([length, size]).keep();
  }

  /** The vector at `index`. */
  get(index: number): Tensor {
    return (this.rows[index] ??= this.data.select(0, index).keep());
  }
}

/** One linear layer from 32 to 2, trained towards ones by SGD, with 64 random samples for every loop. */
export class BoringModel<Hparams extends object = object> extends LightningModule<Hparams> {
  /** The only layer. */
  layer = new Linear(32, 2);

  override forward(x: Tensor): Tensor {
    return this.layer.forward(x);
  }

  /** The mean squared distance of `prediction` from ones. */
  loss(_batch: unknown, prediction: Tensor): Tensor {
    return mseLoss(prediction, onesLike(prediction));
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
    const optimizer = new SGD(this.parameters(), { lr: 0.1 });
    return [[optimizer], [new StepLR(optimizer, 1)]];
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
  return new DataLoader(new RandomDataset(32, 64));
}
