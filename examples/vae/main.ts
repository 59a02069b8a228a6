// Trains a variational autoencoder (Kingma and Welling, 2013) on MNIST, and draws new digits from its prior.
import path from 'node:path';
import {
  DataLoader,
  distributions,
  LightningModule,
  nn,
  optim,
  TensorDataset,
  torch,
  type Tensor,
} from 'fulmen';
import sharp from 'sharp';
import { count, example, fitAndCompare, run, saveModel, type Options } from '../support/command';
import { readIdx } from '../support/mnist';

const { Bernoulli, Independent, klDivergence, Normal } = distributions;

const SIDE = 28;
const HIDDEN = 256;
const LATENT = 16;

const network = (from: number, to: number) =>
  new nn.Sequential(new nn.Linear(from, HIDDEN), new nn.ReLU(), new nn.Linear(HIDDEN, to));

class Vae extends LightningModule<{ lr: number }> {
  encoder = network(SIDE * SIDE, 2 * LATENT);
  decoder = network(LATENT, SIDE * SIDE);

  prior() {
    return new Independent(new Normal(torch.zeros([LATENT], { device: this.device }), 1), 1);
  }

  /** The codes that could have given `ink`. */
  posterior(ink: Tensor) {
    const [loc, logScale] = this.encoder.forward(ink).chunk(2, -1);
    return new Independent(new Normal(loc, logScale.exp()), 1);
  }

  /** The images that `codes` could give: each pixel is ink or paper. */
  likelihood(codes: Tensor) {
    return new Independent(new Bernoulli({ logits: this.decoder.forward(codes) }), 1);
  }

  /** The evidence lower bound: at most the mean log-probability of an image, in nats. */
  elbo(pixels: Tensor): Tensor {
    const ink = pixels.flatten(1).gt(127).float();
    const posterior = this.posterior(ink);
    const reconstruction = this.likelihood(posterior.rsample()).logProb(ink);
    return reconstruction.sub(klDivergence(posterior, this.prior())).mean();
  }

  override trainingStep([pixels]: Tensor[]): Tensor {
    const elbo = this.elbo(pixels);
    this.log('train_elbo', elbo, { progBar: true });
    return elbo.neg();
  }

  override validationStep([pixels]: Tensor[]): void {
    this.log('elbo', this.elbo(pixels));
  }

  override configureOptimizers() {
    return new optim.Adam(this.parameters(), { lr: this.hparams.lr });
  }
}

/** Writes an 8 by 8 sheet of new digits. */
async function saveSamples(vae: Vae, file: string): Promise<void> {
  const images = torch.noGrad(() => vae.likelihood(vae.prior().sample([8, 8])).mean);
  const sheet = images.view(8, 8, SIDE, SIDE).transpose(1, 2).mul(255).round().to('uint8');
  await sharp(sheet.toBytes(), { raw: { width: 8 * SIDE, height: 8 * SIDE, channels: 1 } }).toFile(file);
}

async function main(settings: Options & { images: number }): Promise<void> {
  const { batchSize, images, lr, out } = settings;
  const read = async (part: string) => {
    const all = await readIdx(`${part}-images-idx3-ubyte`);
    return new TensorDataset(all.narrow(0, 0, Math.min(images, all.size(0))));
  };
  const loaders = [
    new DataLoader(await read('train'), { batchSize, shuffle: true }),
    new DataLoader(await read('t10k'), { batchSize: 500 }),
  ];

  const vae = new Vae({ lr });
  await fitAndCompare(vae, loaders, 'elbo', settings);
  await saveModel(vae, { hidden: HIDDEN, latent: LATENT }, out);
  await saveSamples(vae, path.join(out, 'samples.png'));
}

await run(
  example('vae', { epochs: 5, batchSize: 128, lr: 2e-3 })
    .option('--images <n>', 'use only the first digits', count, 60_000)
    .action(main),
);
