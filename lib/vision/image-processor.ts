// A model's own preparation of images, from its `preprocessor_config.json`.
import { checkFlag } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe, isArray, isPlainObject } from '../common/values';
import { warnOnce } from '../common/warn';
import {
  buildFrom,
  openSource,
  readJson,
  splitSourceOptions,
  writeJson,
  type SourceOptions,
} from '../pretrained/source';
import type { PathLike } from '../serialization';
import { checkPath } from '../serialization/input-file';
import { scope, stack, type Tensor } from '../tensor';
import { centerCrop, resize, sizeByShortSide, type InterpolationMode } from './transforms/geometry';
import { perChannel, Transform } from './transforms/transform';

/** A size as the file has it. One number is a square, or for some models the shorter side. */
export type ImageSize =
  | number
  | readonly [height: number, width: number]
  | { height: number; width: number }
  | { shortest_edge: number };

/** Options of {@link AutoImageProcessor.fromPretrained}. Each setting takes the place of the one in the file. */
export interface ImageProcessorOptions extends SourceOptions {
  /** Whether to resize to `size`. */
  doResize?: boolean;
  /** The size that an image is resized to. */
  size?: ImageSize;
  /** Whether to keep only the middle `cropSize`. */
  doCenterCrop?: boolean;
  /** The size of that middle part. */
  cropSize?: ImageSize;
  /** Turn it off for images that are floats from 0 to 1 already. */
  doRescale?: boolean;
  /** Whether to subtract `imageMean` and divide by `imageStd`. */
  doNormalize?: boolean;
  /** One for each channel, or one for all. */
  imageMean?: number | readonly number[];
  /** One for each channel, or one for all. */
  imageStd?: number | readonly number[];
}

interface Settings {
  do_resize: boolean;
  size: ImageSize;
  /** Pillow's number for the interpolation. */
  resample: number;
  /** The share of the resized image that is kept, where `size` is that of the result. */
  crop_pct?: number;
  do_center_crop: boolean;
  crop_size: ImageSize;
  do_rescale: boolean;
  rescale_factor: number;
  do_normalize: boolean;
  image_mean: number | number[];
  image_std: number | number[];
}

const CALL = 'ImageProcessor';
const FILE = 'preprocessor_config.json';
const OPTIONS = [
  'doResize',
  'size',
  'doCenterCrop',
  'cropSize',
  'doRescale',
  'doNormalize',
  'imageMean',
  'imageStd',
] as const;
const INTERPOLATIONS: InterpolationMode[] = ['nearest-exact', 'lanczos', 'bilinear', 'bicubic'];

/** An image of this side takes 3 GiB as floats. */
const MAX_SIDE = 2 ** 14;

/** From this size on, a model with `crop_pct` sees the whole image, squeezed into a square. */
const UNCROPPED_SIZE = 384;

const VIT: Settings = {
  do_resize: true,
  size: { height: 224, width: 224 },
  resample: 2,
  do_center_crop: false,
  crop_size: 224,
  do_rescale: true,
  rescale_factor: 1 / 255,
  do_normalize: true,
  image_mean: [0.5, 0.5, 0.5],
  image_std: [0.5, 0.5, 0.5],
};

const CLIP: Settings = {
  ...VIT,
  size: { shortest_edge: 224 },
  resample: 3,
  do_center_crop: true,
  image_mean: [0.48145466, 0.4578275, 0.40821073],
  image_std: [0.26862954, 0.26130258, 0.27577711],
};

/** The defaults of each class of `transformers`, which the files leave out, and the models that use it unless they name one. */
const KINDS: Record<string, { defaults: Settings; modelTypes: string[] }> = {
  ViT: { defaults: VIT, modelTypes: ['vit', 'vit_mae', 'swin', 'swinv2'] },
  DeiT: {
    defaults: { ...VIT, size: { height: 256, width: 256 }, resample: 3, do_center_crop: true },
    modelTypes: ['deit'],
  },
  ConvNext: {
    defaults: { ...VIT, size: { shortest_edge: 384 }, resample: 3, crop_pct: 224 / 256 },
    modelTypes: ['resnet', 'regnet', 'convnext', 'convnextv2'],
  },
  Bit: { defaults: CLIP, modelTypes: ['bit', 'dinov2'] },
  CLIP: { defaults: CLIP, modelTypes: ['clip'] },
};

/** `size` as `[height, width]`, or as `[shorterSide]`. */
function sidesOf(name: string, size: ImageSize, isSquare: boolean): number[] {
  const check = (...sides: unknown[]): number[] =>
    sides.map((side) => checkWhole(CALL, name, side, 1, MAX_SIDE));
  if (isArray(size) && size.length === 2) return check(...size);
  if (!isPlainObject(size)) return isSquare ? check(size, size) : check(size);
  const { height, width, shortest_edge, ...others } = size as Record<string, unknown>;
  if (Object.values(others).some((side) => side != null))
    throw new Error(`${CALL}: the ${name} ${describe(size)} is not supported.`);
  return shortest_edge ? check(shortest_edge) : check(height, width);
}

/** Checks all but the sizes. */
function checkValues(settings: Settings): void {
  for (const name of ['do_resize', 'do_center_crop', 'do_rescale', 'do_normalize'] as const) {
    checkFlag(CALL, name, settings[name]);
  }
  checkWhole(CALL, 'resample', settings.resample, 0, INTERPOLATIONS.length - 1);
  checkRange(CALL, 'rescale_factor', settings.rescale_factor);
  for (const mean of [settings.image_mean].flat()) checkRange(CALL, 'image_mean', mean, -Infinity);
  for (const std of [settings.image_std].flat()) checkRange(CALL, 'image_std', std, Number.EPSILON);
}

/**
 * Resizes, crops and normalises an image as a model expects. It is a transform, so a dataset can take it, alone or
 * after augmentations. Made by {@link AutoImageProcessor.fromPretrained}.
 */
export class ImageProcessor extends Transform {
  /** The `[height, width]` of the results, or `null` if that depends on the image. */
  readonly outputSize: [height: number, width: number] | null;
  private readonly config: Record<string, unknown>;
  private readonly settings: Settings;
  private readonly resizeTo: number[] | null;
  private readonly cropTo: number[] | null;

  /** Takes the contents of a `preprocessor_config.json` that names its class. */
  constructor(config: Record<string, unknown>) {
    super();
    const named = config.image_processor_type ?? config.feature_extractor_type;
    const kind = String(named).replace(/(ImageProcessor(Fast|Pil)?|FeatureExtractor)$/, '');
    if (!Object.hasOwn(KINDS, kind)) {
      throw new Error(
        `${CALL}: ${describe(named)} is not supported. These are: ${Object.keys(KINDS).join(', ')}.`,
      );
    }
    const { defaults } = KINDS[kind];
    const given = Object.entries(config).filter(([, value]) => value !== null);
    const [unknown] =
      given.find(([key, value]) => /^do_(?!convert_rgb)/.test(key) && !(key in defaults) && value) ?? [];
    if (unknown) throw new Error(`${CALL}: the setting ${unknown} is not supported.`);
    const settings: Settings = { ...defaults, ...Object.fromEntries(given) };
    checkValues(settings);

    const isSquare = 'height' in (defaults.size as object);
    this.resizeTo = settings.do_resize ? sidesOf('size', settings.size, isSquare) : null;
    this.cropTo = settings.do_center_crop ? sidesOf('crop_size', settings.crop_size, true) : null;
    if (defaults.crop_pct && this.resizeTo?.length === 1) {
      const [side] = this.resizeTo;
      const share = checkRange(CALL, 'crop_pct', settings.crop_pct, side / MAX_SIDE);
      this.resizeTo = side < UNCROPPED_SIZE ? [Math.trunc(side / share)] : [side, side];
      this.cropTo ??= [side, side];
    }
    if (this.cropTo?.length === 1) throw new Error(`${CALL}: crop_size needs a height and a width.`);
    const result = this.cropTo ?? this.resizeTo;
    this.outputSize = result?.length === 2 ? [result[0], result[1]] : null;
    this.settings = settings;
    this.config = {
      ...config,
      feature_extractor_type: undefined,
      image_processor_type: `${kind}ImageProcessor`,
    };
  }

  /** The mean that is taken from each channel. */
  get imageMean(): number[] {
    return [this.settings.image_mean].flat();
  }

  /** The standard deviation that each channel is divided by. */
  get imageStd(): number[] {
    return [this.settings.image_std].flat();
  }

  /** A model's inputs for decoded images, which may differ in size. One image stands for a batch of one. */
  batch(images: Tensor | readonly Tensor[]): { pixelValues: Tensor } {
    const results = (isArray(images) ? images : [images]).map((image) => this.forward(image));
    if (results.length === 0) throw new TypeError(`${CALL}.batch: expected at least one image.`);
    const [first] = results;
    return { pixelValues: !isArray(images) && first.dim() > 3 ? first : stack(results) };
  }

  /** Writes `preprocessor_config.json` into `folder`, for `AutoImageProcessor` here or in Python. */
  async savePretrained(folder: PathLike): Promise<void> {
    const call = `${CALL}.savePretrained`;
    await writeJson(call, checkPath(call, folder), FILE, this.config);
  }

  protected transform(image: Tensor): Tensor {
    const { resizeTo, cropTo, settings } = this;
    return scope(() => {
      if (settings.do_rescale && image.isFloatingPoint() && image.max().item() <= 1) {
        warnOnce(
          `${CALL}: an image seems to be from 0 to 1 already. Leave ToTensor out, or load with doRescale: false.`,
        );
      }
      let result = image;
      if (resizeTo) {
        const size = resizeTo.length === 1 ? sizeByShortSide(image, resizeTo[0]) : resizeTo;
        result = resize(result, size, { interpolation: INTERPOLATIONS[settings.resample], antialias: true });
      }
      if (cropTo) result = centerCrop(result, cropTo, (margin) => margin >> 1);
      result = result.float().mul(settings.do_rescale ? settings.rescale_factor : 1);
      if (!settings.do_normalize) return result;
      const [mean, std] = (['image_mean', 'image_std'] as const).map((name) =>
        perChannel(CALL, name, settings[name], result),
      );
      return result.sub_(mean).div_(std);
    });
  }
}

/** Loads the image processor that goes with a model. */
export abstract class AutoImageProcessor {
  /** The processor of a folder or a Hugging Face name. */
  static async fromPretrained(
    source: PathLike,
    options: ImageProcessorOptions = {},
  ): Promise<ImageProcessor> {
    const call = 'AutoImageProcessor.fromPretrained';
    const [overrides, where] = splitSourceOptions(call, options, OPTIONS);
    const files = await openSource(call, source, where);
    const config = await readJson<Record<string, unknown>>(files, FILE);
    if (!config.image_processor_type && !config.feature_extractor_type) {
      const { model_type: type } = await readJson<{ model_type: string }>(files, 'config.json');
      config.image_processor_type =
        Object.keys(KINDS).find((kind) => KINDS[kind].modelTypes.includes(type)) ?? type;
    }
    return buildFrom(files, FILE, () => new ImageProcessor({ ...config, ...overrides }));
  }
}
