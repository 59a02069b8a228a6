// Transforms that resize, crop, pad and flip.
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { sameShape } from '../../common/shapes';
import { describe, isArray } from '../../common/values';
import * as F from '../../nn/functional';
import { expandSize, type Size } from '../../nn/layers/common';
import { scope, tensor, type Tensor } from '../../tensor';
import { backendOf } from '../../tensor/device-backends';
import {
  ATTEMPTS,
  checkBounds,
  drawBox,
  perChannel,
  RandomTransform,
  sizeOf,
  Transform,
  upTo,
  type Bounds,
} from './transform';

/** How the pixels between an image's own are found. */
export const InterpolationMode = {
  NEAREST: 'nearest',
  NEAREST_EXACT: 'nearest-exact',
  BILINEAR: 'bilinear',
  BICUBIC: 'bicubic',
  LANCZOS: 'lanczos',
} as const;

/** One of the values of {@link InterpolationMode}. */
export type InterpolationMode = (typeof InterpolationMode)[keyof typeof InterpolationMode];

/** How an image is resampled. */
export interface ResampleOptions {
  /** Default `'bilinear'`. */
  interpolation?: InterpolationMode;
  /** Filters while shrinking, as Pillow does. Default `true`. */
  antialias?: boolean;
}

function checkResampling(
  call: string,
  { interpolation, antialias }: Required<ResampleOptions>,
): Required<ResampleOptions> {
  return {
    interpolation: checkChoice(call, 'interpolation', interpolation, Object.values(InterpolationMode)),
    antialias,
  };
}

/** `image` at another size. */
export function resize(
  image: Tensor,
  size: number[],
  { interpolation: mode, antialias }: Required<ResampleOptions>,
): Tensor {
  if (sameShape(size, sizeOf(image))) return image;
  return scope(() => {
    const { dtype, device, shape } = image;
    const blends = !mode.startsWith('nearest');
    const hasKernel =
      dtype === 'uint8' ? !blends || backendOf(device).isHost : dtype === 'float32' || dtype === 'float64';
    const batch = image.reshape(-1, ...shape.slice(-3));
    let result = F.interpolate(hasKernel ? batch : batch.float(), {
      size,
      mode,
      antialias: blends && antialias,
    });
    if (!hasKernel && dtype === 'uint8') result = result.clamp_(0, 255);
    if (!hasKernel && !image.isFloatingPoint()) result = result.round_();
    return result.to(dtype).reshape([...shape.slice(0, -2), ...size]);
  });
}

/** The size at which the shorter side of `image` is `short`, unless the longer would then be over `maxSize`. */
export function sizeByShortSide(image: Tensor, short: number, maxSize = Infinity): number[] {
  const [height, width] = sizeOf(image);
  const long = Math.trunc((short * Math.max(height, width)) / Math.min(height, width));
  const sides = long > maxSize ? [Math.trunc((maxSize * short) / long), maxSize] : [short, long];
  return height < width ? sides : sides.reverse();
}

function crop(image: Tensor, top: number, left: number, [height, width]: readonly number[]): Tensor {
  return scope(() => image.narrow(-2, top, height).narrow(-1, left, width));
}

/** The middle of `image`, which is padded with zeros where it is too small. `halve` rounds an odd margin. */
export function centerCrop(
  image: Tensor,
  size: readonly number[],
  halve: (margin: number) => number,
): Tensor {
  const margins = sizeOf(image).map((side, i) => side - size[i]);
  const [tall, wide] = margins.map((margin) => Math.max(-margin, 0));
  const [top, left] = margins.map((margin) => halve(Math.max(margin, 0)));
  const padding = [wide >> 1, (wide + 1) >> 1, tall >> 1, (tall + 1) >> 1];
  return scope(() => crop(tall + wide > 0 ? F.pad(image, padding) : image, top, left, size));
}

/** Arguments of {@link Resize}. */
export interface ResizeOptions extends ResampleOptions {
  /** `[height, width]`, or the length of the shorter side. */
  size: Size;
  /** The most that the longer side may become, where `size` is the shorter. */
  maxSize?: number | null;
}

/** Scales an image. */
export class Resize extends Transform {
  private readonly size: number | number[];
  private readonly maxSize: number;
  private readonly resampling: Required<ResampleOptions>;

  constructor(...args: Arguments<ResizeOptions, ['size', 'interpolation', 'maxSize', 'antialias']>) {
    super();
    const call = 'Resize';
    const defaults = { size: required, interpolation: 'bilinear', maxSize: null, antialias: true } as const;
    const { size, maxSize, ...resampling } = bindArguments<ResizeOptions>(call, args, defaults);
    const sides = expandSize(Resize, 'size', size, 2, 1);
    if (maxSize !== null && isArray(size))
      throw new TypeError(`${call}: maxSize goes with a size that is one number.`);
    this.size = isArray(size) ? sides : sides[0];
    this.maxSize = maxSize === null ? Infinity : checkWhole(call, 'maxSize', maxSize, sides[0] + 1);
    this.resampling = checkResampling(call, resampling);
  }

  protected transform(image: Tensor): Tensor {
    const { size } = this;
    return resize(
      image,
      typeof size === 'number' ? sizeByShortSide(image, size, this.maxSize) : size,
      this.resampling,
    );
  }
}

/** Keeps the middle `size` of an image, `[height, width]` or one number for a square. */
export class CenterCrop extends Transform {
  private readonly size: number[];

  constructor(...args: Arguments<{ size: Size }, ['size']>) {
    super();
    const { size } = bindArguments<{ size: Size }>('CenterCrop', args, { size: required });
    this.size = expandSize(CenterCrop, 'size', size, 2, 1);
  }

  protected transform(image: Tensor): Tensor {
    // Python rounds a half to the even number.
    return centerCrop(image, this.size, (margin) => (margin >> 1) + (margin % 4 === 3 ? 1 : 0));
  }
}

const PADDING_MODES = ['constant', 'edge', 'reflect', 'symmetric'] as const;

/** What the pixels around an image are. */
export interface BorderOptions {
  /** The value, or one for each channel, of `'constant'` padding. Default 0. */
  fill?: number | readonly number[];
  /** Default `'constant'`. `'symmetric'` repeats the pixels at the edge, and `'reflect'` does not. */
  paddingMode?: (typeof PADDING_MODES)[number];
}

/** `padding` as `[left, top, right, bottom]`. */
function checkPadding(call: string, padding: Size): number[] {
  const given = [padding].flat();
  if ([1, 2, 4].includes(given.length)) {
    return [0, 1, 2, 3].map((side) => checkWhole(call, 'padding', given[side % given.length]));
  }
  throw new TypeError(`${call}: padding must be 1, 2 or 4 numbers, received ${describe(padding)}.`);
}

function checkBorder(call: string, { fill, paddingMode }: Required<BorderOptions>): Required<BorderOptions> {
  return { fill, paddingMode: checkChoice(call, 'paddingMode', paddingMode, PADDING_MODES) };
}

/** The index within a line of `length` pixels whose value `index`, which may lie outside it, takes. */
function sourceOf(index: number, length: number, mode: BorderOptions['paddingMode']): number {
  if (mode === 'edge' || length === 1) return Math.min(Math.max(index, 0), length - 1);
  const period = mode === 'reflect' ? 2 * length - 2 : 2 * length;
  const place = ((index % period) + period) % period;
  return place < length ? place : period - place - (mode === 'reflect' ? 0 : 1);
}

function pad(
  call: string,
  image: Tensor,
  [left, top, right, bottom]: number[],
  border: Required<BorderOptions>,
): Tensor {
  if (left + top + right + bottom === 0) return image;
  const [height, width] = sizeOf(image);
  return scope(() => {
    if (border.paddingMode === 'constant') {
      const padded = image.newEmpty([
        ...image.shape.slice(0, -2),
        top + height + bottom,
        left + width + right,
      ]);
      crop(padded.copy_(perChannel(call, 'fill', border.fill, image)), top, left, [height, width]).copy_(
        image,
      );
      return padded;
    }
    const line = (before: number, length: number, after: number): Tensor => {
      const sources = Array.from({ length: before + length + after }, (_, i) =>
        sourceOf(i - before, length, border.paddingMode),
      );
      return tensor(sources, { dtype: 'int64', device: image.device });
    };
    return image.indexSelect(-2, line(top, height, bottom)).indexSelect(-1, line(left, width, right));
  });
}

/** Arguments of {@link Pad}. */
export interface PadOptions extends BorderOptions {
  /** One number for all sides, `[leftAndRight, topAndBottom]`, or `[left, top, right, bottom]`. */
  padding: Size;
}

/** Puts a border around an image. */
export class Pad extends Transform {
  private readonly padding: number[];
  private readonly border: Required<BorderOptions>;

  constructor(...args: Arguments<PadOptions, ['padding', 'fill', 'paddingMode']>) {
    super();
    const defaults = { padding: required, fill: 0, paddingMode: 'constant' } as const;
    const { padding, ...border } = bindArguments<PadOptions>('Pad', args, defaults);
    this.padding = checkPadding('Pad', padding);
    this.border = checkBorder('Pad', border);
  }

  protected transform(image: Tensor): Tensor {
    return pad('Pad', image, this.padding, this.border);
  }
}

/** Arguments of {@link RandomCrop}. */
export interface RandomCropOptions extends BorderOptions {
  /** `[height, width]`, or one number for a square. */
  size: Size;
  /** A border to add first, as {@link Pad} takes it. */
  padding?: Size | null;
  /** Pads an image that is too small, which is otherwise an error. */
  padIfNeeded?: boolean;
}

/** Keeps a part of an image, from a random place. */
export class RandomCrop extends Transform {
  private readonly size: number[];
  private readonly padding: number[];
  private readonly padIfNeeded: boolean;
  private readonly border: Required<BorderOptions>;

  constructor(
    ...args: Arguments<RandomCropOptions, ['size', 'padding', 'padIfNeeded', 'fill', 'paddingMode']>
  ) {
    super();
    const call = 'RandomCrop';
    const defaults = {
      size: required,
      padding: null,
      padIfNeeded: false,
      fill: 0,
      paddingMode: 'constant',
    } as const;
    const { size, padding, padIfNeeded, ...border } = bindArguments<RandomCropOptions>(call, args, defaults);
    this.size = expandSize(RandomCrop, 'size', size, 2, 1);
    this.padding = checkPadding(call, padding ?? 0);
    this.padIfNeeded = padIfNeeded;
    this.border = checkBorder(call, border);
  }

  protected transform(image: Tensor): Tensor {
    const { size } = this;
    const [left, top, right, bottom] = this.padding;
    const tall = Math.max(size[0] - (top + image.size(-2) + bottom), 0);
    const wide = Math.max(size[1] - (left + image.size(-1) + right), 0);
    if (tall + wide > 0 && !this.padIfNeeded) {
      throw new RangeError(
        `RandomCrop: an image of ${describe(sizeOf(image))} is too small for ${describe(size)}. Resize it first, or pass padIfNeeded.`,
      );
    }
    return scope(() => {
      const padded = pad(
        'RandomCrop',
        image,
        [left + wide, top + tall, right + wide, bottom + tall],
        this.border,
      );
      const [y, x] = sizeOf(padded).map((side, i) => (side > size[i] ? upTo(side - size[i]) : 0));
      return crop(padded, y, x, size);
    });
  }
}

/** Arguments of {@link RandomResizedCrop}. */
export interface RandomResizedCropOptions extends ResampleOptions {
  /** `[height, width]`, or one number for a square. */
  size: Size;
  /** The part's share of the image's area. Default `[0.08, 1]`. */
  scale?: Bounds;
  /** The part's width over its height. Default `[3 / 4, 4 / 3]`. */
  ratio?: Bounds;
}

/** Scales a random part of an image to `size`. */
export class RandomResizedCrop extends Transform {
  private readonly size: number[];
  private readonly scale: Bounds;
  private readonly ratio: Bounds;
  private readonly resampling: Required<ResampleOptions>;

  constructor(
    ...args: Arguments<RandomResizedCropOptions, ['size', 'scale', 'ratio', 'interpolation', 'antialias']>
  ) {
    super();
    const call = 'RandomResizedCrop';
    const { size, scale, ratio, ...resampling } = bindArguments<RandomResizedCropOptions>(call, args, {
      size: required,
      scale: [0.08, 1],
      ratio: [3 / 4, 4 / 3],
      interpolation: 'bilinear',
      antialias: true,
    });
    this.size = expandSize(RandomResizedCrop, 'size', size, 2, 1);
    this.scale = checkBounds(call, 'scale', scale, 0);
    this.ratio = checkBounds(call, 'ratio', ratio, Number.EPSILON);
    this.resampling = checkResampling(call, resampling);
  }

  protected transform(image: Tensor): Tensor {
    return scope(() => resize(this.part(image), this.size, this.resampling));
  }

  /** A box that fits, or else the largest middle part that has an allowed ratio. */
  private part(image: Tensor): Tensor {
    const [height, width] = sizeOf(image);
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const [h, w] = drawBox(height * width, this.scale, this.ratio);
      if (h > 0 && h <= height && w > 0 && w <= width)
        return crop(image, upTo(height - h), upTo(width - w), [h, w]);
    }
    const [least, most] = this.ratio;
    const size = [Math.min(height, Math.round(width / least)), Math.min(width, Math.round(height * most))];
    return centerCrop(image, size, (margin) => margin >> 1);
  }
}

/** Mirrors an image from left to right, with the probability `p`, 0.5 by default. */
export class RandomHorizontalFlip extends RandomTransform {
  /** @internal */
  protected act(image: Tensor): Tensor {
    return image.flip([-1]);
  }
}

/** Turns an image upside down, with the probability `p`, 0.5 by default. */
export class RandomVerticalFlip extends RandomTransform {
  /** @internal */
  protected act(image: Tensor): Tensor {
    return image.flip([-2]);
  }
}
