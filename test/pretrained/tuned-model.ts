// A module whose base weights come from a folder and which trains only adapters.
import { pathToFileURL } from 'node:url';
import { applyLora, F, LightningModule, loadPretrained, nn, optim, type Tensor } from 'fulmen';

export const baseNetwork = () => new nn.Sequential(new nn.Linear(4, 8), new nn.Tanh(), new nn.Linear(8, 2));

export class TunedModel extends LightningModule<{ folder: string }> {
  static source = pathToFileURL(__filename).href;
  net?: ReturnType<typeof baseNetwork>;

  override async configureModel(): Promise<void> {
    if (this.net) return;
    this.net = baseNetwork();
    await loadPretrained(this.net, this.hparams.folder);
    applyLora(this.net, { r: 2 });
  }

  override trainingStep([x, y]: [Tensor, Tensor]): Tensor {
    return F.mseLoss(this.net!.forward(x), y);
  }

  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: 0.1 });
  }
}
