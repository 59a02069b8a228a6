// A small network that predicts one number from several.
import { F, LightningModule, nn, optim, type Tensor } from 'fulmen';

/** Batch norm comes first, so the columns may be in any units. */
export class Regressor extends LightningModule<{ inputs: number; lr: number }> {
  static source = import.meta.url;

  net = new nn.Sequential(
    new nn.BatchNorm1d(this.hparams.inputs),
    new nn.Linear(this.hparams.inputs, 64),
    new nn.ReLU(),
    new nn.Linear(64, 1),
  );

  forward(features: Tensor): Tensor {
    return this.net.forward(features);
  }

  trainingStep([features, target]: [Tensor, Tensor]): Tensor {
    const loss = F.mseLoss(this.forward(features), target);
    this.log('loss', loss, { onStep: false, onEpoch: true, syncDist: true });
    return loss;
  }

  configureOptimizers() {
    return new optim.Adam(this.parameters(), { lr: this.hparams.lr });
  }
}
