// Transforms of an image's dtype and range, and those that blur it or hide a part of it.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import * as F from '../../nn/functional';
import { expandSize, type Size } from '../../nn/layers/common';
import { randn, scope, type DType, type Tensor } from '../../tensor';
import {
  ATTEMPTS,
  checkBounds,
  drawBox,
  perChannel,
  RandomTransform,
  sizeOf,
  Transform,
  uniform,
  upTo,
} from './transform';
import type { Bounds } from './transform';

/** The value of white in `image`. */
export function whiteOf(image: Tensor): number {
  if (image.isFloatingPoint()) return 1;
  if (image.dtype === 'uint8') return 255;
  throw new TypeError(
    `An image is uint8 from 0 to 255, or floating-point from 0 to 1, and this one is ${image.dtype}.`,
  );
}

/** `image` in `dtype`, with white still white. */
export function rescale(image: Tensor, dtype: DType): Tensor {
  if (image.dtype === dtype) return image;
  return scope(() => {
    const [from, to] = [whiteOf(image), whiteOf(image.newEmpty([0], { dtype }))];
    if (from > to) return image.to(dtype).mul_(1 / from);
    // Just under 256, so that each level has an equal share of the range, and 1 is still 255.
    return from < to
      ? image
          .float()
          .mul(to + 0.999)
          .to(dtype)
      : image.to(dtype);
  });
}

/** Arguments of {@link ToDtype}. */
export interface ToDtypeOptions {
  dtype: DType;
  /** Also goes between uint8's range of 0 to 255 and a float's of 0 to 1. Default `false`. */
  scale?: boolean;
}

/** Converts an image to another dtype. */
export class ToDtype extends Transform {
  private readonly options: Required<ToDtypeOptions>;

  constructor(...args: Arguments<ToDtypeOptions, ['dtype', 'scale']>) {
    super();
    this.options = bindArguments<ToDtypeOptions>('ToDtype', args, { dtype: required, scale: false });
  }

  protected transform(image: Tensor): Tensor {
    const { dtype, scale } = this.options;
    return scale ? rescale(image, dtype) : image.to(dtype);
  }
}

/** Converts an image to another dtype and its range, by default to float32 from 0 to 1. */
export class ConvertImageDtype extends ToDtype {
  constructor(dtype: DType = 'float32') {
    super(dtype, true);
  }
}

/** Converts a decoded image to float32 from 0 to 1. */
export class ToTensor extends ToDtype {
  constructor() {
    super('float32', true);
  }
}

/** Gives an image back, since a decoded one is a tensor already. It lets a pipeline be copied from Python. */
export class ToImage extends Transform {
  protected transform(image: Tensor): Tensor {
    return image;
  }
}

/** Arguments of {@link Normalize}. */
export interface NormalizeOptions {
  /** One for each channel, or one for all. */
  mean: number | readonly number[];
  std: number | readonly number[];
}

/** `(image - mean) / std`, for each channel of a floating-point image. */
export class Normalize extends Transform {
  private readonly mean: number[];
  private readonly std: number[];

  constructor(...args: Arguments<NormalizeOptions, ['mean', 'std']>) {
    super();
    const call = 'Normalize';
    const { mean, std } = bindArguments<NormalizeOptions>(call, args, { mean: required, std: required });
    [this.mean, this.std] = [[mean].flat(), [std].flat()];
    if (![...this.mean, ...this.std].every(Number.isFinite) || this.std.includes(0)) {
      throw new RangeError(
        `${call}: expected numbers, and no std of 0, received ${describe({ mean, std })}.`,
      );
    }
  }

  protected transform(image: Tensor): Tensor {
    const call = 'Normalize';
    if (!image.isFloatingPoint())
      throw new TypeError(`${call}: the image is ${image.dtype}. Put new ToTensor() first.`);
    return scope(() =>
      image.sub(perChannel(call, 'mean', this.mean, image)).div_(perChannel(call, 'std', this.std, image)),
    );
  }
}

/** Each channel of `image` filtered by `kernel`, with the image's edges mirrored. */
export function filter(image: Tensor, kernel: number[][]): Tensor {
  return scope(() => {
    const isFloat = image.isFloatingPoint();
    const planes = (isFloat ? image : image.float()).reshape(-1, 1, ...sizeOf(image));
    const [tall, wide] = [kernel.length >> 1, kernel[0].length >> 1];
    const result = F.conv2d(F.pad(planes, [wide, wide, tall, tall], 'reflect'), planes.newTensor([[kernel]]));
    return (isFloat ? result : result.round_().to(image.dtype)).reshape(image.shape);
  });
}

/** Arguments of {@link GaussianBlur}. */
export interface GaussianBlurOptions {
  /** An odd number, or `[width, height]`. */
  kernelSize: Size;
  /** The standard deviation, or the bounds that it is drawn from. Default `[0.1, 2]`. */
  sigma?: number | Bounds;
}

/** Blurs an image. */
export class GaussianBlur extends Transform {
  private readonly kernelSize: number[];
  private readonly sigma: Bounds;

  constructor(...args: Arguments<GaussianBlurOptions, ['kernelSize', 'sigma']>) {
    super();
    const call = 'GaussianBlur';
    const { kernelSize, sigma } = bindArguments<GaussianBlurOptions>(call, args, {
      kernelSize: required,
      sigma: [0.1, 2],
    });
    this.kernelSize = expandSize(GaussianBlur, 'kernelSize', kernelSize, 2, 1);
    if (this.kernelSize.some((size) => size % 2 === 0)) {
      throw new RangeError(`${call}: kernelSize must be odd, received ${describe(kernelSize)}.`);
    }
    this.sigma = checkBounds(call, 'sigma', isArray(sigma) ? sigma : [sigma, sigma], Number.EPSILON);
  }

  protected transform(image: Tensor): Tensor {
    const sigma = uniform(this.sigma);
    const [across, down] = this.kernelSize.map((length) => {
      const bell = Array.from({ length }, (_, i) => Math.exp(-0.5 * ((i - (length >> 1)) / sigma) ** 2));
      const total = bell.reduce((sum, weight) => sum + weight);
      return bell.map((weight) => weight / total);
    });
    return filter(
      image,
      down.map((y) => across.map((x) => x * y)),
    );
  }
}

/** Arguments of {@link RandomErasing}. */
export interface RandomErasingOptions {
  /** The probability. Default 0.5. */
  p?: number;
  /** The box's share of the image's area. Default `[0.02, 0.33]`. */
  scale?: Bounds;
  /** The box's height over its width. Default `[0.3, 3.3]`. */
  ratio?: Bounds;
  /** What fills the box: a value, one for each channel, or normal noise. Default 0. */
  value?: number | readonly number[] | 'random';
}

/** Hides a random box of an image (Zhong et al., 2017). */
export class RandomErasing extends RandomTransform {
  private readonly scale: Bounds;
  private readonly ratio: Bounds;
  private readonly value: number[] | 'random';

  constructor(...args: Arguments<RandomErasingOptions, ['p', 'scale', 'ratio', 'value']>) {
    const call = 'RandomErasing';
    const defaults = { p: 0.5, scale: [0.02, 0.33], ratio: [0.3, 3.3], value: 0 } as const;
    const { p, scale, ratio, value } = bindArguments<RandomErasingOptions>(call, args, defaults);
    super(p);
    this.scale = checkBounds(call, 'scale', scale, 0, 1);
    this.ratio = checkBounds(call, 'ratio', ratio, Number.EPSILON);
    this.value =
      value === 'random' ? value : [value].flat().map((each) => checkRange(call, 'value', each, -Infinity));
  }

  /** @internal */
  protected act(image: Tensor): Tensor {
    const [height, width] = sizeOf(image);
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const [w, h] = drawBox(height * width, this.scale, this.ratio);
      if (h >= height || w >= width) continue;
      return scope(() => {
        const { value } = this;
        const filling =
          value === 'random'
            ? randn([image.size(-3), h, w])
            : perChannel('RandomErasing', 'value', value, image);
        const erased = image.clone();
        erased
          .narrow(-2, upTo(height - h), h)
          .narrow(-1, upTo(width - w), w)
          .copy_(filling);
        return erased;
      });
    }
    return image;
  }
}
