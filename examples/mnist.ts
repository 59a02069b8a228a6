// Trains a small convolutional network on MNIST, and prints its accuracy on the test set. Run it with `npm start`,
// or choose the hardware with `npm start -- --accelerator cuda --precision bf16-mixed`. `--steps 100` stops early.
// The data is the MNIST database of handwritten digits, by Yann LeCun, Corinna Cortes and Christopher J.C. Burges.
import { parseArgs } from 'node:util';
import { DataLoader, F, LightningModule, nn, optim, randomSplit, seedEverything } from 'fulmen';
import { TensorDataset, Trainer, type Tensor, type TrainerOptions } from 'fulmen';
import { readIdx } from './support/mnist';

type Batch = [images: Tensor, labels: Tensor];

class Classifier extends LightningModule<{ lr: number }> {
  net = new nn.Sequential(
    new nn.Conv2d(1, 16, 5),
    new nn.MaxPool2d(2),
    new nn.ReLU(),
    new nn.Conv2d(16, 32, 5),
    new nn.MaxPool2d(2),
    new nn.ReLU(),
    new nn.Flatten(),
    new nn.Linear(32 * 4 * 4, 10),
  );

  forward(images: Tensor): Tensor {
    // The mean and deviation of the training set's pixels.
    return this.net.forward(images.div(255).sub(0.1307).div(0.3081));
  }

  trainingStep([images, labels]: Batch): Tensor {
    const loss = F.crossEntropy(this.forward(images), labels);
    this.log('train_loss', loss, { progBar: true });
    return loss;
  }

  validationStep(batch: Batch): void {
    this.log('val_accuracy', this.accuracy(batch), { progBar: true });
  }

  testStep(batch: Batch): void {
    this.log('test_accuracy', this.accuracy(batch));
  }

  accuracy([images, labels]: Batch): Tensor {
    return this.forward(images).argmax(1).eq(labels).float().mean();
  }

  configureOptimizers() {
    const optimizer = new optim.Adam(this.parameters(), { lr: this.hparams.lr });
    return { optimizer, lrScheduler: new optim.lrScheduler.ExponentialLR(optimizer, 0.3) };
  }
}

async function readDigits(part: 'train' | 't10k') {
  const images = await readIdx(`${part}-images-idx3-ubyte`);
  const labels = await readIdx(`${part}-labels-idx1-ubyte`);
  return new TensorDataset(images.unsqueeze(1), labels.long());
}

const text = { type: 'string' } as const;
const options = { accelerator: text, strategy: text, devices: text, precision: text, steps: text };
const { steps = -1, ...hardware } = parseArgs({ options }).values;

seedEverything(0);
const [train, validation] = randomSplit(await readDigits('train'), [57_000, 3_000]);

const model = new Classifier({ lr: 2e-3 });
const trainer = new Trainer({ maxEpochs: 2, maxSteps: Number(steps), ...(hardware as TrainerOptions) });
await trainer.fit(
  model,
  new DataLoader(train, { batchSize: 64, shuffle: true }),
  new DataLoader(validation, { batchSize: 500 }),
);

const [metrics] = await trainer.test(model, new DataLoader(await readDigits('t10k'), { batchSize: 500 }));
console.log(`test accuracy: ${metrics.test_accuracy.toFixed(4)}`);
