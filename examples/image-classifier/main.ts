// Fine-tunes ResNet-18 on a folder that has one folder of images for each class.
import path from 'node:path';
import { DataLoader, F, LightningModule, loadPretrained, nn, optim, torch, type Tensor } from 'fulmen';
import { count, example, fitAndCompare, holdOut, run, saveModel, type Options } from '../support/command';
import { listImages, readPixels, toImages } from '../support/images';
import { ResNet18 } from './resnet';

type Settings = Options & { model: string; size: number };
type Batch = { pixels: Tensor; label: Tensor };

class ImageClassifier extends LightningModule<{
  model: string;
  classes: string[];
  size: number;
  lr: number;
}> {
  net!: ResNet18;
  // ImageNet's, which the pretrained weights expect.
  mean = this.registerBuffer('mean', torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1));
  std = this.registerBuffer('std', torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1));

  override async configureModel(): Promise<void> {
    if (this.net) return;
    this.net = new ResNet18();
    await loadPretrained(this.net, this.hparams.model, { keyMap: { fc: null } });
    this.net.fc = new nn.Linear(512, this.hparams.classes.length);
  }

  override forward(pixels: Tensor): Tensor {
    return this.net.forward(toImages(pixels, this.hparams.size).sub(this.mean).div(this.std));
  }

  override trainingStep({ pixels, label }: Batch): Tensor {
    const loss = F.crossEntropy(this.forward(pixels), label);
    this.log('train_loss', loss, { progBar: true });
    return loss;
  }

  override validationStep({ pixels, label }: Batch): void {
    this.log('accuracy', this.forward(pixels).argmax(1).eq(label).float().mean());
  }

  override configureOptimizers() {
    return new optim.AdamW(this.parameters(), { lr: this.hparams.lr });
  }
}

async function main(folder: string, settings: Settings): Promise<void> {
  const { size, lr, batchSize } = settings;
  const files = await listImages(folder);
  const loose = files.find((file) => !file.includes(path.sep));
  if (loose) throw new Error(`${path.join(folder, loose)} has no class. Move it into the folder of one.`);
  const labels = files.map((file) => file.split(path.sep)[0]);
  const classes = [...new Set(labels)];
  if (classes.length < 2) throw new Error(`${folder} needs at least two folders of images.`);
  console.log(`${files.length} images in ${classes.length} classes`);

  const [train, heldOut] = holdOut({
    length: files.length,
    get: async (i: number) => ({
      pixels: await readPixels(path.join(folder, files[i]), size),
      label: BigInt(classes.indexOf(labels[i])),
    }),
  });
  // Batch norm learns badly from a last batch of one or two images.
  const training = new DataLoader(train, { batchSize, shuffle: true, dropLast: train.length > batchSize });
  const model = new ImageClassifier({ model: settings.model, classes, size, lr });
  await fitAndCompare(model, [training, new DataLoader(heldOut, { batchSize })], 'accuracy', settings);
  const config = { architecture: 'resnet18', num_classes: classes.length, label_names: classes };
  await saveModel(model.net, config, settings.out);
}

await run(
  example('image-classifier', { epochs: 3, batchSize: 32, lr: 1e-3 })
    .argument('<folder>', 'a folder of images for each class')
    .option('--model <name>', 'a ResNet-18, as a Hugging Face name or a folder', 'timm/resnet18.a1_in1k')
    .option('--size <pixels>', 'the width and height that images are scaled to', count, 224)
    .action(main),
);
