// Trains a line through points, with whichever `fulmen` it is given, and returns the slope that it learnt.
module.exports = async function fit({
  DataLoader,
  F,
  LightningModule,
  nn,
  optim,
  TensorDataset,
  torch,
  Trainer,
}) {
  class Line extends LightningModule {
    layer = new nn.Linear(1, 1);

    trainingStep([x, y]) {
      return F.mseLoss(this.layer.forward(x), y);
    }

    configureOptimizers() {
      return new optim.SGD(this.parameters(), { lr: 0.2 });
    }
  }

  const x = torch.linspace(-1, 1, 64).unsqueeze(1);
  const model = new Line();
  const loader = new DataLoader(new TensorDataset(x, x.mul(3)), { batchSize: 16, shuffle: true });
  await new Trainer({ maxEpochs: 20, enableProgressBar: false, enableModelSummary: false }).fit(
    model,
    loader,
  );
  return model.layer.weight.item();
};
