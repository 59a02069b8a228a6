// A convolutional autoencoder, with a data module, a plateau scheduler and a callback that looks at its output.
import {
  Callback,
  DataLoader,
  F,
  LightningDataModule,
  LightningModule,
  ModelCheckpoint,
  nn,
  optim,
  randomSplit,
  seedEverything,
  TensorDataset,
  torch,
  type Tensor,
  type Trainer,
} from 'fulmen';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';

const scratch = useScratch();

class Autoencoder extends LightningModule<{ channels: number; latent: number }> {
  encoder = new nn.Sequential(
    new nn.Conv2d(1, this.hparams.channels, { kernelSize: 3, padding: 1, stride: 2 }),
    new nn.GELU(),
    new nn.Flatten(),
    new nn.Linear(16 * this.hparams.channels, this.hparams.latent),
  );
  decoder = new nn.Sequential(
    new nn.Linear(this.hparams.latent, 16 * this.hparams.channels),
    new nn.GELU(),
    new nn.Unflatten(1, [this.hparams.channels, 4, 4]),
    new nn.ConvTranspose2d(this.hparams.channels, 1, {
      kernelSize: 3,
      outputPadding: 1,
      padding: 1,
      stride: 2,
    }),
    new nn.Tanh(),
  );

  override forward(images: Tensor) {
    return this.decoder.forward(this.encoder.forward(images));
  }
  override trainingStep([images]: Tensor[]) {
    return F.mseLoss(this.forward(images), images);
  }
  override validationStep([images]: Tensor[]) {
    this.log('val_loss', F.mseLoss(this.forward(images), images));
  }
  override predictStep([images]: Tensor[]) {
    return this.encoder.forward(images);
  }
  override configureOptimizers() {
    const optimizer = new optim.Adam(this.parameters(), { lr: 1e-2 });
    const lrScheduler = new optim.lrScheduler.ReduceLROnPlateau(optimizer, { factor: 0.2, patience: 3 });
    return { optimizer, lrScheduler, monitor: 'val_loss' };
  }
}

/** Images of 64 pixels that two numbers determine. */
class Patterns extends LightningDataModule {
  images = torch.randn(200, 2).matmul(torch.randn(2, 64)).tanh().view(-1, 1, 8, 8);
  parts = randomSplit(new TensorDataset(this.images), [160, 40]);

  override trainDataloader() {
    return new DataLoader(this.parts[0], { batchSize: 32, shuffle: true });
  }
  override valDataloader() {
    return new DataLoader(this.parts[1], { batchSize: 32 });
  }
}

class Reconstructions extends Callback {
  seen: Tensor[] = [];
  constructor(readonly images: Tensor) {
    super();
  }
  override onTrainEpochEnd(_trainer: Trainer, model: Autoencoder) {
    this.seen.push(torch.noGrad(() => model.forward(this.images)));
  }
}

test('an autoencoder learns to rebuild images, and its best checkpoint embeds them', async () => {
  seedEverything(1);
  const data = new Patterns();
  const watcher = new Reconstructions(data.images.get(':4'));
  const callbacks = [watcher, new ModelCheckpoint({ dirpath: scratch(), monitor: 'val_loss' })];
  const trainer = quietTrainer({ maxEpochs: 12, enableCheckpointing: true, callbacks });
  await trainer.fit(new Autoencoder({ channels: 8, latent: 4 }), data);

  const errors = watcher.seen.map((images) => F.mseLoss(images, watcher.images).item());
  expect(errors[11]).toBeLessThan(errors[0] / 3);
  const best = await Autoencoder.loadFromCheckpoint(trainer.checkpointCallback?.bestModelPath ?? '');
  const [metrics] = await trainer.validate(best, data, { verbose: false });
  expect(metrics.val_loss).toBeLessThan(data.images.var().item() / 4);
  expect(torch.cat(await trainer.predict(best, data.valDataloader())).shape).toEqual([40, 4]);
});
