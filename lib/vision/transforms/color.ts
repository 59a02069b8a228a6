// Transforms of an image's colours.
import { bindArguments, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { randperm, scope, stack, type Tensor } from '../../tensor';
import { around, RandomTransform, Transform, uniform, type Bounds } from './transform';
import { floatsOf, rescale, whiteOf } from './values';

/** Changes an image by an amount. It leaves its temporaries to the caller's scope. */
export type Adjustment = (image: Tensor, amount: number) => Tensor;

function isGrey(image: Tensor): boolean {
  if (image.size(-3) === 1 || image.size(-3) === 3) return image.size(-3) === 1;
  throw new RangeError(
    `A colour transform needs 1 or 3 channels, and the image has the shape ${describe(image.shape)}.`,
  );
}

/** The brightness of each pixel by ITU-R 601, as floats in the image's range. */
function luma(image: Tensor): Tensor {
  if (isGrey(image)) return floatsOf(image);
  const [red, green, blue] = floatsOf(image).split(1, -3);
  const grey = red.mul(0.2989).add_(green, { alpha: 0.587 }).add_(blue, { alpha: 0.114 });
  return image.isFloatingPoint() ? grey : grey.floor_();
}

function greyscale(image: Tensor, channels: number): Tensor {
  return scope(() =>
    luma(image)
      .to(image.dtype)
      .expand([...image.shape.slice(0, -3), channels, -1, -1])
      .contiguous(),
  );
}

/** `other` at a `factor` of 0, `image` at 1, and beyond that away from `other`. */
export function blend(image: Tensor, other: Tensor | number, factor: number): Tensor {
  return floatsOf(image)
    .mul(factor)
    .add_(other, { alpha: 1 - factor })
    .clamp_(0, whiteOf(image))
    .to(image.dtype);
}

/** 0 is black, and 1 the image. */
export const adjustBrightness: Adjustment = (image, factor) => blend(image, 0, factor);

/** 0 is an even grey, and 1 the image. */
export const adjustContrast: Adjustment = (image, factor) =>
  blend(image, luma(image).mean([-3, -2, -1], true), factor);

/** 0 is the image in grey, and 1 the image. */
export const adjustSaturation: Adjustment = (image, factor) =>
  isGrey(image) ? image : blend(image, luma(image), factor);

/** Turns the colour wheel by a share of a circle. Each pixel keeps its highest and lowest channel values. */
const adjustHue: Adjustment = (image, turns) => {
  if (isGrey(image)) return image;
  const rgb = rescale(image, 'float32');
  const [red, green, blue] = rgb.unbind(-3);
  const value = rgb.amax([-3]);
  const chroma = value.sub(rgb.amin([-3]));
  const sixths = (from: Tensor, to: Tensor, start: number): Tensor =>
    to.sub(from).div_(chroma.clampMin(1e-30)).add_(start);
  const notRed = sixths(red, blue, 2).where(value.eq(green), sixths(green, red, 4));
  const hue = sixths(blue, green, 0)
    .where(value.eq(red), notRed)
    .add_(6 * turns);
  const channels = [5, 3, 1].map((start) => {
    const place = hue.add(start).remainder_(6);
    return value.sub(place.minimum(place.neg().add_(4)).clamp_(0, 1).mul_(chroma));
  });
  return rescale(stack(channels, -3), image.dtype);
};

/** Arguments of {@link ColorJitter}. One number is the most that a factor may differ from 1, or the hue from 0. */
export interface ColorJitterOptions {
  brightness?: number | Bounds | null;
  contrast?: number | Bounds | null;
  saturation?: number | Bounds | null;
  /** Shares of the colour wheel, from -0.5 to 0.5. */
  hue?: number | Bounds | null;
}

const JITTERS = [adjustBrightness, adjustContrast, adjustSaturation, adjustHue];

/** Changes the brightness, contrast, saturation and hue of an image by random amounts, in a random order. */
export class ColorJitter extends Transform {
  /** In the order of the arguments, with `null` for one that changes nothing. */
  private readonly bounds: (Bounds | null)[];

  constructor(...args: Arguments<ColorJitterOptions, ['brightness', 'contrast', 'saturation', 'hue']>) {
    super();
    const call = 'ColorJitter';
    const defaults = { brightness: null, contrast: null, saturation: null, hue: null };
    this.bounds = Object.entries(bindArguments<ColorJitterOptions>(call, args, defaults)).map(
      ([name, value]) => {
        const [neutral, min, max] = name === 'hue' ? [0, -0.5, 0.5] : [1, 0, Infinity];
        const bounds = around(call, name, value ?? 0, neutral, min, max);
        return bounds.every((bound) => bound === neutral) ? null : bounds;
      },
    );
  }

  protected transform(image: Tensor): Tensor {
    return scope(() => {
      const order = randperm(JITTERS.length).tolist<number[]>();
      const amounts = this.bounds.map((bounds) => bounds && uniform(bounds));
      return order.reduce(
        (result, i) => (amounts[i] === null ? result : JITTERS[i](result, amounts[i])),
        image,
      );
    });
  }
}

/** Turns an image grey, in one channel by default or in three equal ones. */
export class Grayscale extends Transform {
  private readonly channels: number;

  constructor(...args: Arguments<{ numOutputChannels?: 1 | 3 }, ['numOutputChannels']>) {
    super();
    this.channels = bindArguments('Grayscale', args, { numOutputChannels: 1 }).numOutputChannels;
    if (this.channels !== 1 && this.channels !== 3) {
      throw new RangeError(
        `Grayscale: numOutputChannels must be 1 or 3, received ${describe(this.channels)}.`,
      );
    }
  }

  protected transform(image: Tensor): Tensor {
    return greyscale(image, this.channels);
  }
}

/** Turns an image grey with the probability `p`, 0.1 by default. It keeps its number of channels. */
export class RandomGrayscale extends RandomTransform {
  /** @internal */
  protected static override readonly defaultP = 0.1;

  /** @internal */
  protected act(image: Tensor): Tensor {
    return greyscale(image, image.size(-3));
  }
}
