// The service's own model. It learns a line, and carries a model of another entry point of Fulmen's.
import { F, LightningModule, optim, type Tensor } from 'fulmen';
import { AutoModel, PreTrainedModel } from 'fulmen/models';
import { Layer } from './block';

const TINY = { model_type: 'gpt2', n_layer: 1, n_head: 1, n_embd: 2, n_positions: 2, vocab_size: 2 };

export default class Regressor extends LightningModule<{ lr: number }> {
  static source = import.meta.url;
  layer = new Layer(2);
  passenger = AutoModel.fromConfig(TINY).requiresGrad_(false);
  loss = (x: Tensor, y: Tensor) => F.mseLoss(this.layer.forward(x), y);

  override trainingStep([x, y]: Tensor[]) {
    return this.loss(x, y);
  }

  override predictStep(x: Tensor) {
    const y = this.layer.forward(x).squeeze(1);
    const sharesClasses = this.layer instanceof Layer && this.passenger instanceof PreTrainedModel;
    return { y, name: this.constructor.name, sharesClasses };
  }

  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: this.hparams.lr });
  }
}
