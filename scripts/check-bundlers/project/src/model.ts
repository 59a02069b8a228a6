// The service's own model. It learns a line.
import { F, LightningModule, optim, type Tensor } from 'fulmen';
import { Layer } from './block';

export default class Regressor extends LightningModule<{ lr: number }> {
  static source = import.meta.url;
  layer = new Layer(2);
  loss = (x: Tensor, y: Tensor) => F.mseLoss(this.layer.forward(x), y);

  override trainingStep([x, y]: Tensor[]) {
    return this.loss(x, y);
  }

  override predictStep(x: Tensor) {
    const y = this.layer.forward(x).squeeze(1);
    return { y, name: this.constructor.name, sharesClasses: this.layer instanceof Layer };
  }

  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: this.hparams.lr });
  }
}
