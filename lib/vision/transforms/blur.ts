// Filters over an image's neighbouring pixels.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { describe, isArray } from '../../common/values';
import * as F from '../../nn/functional';
import { expandSize, type Size } from '../../nn/layers/common';
import { scope, type Tensor } from '../../tensor';
import { checkBounds, sizeOf, Transform, uniform, type Bounds } from './transform';
import { floatsOf, roundedLike } from './values';

/** Each channel of `image` filtered by `kernel`, with the image's edges mirrored. */
export function filter(image: Tensor, kernel: number[][]): Tensor {
  return scope(() => {
    const planes = floatsOf(image).reshape(-1, 1, ...sizeOf(image));
    const [tall, wide] = [kernel.length >> 1, kernel[0].length >> 1];
    const result = F.conv2d(F.pad(planes, [wide, wide, tall, tall], 'reflect'), planes.newTensor([[kernel]]));
    return roundedLike(result, image).reshape(image.shape);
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
