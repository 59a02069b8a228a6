import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { DataLoader, deserialize, nn, Predictor, serialize, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { AutoImageProcessor, decodeImage, ImageFolder, ImageProcessor, transforms as T } from 'fulmen/vision';
import sharp from 'sharp';
import { useScratch } from '../support/scratch';

const scratch = useScratch();
const noise = (...shape: number[]) => torch.randint(256, shape, { dtype: 'uint8' });
const vit = (config = {}) =>
  new ImageProcessor({ image_processor_type: 'ViTImageProcessor', size: 4, ...config });
const augment = () =>
  new T.Compose([
    new T.RandomResizedCrop(6),
    new T.RandomHorizontalFlip(),
    new T.RandAugment(),
    new T.ColorJitter(0.4),
    vit(),
  ]);

/** Writes a picture of noise at each of `names`, and gives their root. */
async function writeImages(...names: string[]): Promise<string> {
  for (const name of names) {
    mkdirSync(path.dirname(scratch('root', name)), { recursive: true });
    const raw = { width: 12, height: 9, channels: 3 } as const;
    await sharp(noise(9, 12, 3).toTypedArray() as Uint8Array, { raw })
      .png()
      .toFile(scratch('root', name));
  }
  return scratch('root');
}

beforeEach(() => void torch.manualSeed(0));

describe('decodeImage', () => {
  test('reads bytes, and makes what is transparent white', async () => {
    const background = { r: 0, g: 0, b: 0, alpha: 0 };
    const bytes = await sharp({ create: { width: 3, height: 2, channels: 4, background } })
      .png()
      .toBuffer();
    assertClose(await decodeImage(bytes), torch.full([3, 2, 3], 255, { dtype: 'uint8' }));
  });

  test('names a file that is cut short', async () => {
    await writeImages('a.png');
    writeFileSync(scratch('cut.png'), readFileSync(scratch('root', 'a.png')).subarray(0, 150));
    await expect(decodeImage(scratch('cut.png'))).rejects.toThrow(/cut\.png.*not an image that can be read/);
  });
});

describe('an ImageFolder', () => {
  test('gives batches of images and int64 labels', async () => {
    const dataset = await ImageFolder.open(await writeImages('cat/a.png', 'dog/a.png'), new T.ToTensor());
    const batches: unknown[] = [];
    for await (const [images, labels] of new DataLoader(dataset, { batchSize: 2 })) {
      batches.push([images.shape, images.dtype, labels.dtype, labels.tolist()]);
    }
    expect(batches).toEqual([[[2, 3, 9, 12], 'float32', 'int64', [0, 1]]]);
  });

  test('augments alike with any number of workers, and anew in each epoch', async () => {
    const root = await writeImages(...Array.from({ length: 8 }, (_, i) => `${i % 2}/${i}.png`));
    const dataset = await ImageFolder.open(root, { transform: augment() });
    async function twoEpochs(numWorkers: number): Promise<Tensor[]> {
      const loader = new DataLoader(dataset, {
        batchSize: 4,
        seed: 1,
        numWorkers,
        persistentWorkers: numWorkers > 0,
      });
      const batches: Tensor[] = [];
      for (let epoch = 0; epoch < 2; epoch++) for await (const [images] of loader) batches.push(images);
      await loader.close();
      return batches;
    }
    const alone = await twoEpochs(0);
    assertClose(await twoEpochs(2), alone, { rtol: 0, atol: 0 });
    expect(alone[0].equal(alone[2])).toBe(false);
  });

  test('leaves out hidden files and what macOS adds', async () => {
    const root = await writeImages('cat/a.png', 'cat/._a.png', '__MACOSX/cat/a.png', '.cache/a.png');
    expect((await ImageFolder.open(root)).samples).toEqual([[scratch('root', 'cat', 'a.png'), 0]]);
  });

  test('warns of images that it skips', async () => {
    const warning = jest.spyOn(process, 'emitWarning').mockImplementation();
    await ImageFolder.open(await writeImages('cat/a.png', 'cat/b.heic', 'loose.png'));
    expect(warning.mock.calls.map(([message]) => message)).toEqual([
      expect.stringContaining('loose.png'),
      expect.stringContaining('b.heic'),
    ]);
    warning.mockRestore();
  });

  test('keeps the labels of the classes that it is given', async () =>
    expect(
      (await ImageFolder.open(await writeImages('dog/a.png'), { classes: ['cat', 'dog'] })).targets,
    ).toEqual([1]));

  test.each(['open', 'withTransform'])("keeps a subclass's methods through %s", async (method) => {
    class Unlabelled extends ImageFolder {
      override async get(index: number): Promise<[Tensor, bigint]> {
        return [(await super.get(index))[0], -1n];
      }
    }
    const opened = await Unlabelled.open(await writeImages('cat/a.png'));
    const dataset: Unlabelled = method === 'open' ? opened : opened.withTransform(new T.ToTensor());
    expect((await dataset.get(0))[1]).toBe(-1n);
  });

  test('takes a leading ~ for the home folder', async () => {
    const home = jest.spyOn(os, 'homedir').mockReturnValue(await writeImages('cat/a.png'));
    expect(await ImageFolder.open('~').finally(() => home.mockRestore())).toHaveLength(1);
  });

  test('refuses a class with no images', async () =>
    expect(ImageFolder.open(await writeImages('cat/a.png', 'dog/a.txt'))).rejects.toThrow("the class 'dog'"));

  test('refuses a link in a circle', async () => {
    const root = await writeImages('cat/a.png');
    symlinkSync('.', scratch('root', 'cat', 'again'));
    await expect(ImageFolder.open(root)).rejects.toThrow('a link in a circle');
  });

  test("points from Python's constructor to open", () =>
    expect(() => new ImageFolder('photos' as never, {} as never)).toThrow('await ImageFolder.open(root)'));
});

describe('transforms', () => {
  test('take the dtype to convert to by name', () =>
    expect(new T.ConvertImageDtype({ dtype: 'float64' }).forward(noise(3, 2, 2)).dtype).toBe('float64'));

  test('leave their input as it was', () => {
    const image = torch.rand([3, 8, 8]);
    const before = image.clone();
    const all = [
      new T.RandomErasing(1),
      new T.Normalize(0.5, 2),
      new T.TrivialAugmentWide(),
      new T.ColorJitter(1, 1, 1, 0.5),
    ];
    for (const transform of all) for (let i = 0; i < 30; i++) transform.forward(image);
    assertClose(image, before, { rtol: 0, atol: 0 });
  });

  test('keep alive what a function among them has stored', () => {
    const seen: Tensor[] = [];
    const spy = new T.Compose([(image) => (seen.push(image), image), new T.CenterCrop(2)]);
    new T.Compose([new T.ToTensor(), spy, new T.Resize(1)]).forward(noise(3, 4, 4));
    expect(seen[0].shape).toEqual([3, 4, 4]);
  });

  test('travel', async () => {
    const [original, image] = [augment(), noise(3, 9, 9)];
    const copy = await deserialize<T.Compose>(await serialize(original));
    const [first, second] = [original, copy].map(
      (transform) => (torch.manualSeed(1), transform.forward(image)),
    );
    assertClose(second, first);
  });

  test('serve in a Predictor, in front of a model', async () => {
    const [model, image] = [new nn.Sequential(vit(), new nn.Flatten()), noise(3, 9, 9)];
    const predictor = await Predictor.create<Tensor, number[]>(model);
    const served = await predictor.predict(image).finally(() => predictor.close());
    assertClose(torch.tensor(served), vit().forward(image).flatten());
  });

  test.each([
    ['a path for an image', () => new T.Resize(2).forward('a.png' as never), 'decodeImage reads a file'],
    [
      'a mask beside the image',
      () => (new T.Resize(2) as nn.Module).forward(noise(3, 4, 4), noise(1, 4, 4)),
      'takes one image',
    ],
    ['bytes to normalise', () => new T.Normalize(0, 1).forward(noise(3, 4, 4)), 'Put new ToTensor() first'],
    [
      'means for other channels',
      () => new T.Normalize([0, 0, 0], 1).forward(torch.rand([1, 4, 4])),
      'mean has 3 values',
    ],
    ['a crop larger than the image', () => new T.RandomCrop(5).forward(noise(3, 4, 4)), 'too small'],
    ['a size of 0', () => new T.Resize(0), 'size must be a whole number of at least 1'],
    ['bounds out of order', () => new T.RandomResizedCrop(4, [1, 0.5]), 'the maximum of scale'],
    ['a hue over half a turn', () => new T.ColorJitter({ hue: 0.6 }), 'hue must be a number from 0 to 0.5'],
    ['an even kernel', () => new T.GaussianBlur(4), 'must be odd'],
  ])('refuse %s', (_, act, message) => expect(act).toThrow(message));
});

describe('an image processor', () => {
  test("takes its class from the model's type, and settings from its options", async () => {
    writeFileSync(scratch('preprocessor_config.json'), '{ "size": 224 }');
    writeFileSync(scratch('config.json'), '{ "model_type": "resnet" }');
    const processor = await AutoImageProcessor.fromPretrained(scratch(), { size: 8 });
    expect(processor.batch([noise(3, 20, 9), noise(3, 5, 7)]).pixelValues.shape).toEqual([2, 3, 8, 8]);
  });

  test('reads a list as a height and a width', () =>
    expect(vit({ size: [6, 4] }).outputSize).toEqual([6, 4]));

  test.each([
    [{ image_processor_type: 'DetrImageProcessor' }, "'DetrImageProcessor' is not supported"],
    [{ do_pad: true }, 'the setting do_pad is not supported'],
    [{ size: { longest_edge: 9 } }, 'longest_edge'],
    [{ do_normalize: 'false' }, "do_normalize must be true or false, received 'false'"],
    [{ image_std: [0.5, 0, 0.5] }, 'image_std must be a number'],
    [{ size: '224' }, "size must be a whole number from 1 to 16384, received '224'"],
  ])('refuses %j by name', (config, message) => expect(() => vit(config)).toThrow(message));
});
