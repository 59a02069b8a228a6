// Trains a small convolutional GAN on a folder of images, with two optimizers that it steps by hand.
import { readdir } from 'node:fs/promises';
import path from 'node:path';
import { DataLoader, F, LightningModule, nn, optim, torch, type Tensor } from 'fulmen';
import { CenterCrop, Compose, decodeImage, Normalize, Resize, ToTensor } from 'fulmen/vision';
import sharp from 'sharp';
import { example, fitAndCompare, holdOut, run, saveModel, type Options } from '../support/command';

const SIZE = 32;
const LATENT = 64;

const up = (from: number, to: number) => new nn.ConvTranspose2d(from, to, 4, 2, 1);
const down = (from: number, to: number) => new nn.Conv2d(from, to, 4, 2, 1);

/** How far the discriminator's `logits` are from calling every image real (1) or fake (0). */
const lossFor = (logits: Tensor, answer: 0 | 1) =>
  F.binaryCrossEntropyWithLogits(logits, torch.fullLike(logits, answer));

class Gan extends LightningModule<{ lr: number }> {
  override automaticOptimization = false;

  generator = new nn.Sequential(
    new nn.ConvTranspose2d(LATENT, 128, 4),
    new nn.BatchNorm2d(128),
    new nn.ReLU(),
    up(128, 64),
    new nn.BatchNorm2d(64),
    new nn.ReLU(),
    up(64, 32),
    new nn.BatchNorm2d(32),
    new nn.ReLU(),
    up(32, 3),
    new nn.Tanh(),
  );
  discriminator = new nn.Sequential(
    down(3, 32),
    new nn.LeakyReLU(0.2),
    down(32, 64),
    new nn.BatchNorm2d(64),
    new nn.LeakyReLU(0.2),
    down(64, 128),
    new nn.BatchNorm2d(128),
    new nn.LeakyReLU(0.2),
    new nn.Conv2d(128, 1, 4),
  );
  directions = this.registerBuffer(
    'directions',
    F.normalize(torch.randn([3 * SIZE * SIZE, 128]), { dim: 0 }),
  );

  /** `count` new images, from -1 to 1. */
  override forward(count: number): Tensor {
    return this.generator.forward(torch.randn([count, LATENT, 1, 1], { device: this.device }));
  }

  override trainingStep(real: Tensor): void {
    const [forGenerator, forDiscriminator] = this.optimizers();
    const fake = this.forward(real.size(0));
    const judge = (images: Tensor) => this.discriminator.forward(images);

    this.descend('d_loss', lossFor(judge(real), 1).add(lossFor(judge(fake.detach()), 0)), forDiscriminator);
    this.descend('g_loss', lossFor(judge(fake), 1), forGenerator);
  }

  descend(name: string, loss: Tensor, optimizer: optim.Optimizer): void {
    optimizer.zeroGrad();
    this.manualBackward(loss);
    optimizer.step();
    this.log(name, loss, { progBar: true });
  }

  /** The sliced Wasserstein distance: how unlike real and generated images are along fixed random directions. */
  override validationStep(real: Tensor): void {
    const spread = (images: Tensor) => images.flatten(1).mm(this.directions).sort(0)[0];
    this.log('distance', F.l1Loss(spread(this.forward(real.size(0))), spread(real)));
  }

  override configureOptimizers() {
    const adam = (net: nn.Module) =>
      new optim.Adam(net.parameters(), { lr: this.hparams.lr, betas: [0.5, 0.999] });
    return [adam(this.generator), adam(this.discriminator)];
  }
}

/** Writes an 8 by 8 sheet of generated images. */
async function saveSamples(gan: Gan, file: string): Promise<void> {
  const images = torch.noGrad(() => gan.eval().forward(64));
  const sheet = images.view(8, 8, 3, SIZE, SIZE).permute(0, 3, 1, 4, 2).add(1).mul(127.5).round().to('uint8');
  await sharp(sheet.toBytes(), { raw: { width: 8 * SIZE, height: 8 * SIZE, channels: 3 } }).toFile(file);
}

/** The images in and below `folder`, without hidden files and what macOS adds to an archive. */
async function listImages(folder: string): Promise<string[]> {
  const isImage = (name: string) =>
    /\.(jpe?g|png|webp|gif|tiff?|avif)$/i.test(name) && !/(^|\/)(\.|__MACOSX)/.test(name);
  const names = (await readdir(folder, { recursive: true })).filter(isImage).sort();
  if (names.length === 0) throw new Error(`${folder} holds no JPEG, PNG, WebP, GIF, TIFF or AVIF images.`);
  return names.map((name) => path.join(folder, name));
}

async function main(folder: string, settings: Options): Promise<void> {
  const { batchSize, lr, out } = settings;
  const files = await listImages(folder);
  const transform = new Compose([
    new Resize(SIZE),
    new CenterCrop(SIZE),
    new ToTensor(),
    new Normalize(0.5, 0.5),
  ]);
  const [train, heldOut] = holdOut({
    length: files.length,
    get: async (i: number) => transform.forward(await decodeImage(files[i])),
  });
  const loaders = [
    new DataLoader(train, { batchSize, shuffle: true }),
    new DataLoader(heldOut, { batchSize: 256 }),
  ];

  const gan = new Gan({ lr });
  await fitAndCompare(gan, loaders, 'distance', settings);
  await saveModel(gan.generator, { size: SIZE, latent: LATENT }, out);
  await saveSamples(gan, path.join(out, 'samples.png'));
}

await run(
  example('gan', { epochs: 20, batchSize: 64, lr: 2e-4 })
    .argument('<folder>', 'the images to imitate')
    .action(main),
);
