// What the manual's samples may use without declaring it: the things that a reader already has.
import type * as fulmen from 'fulmen';
import type { nn, optim, Tensor } from 'fulmen';

type Batch = [Tensor, Tensor];

declare global {
  class Classifier extends fulmen.LightningModule<{ hidden: number; lr: number }> {
    layer: nn.Linear;
    forward(x: Tensor): Tensor;
  }
  class Net extends fulmen.LightningModule {
    encoder: nn.Module;
  }
  class Bert extends nn.Module {
    constructor(config: object);
  }
  class LanguageModel extends nn.Module {
    nextToken(tokens: number[]): Tensor;
  }

  const model: Classifier, freshModel: Classifier, net: Net;
  const state: nn.StateDict;
  const optimizer: optim.Optimizer;
  const trainer: fulmen.Trainer;
  const logger: fulmen.TensorBoardLogger;

  const dataset: fulmen.MapDataset<Batch>;
  const loader: fulmen.DataLoader<Batch>;
  const data: typeof loader, trainLoader: typeof loader, valLoader: typeof loader;
  const datamodule: fulmen.LightningDataModule;
  let saved: fulmen.FeedState | undefined;
  function trainOn(batch: Batch): void;

  const x: Tensor, y: Tensor, images: Tensor, labels: Tensor, samples: Tensor;
  const step: number;
  const generated: string;

  const predictor: fulmen.Predictor;
  const prompt: number[];
  const signal: AbortSignal;
  function send(value: unknown): void;
}
