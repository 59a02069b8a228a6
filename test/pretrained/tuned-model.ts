// A module that trains only adapters, over weights from a folder or over an exported program.
import { applyLora, F, LightningModule, loadPretrained, nn, optim, torch, type Tensor } from 'fulmen';

export const baseNetwork = () => new nn.Sequential(new nn.Linear(4, 8), new nn.Tanh(), new nn.Linear(8, 2));

export class TunedModel extends LightningModule<{ base: string }> {
  static source = __filename;
  net?: nn.Layer;

  override async configureModel(): Promise<void> {
    if (this.net) return;
    const { base } = this.hparams;
    const isProgram = base.endsWith('.pt2');
    const net = isProgram ? await torch.export.load<[Tensor]>(base) : baseNetwork();
    if (!isProgram) await loadPretrained(net, base);
    this.net = applyLora(net, { r: 2 }).eval();
  }

  override trainingStep([x]: [Tensor]): Tensor {
    const output = this.net!.forward(x);
    return F.mseLoss(output, torch.onesLike(output));
  }

  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: 0.01 });
  }
}
