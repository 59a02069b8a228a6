import {
  DataLoader,
  F,
  LightningModule,
  nn,
  optim,
  TensorDataset,
  torch,
  Trainer,
  type Tensor,
} from 'fulmen';

class Line extends LightningModule<{ lr: number }> {
  layer = new nn.Linear(1, 1);

  trainingStep([x, y]: [Tensor, Tensor]) {
    return F.mseLoss(this.layer.forward(x), y);
  }

  configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: this.hparams.lr });
  }
}

const x = torch.linspace(-1, 1, 64).unsqueeze(1);
const model = new Line({ lr: 0.2 });
const loader = new DataLoader(new TensorDataset(x, x.mul(3)), { batchSize: 16, shuffle: true });
await new Trainer({ maxEpochs: 20, enableProgressBar: false }).fit(model, loader);
console.log(`slope ${model.layer.weight.item().toFixed(2)}`);
