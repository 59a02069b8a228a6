// Models that are served while something else holds their tensors.
import { LightningModule, nn, optim, torch, type Tensor } from 'fulmen';

/** `first` and `last` both equal the steps taken. Copying what lies between them takes several turns of the event loop. */
export class Counter extends LightningModule {
  static source = __filename;
  first = new nn.Parameter(torch.zeros([1]));
  padding = new nn.Parameter(torch.zeros([4_000_000]), false);
  last = new nn.Parameter(torch.zeros([1]));

  override trainingStep() {
    return this.first.add(this.last).sum().neg();
  }

  override predictStep() {
    return [[this.first.item(), this.last.item()]];
  }

  override configureOptimizers() {
    return new optim.SGD([this.first, this.last], { lr: 1 });
  }
}

let firstWeight: Tensor | undefined;

/** Answers with the weight of the first version that its thread served, which its file still holds. */
export class Remembering extends LightningModule {
  static source = __filename;
  weight = new nn.Parameter(torch.ones([1]));

  override predictStep() {
    return (firstWeight ??= this.weight);
  }
}

/** Its transfer hooks change the batch in place, and return nothing. */
export class InPlace extends LightningModule {
  static source = __filename;

  override onAfterBatchTransfer(batch: unknown) {
    (batch as Tensor).add_(1);
  }

  override predictStep(batch: Tensor) {
    return batch;
  }
}
