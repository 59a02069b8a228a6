// A new head on a saved backbone, which is frozen at first and then unfrozen by a callback.
import {
  BaseFinetuning,
  DataLoader,
  F,
  LightningModule,
  metrics,
  nn,
  optim,
  seedEverything,
  TensorDataset,
  torch,
  type Tensor,
} from 'fulmen';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';

const scratch = useScratch();

const original = () =>
  new nn.Sequential(
    new nn.Conv2d(1, 8, 3),
    new nn.BatchNorm2d(8),
    new nn.ReLU(),
    new nn.AdaptiveAvgPool2d(1),
    new nn.Flatten(),
    new nn.Linear(8, 10),
  );

class Transfer extends LightningModule {
  backbone: nn.Sequential;
  head: nn.Linear;
  accuracy = new metrics.Accuracy({ task: 'binary' });

  constructor(pretrained: nn.Sequential) {
    super();
    this.backbone = pretrained.slice(0, -1);
    this.head = new nn.Linear(pretrained.at<nn.Linear>(-1).inFeatures, 1);
  }
  override forward(images: Tensor) {
    return this.head.forward(this.backbone.forward(images)).squeeze(1);
  }
  override trainingStep([images, labels]: Tensor[]) {
    return F.binaryCrossEntropyWithLogits(this.forward(images), labels.float());
  }
  override validationStep([images, labels]: Tensor[]) {
    this.accuracy.update(this.forward(images).sigmoid(), labels);
    this.log('val_acc', this.accuracy);
  }
  override configureOptimizers() {
    return new optim.Adam(
      this.parameters().filter((parameter) => parameter.requiresGrad),
      { lr: 0.05 },
    );
  }
}

class Thaw extends BaseFinetuning {
  freezeBeforeTraining(model: Transfer) {
    this.freeze(model.backbone, { trainBn: false });
  }
  finetuneFunction(model: Transfer, epoch: number, optimizer: optim.Optimizer) {
    if (epoch === 2) this.unfreezeAndAddParamGroup(model.backbone, optimizer);
  }
}

/** Noise, which is brighter in the second class. */
function pictures(count: number) {
  const labels = torch.randint(2, [count]);
  const images = torch.randn(count, 1, 8, 8).add(labels.view(-1, 1, 1, 1));
  return new DataLoader(new TensorDataset(images, labels), { batchSize: 16 });
}

test('a head learns on a frozen backbone, which moves only once it is unfrozen', async () => {
  seedEverything(1);
  await torch.save(original().stateDict(), scratch('original.pt'));
  const pretrained = original();
  pretrained.loadStateDict(await torch.load(scratch('original.pt')));
  const model = new Transfer(pretrained);

  const snapshot = () => JSON.stringify(model.backbone.stateDict());
  const before = snapshot();
  const moved: boolean[] = [];
  const watcher = callback({ onTrainEpochEnd: () => void moved.push(snapshot() !== before) });
  const trainer = quietTrainer({ maxEpochs: 5, callbacks: [new Thaw(), watcher] });
  await trainer.fit(model, pictures(128), pictures(64));

  expect(moved).toEqual([false, false, true, true, true]);
  expect(trainer.optimizers[0].paramGroups.map(({ lr }) => lr)).toEqual([0.05, 0.005]);
  expect(trainer.callbackMetrics.val_acc).toBeGreaterThan(0.9);
});
