// Fine-tunes an image model on a folder that has one folder of images for each class.
import { DataLoader, defaultCollate, Subset, type Tensor } from 'fulmen';
import { AutoModelForImageClassification, FineTuner } from 'fulmen/models';
import {
  AutoImageProcessor,
  Compose,
  ImageFolder,
  RandomHorizontalFlip,
  RandomResizedCrop,
} from 'fulmen/vision';
import {
  count,
  example,
  fitAndCompare,
  holdOut,
  run,
  savePretrained,
  type Options,
} from '../support/command';

type Settings = Options & { model: string; size?: number; flip: boolean };

/** Gives a batch's images and labels the names that the model takes them by. */
function collateFn(samples: [Tensor, bigint][]) {
  return defaultCollate(samples.map(([pixelValues, labels]) => ({ pixelValues, labels })));
}

async function main(folder: string, settings: Settings): Promise<void> {
  const { size, lr, batchSize } = settings;
  const processor = await AutoImageProcessor.fromPretrained(settings.model, { size });
  const images = await ImageFolder.open(folder, { transform: processor });
  const { classes } = images;
  if (classes.length < 2) throw new Error(`${folder} needs at least two folders of images.`);
  console.log(`${images.length} images in ${classes.length} classes`);

  const augmented = images.withTransform(
    new Compose([
      new RandomResizedCrop(processor.outputSize!, { scale: [0.6, 1] }),
      new RandomHorizontalFlip(settings.flip ? 0.5 : 0),
      processor,
    ]),
  );
  const [train, heldOut] = holdOut(images);
  // Batch norm learns badly from a last batch of one or two images.
  const dropLast = train.length > batchSize;
  const loaders = [
    new DataLoader(new Subset(augmented, train.indices), { batchSize, collateFn, shuffle: true, dropLast }),
    new DataLoader(heldOut, { batchSize, collateFn }),
  ];
  const model = await AutoModelForImageClassification.fromPretrained(settings.model, { id2label: classes });
  await fitAndCompare(new FineTuner(model, { lr }), loaders, 'val_acc', settings);
  await savePretrained(settings.out, model, processor);
}

await run(
  example('image-classifier', { epochs: 3, batchSize: 32, lr: 3e-4 })
    .argument('<folder>', 'a folder of images for each class')
    .option('--model <name>', 'a ResNet or a ViT, as a Hugging Face name or a folder', 'microsoft/resnet-18')
    .option('--size <pixels>', "the width and height that a ResNet sees, if not the model's own", count)
    .option('--no-flip', 'never mirror an image, for classes that tell left from right')
    .action(main),
);
