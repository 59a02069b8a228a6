import { F, LightningModule, nn, optim } from 'fulmen';

export class Line extends LightningModule {
  static source = import.meta.url;
  layer = new nn.Linear(1, 1, { bias: false });

  forward(x) {
    return this.layer.forward(x);
  }

  trainingStep([x, y]) {
    return F.mseLoss(this.forward(x), y);
  }

  configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: 0.2 });
  }
}
