// fulmen/vision against torchvision, Pillow and the image processors of `transformers`.
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { F, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { AutoImageProcessor, decodeImage, ImageFolder, transforms, type Transform } from 'fulmen/vision';
import sharp from 'sharp';
import { snakeCase } from '#lib/common/names';
import { referenceFolder, runPython } from '../support/python';

type Spec = [name: keyof typeof transforms, options?: Record<string, unknown>];

const DRAWS = 48;
const flips: Spec[] = [
  ['RandomHorizontalFlip'],
  ['RandomVerticalFlip', { p: 0.3 }],
  ['CenterCrop', { size: 9 }],
];
const specs: Spec[] = [
  ...flips,
  ['Resize', { size: 10 }],
  ['Resize', { size: 10, maxSize: 11, antialias: false }],
  ...['nearest', 'nearest-exact', 'bicubic', 'lanczos'].map((interpolation): Spec => [
    'Resize',
    { size: [31, 8], interpolation },
  ]),
  ['CenterCrop', { size: [12, 18] }],
  ['CenterCrop', { size: [14, 30] }],
  ['Pad', { padding: [1, 2], fill: [1, 0, 1] }],
  ...['edge', 'reflect', 'symmetric'].map((paddingMode): Spec => [
    'Pad',
    { padding: [1, 2, 3, 4], paddingMode },
  ]),
  ['RandomCrop', { size: 16, padding: 2 }],
  ['RandomCrop', { size: [20, 23], padIfNeeded: true, paddingMode: 'reflect' }],
  ['RandomResizedCrop', { size: 8 }],
  ['RandomResizedCrop', { size: 8, scale: [0.99, 1], ratio: [0.5, 0.6] }],
  ['RandomRotation', { degrees: 40 }],
  ['RandomRotation', { degrees: [10, 200], expand: true, interpolation: 'bilinear', fill: 1 }],
  ['RandomRotation', { degrees: [90, 90], expand: true }],
  [
    'RandomAffine',
    { degrees: 20, translate: [0.2, 0.3], scale: [0.7, 1.3], shear: [-9, 9, -5, 5], center: [3, 4] },
  ],
  ['RandomAffine', { degrees: 0, shear: 10, interpolation: 'bilinear' }],
  ['ColorJitter', { brightness: 0.5, contrast: 0.5, saturation: [0, 2] }],
  ['ColorJitter', { hue: 0.5 }],
  ['Grayscale'],
  ['Grayscale', { numOutputChannels: 3 }],
  ['RandomGrayscale'],
  ['GaussianBlur', { kernelSize: [3, 7] }],
  ['RandomErasing'],
  ['ToDtype', { dtype: 'uint8', scale: true }],
  ['RandAugment', { numOps: 1 }],
  ['TrivialAugmentWide', { interpolation: 'bilinear' }],
  ['RandomApply', { transforms: flips, p: 0.7 }],
  ['RandomChoice', { transforms: flips, p: [1, 2, 3] }],
  ['RandomOrder', { transforms: flips }],
  [
    'Compose',
    {
      transforms: [
        ['ToImage'],
        ['ToDtype', { dtype: 'float32', scale: true }],
        ['Normalize', { mean: [0.4, 0.5, 0.6], std: [0.2, 0.3, 0.4] }],
        ['RandomErasing', { value: 'random' }],
      ],
    },
  ],
];
const cases = specs.flatMap((spec) =>
  (['bytes', 'floatBatch'] as const).map((image) => [spec, image] as const),
);

function build([name, options]: Spec): Transform {
  const Class = transforms[name] as unknown as new (...args: unknown[]) => Transform;
  const { transforms: inner, ...rest } = options ?? {};
  return inner ? new Class((inner as Spec[]).map(build), rest) : new Class(rest);
}

function inPython([name, options = {}]: Spec): unknown {
  const spelt = Object.entries(options).map(([key, value]) => [
    snakeCase(key),
    key === 'transforms' ? (value as Spec[]).map(inPython) : value,
  ]);
  return [name, Object.fromEntries(spelt)];
}

/** Smooth colours, as a photo has. */
const picture = (...size: number[]) =>
  F.interpolate(torch.rand([1, 3, 5, 5]), { size, mode: 'bilinear' })
    .get(0)
    .mul(255)
    .to('uint8');

torch.manualSeed(1);
const images = {
  bytes: picture(17, 23),
  floatBatch: torch.stack([picture(22, 19), picture(22, 19)]).div(255),
  photos: [picture(301, 410), picture(97, 64)],
};

const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const inFolder = (...names: string[]) => path.join(folder, ...names);
const files = [
  ['plain.png', 'RGB'],
  ['plain.png', 'GRAY'],
  ['turned.jpg', 'RGB'],
  ['grey.png', 'RGB'],
  ['palette.gif', 'RGB'],
  ['alpha.webp', 'RGB_ALPHA'],
  ['alpha.webp', 'GRAY_ALPHA'],
] as const;
const PILLOW_MODES = { RGB: 'RGB', GRAY: 'L', RGB_ALPHA: 'RGBA', GRAY_ALPHA: 'LA' };
const PROCESSORS = ['microsoft/resnet-50', 'google/vit-base-patch16-224', 'facebook/dinov2-small'];
let expected: {
  transforms: Tensor[][];
  decoded: Tensor[];
  processed: Tensor[][];
  samples: [string, number][];
};

beforeAll(async () => {
  const pixels = images.bytes.permute(1, 2, 0).contiguous().toTypedArray() as Uint8Array;
  const image = () => sharp(pixels, { raw: { height: 17, width: 23, channels: 3 } });
  await image().toFile(inFolder('plain.png'));
  await image().withMetadata({ orientation: 6 }).withIccProfile('p3').toFile(inFolder('turned.jpg'));
  await image().toColourspace('b-w').toFile(inFolder('grey.png'));
  await image().toFile(inFolder('palette.gif'));
  await image().ensureAlpha(0.5).webp({ lossless: true }).toFile(inFolder('alpha.webp'));
  for (const name of ['dog/b.png', 'dog/A.PNG', 'dog/10/a.png', 'dog/9/a.png', 'cat/z.png', 'Zebra/a.png']) {
    mkdirSync(path.dirname(inFolder('classes', name)), { recursive: true });
    symlinkSync(inFolder('plain.png'), inFolder('classes', name));
  }
  for (const name of PROCESSORS)
    await (await AutoImageProcessor.fromPretrained(name)).savePretrained(inFolder(name));
  await torch.save(images, inFolder('images.pt'));
  const given = {
    draws: DRAWS,
    transforms: cases.map(([spec, image]) => [inPython(spec), image]),
    files: files.map(([file, mode]) => [file, PILLOW_MODES[mode]]),
    processors: PROCESSORS.map((name) => [name, inFolder(name)]),
  };
  writeFileSync(inFolder('cases.json'), JSON.stringify(given));
  runPython(path.join(referenceFolder, 'vision.py'), folder);
  expected = await torch.load(inFolder('expected.pt'));
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

test.each(cases.map(([spec, image], i) => [spec, image, i] as const))(
  "%j gives torchvision's images for a seed, from %s",
  (spec, image, i) => {
    const transform = build(spec);
    torch.manualSeed(0);
    const actual = Array.from({ length: DRAWS }, () => transform.forward(images[image]));
    // Sums in another order can fall on the other side of a whole number.
    assertClose(actual, expected.transforms[i], { rtol: 0, atol: actual[0].dtype === 'uint8' ? 1 : 1e-5 });
  },
);

test.each(files.map((each, i) => [...each, i] as const))(
  '%s as %s has the pixels that Pillow reads',
  async (file, mode, i) => assertClose(await decodeImage(inFolder(file), mode), expected.decoded[i]),
);

test("an ImageFolder has torchvision's files and labels, in its order", async () =>
  expect((await ImageFolder.open(inFolder('classes'))).samples).toEqual(expected.samples));

test.each(PROCESSORS)('the processor of %s gives the pixel values of transformers', async (name) => {
  const { pixelValues } = (await AutoImageProcessor.fromPretrained(name)).batch(images.photos);
  assertClose(pixelValues, expected.processed[PROCESSORS.indexOf(name)][0], { rtol: 0, atol: 1e-5 });
});

test.each(PROCESSORS)('the processor of %s is the same in Python after it is saved alone', (name) => {
  const [original, saved] = expected.processed[PROCESSORS.indexOf(name)];
  assertClose(saved, original);
});
