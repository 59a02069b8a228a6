// What the transforms share: their base classes, their checks and their random draws. Each draws what
// torchvision's does and in the same order, so that a seed gives the same image.
import { bindArguments, type Arguments } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { Module } from '../../nn/module';
import { empty, randint, scope, Tensor } from '../../tensor';

/** The lowest and the highest of the values that are drawn. */
export type Bounds = readonly [min: number, max: number];

/** A module that changes an image of `[…, channels, height, width]`. All images of a batch get the same draws. */
export abstract class Transform extends Module {
  /** The changed image. `image` itself stays as it is. */
  override forward(image: Tensor): Tensor;
  override forward(image: Tensor, ...others: unknown[]): Tensor {
    const { name } = this.constructor;
    if (!(image instanceof Tensor) || image.dim() < 3) {
      throw new TypeError(
        `${name}: expected a tensor of […, channels, height, width], received ${describe(image)}. decodeImage reads a file as one.`,
      );
    }
    if (others.length > 0)
      throw new TypeError(`${name}: takes one image, and no mask, boxes or label beside it.`);
    return this.transform(image);
  }

  /** What `forward` does to an image that it has checked. */
  protected abstract transform(image: Tensor): Tensor;
}

/** A transform that acts with the probability `p`, and otherwise gives the image back. */
export abstract class RandomTransform extends Transform {
  /** @internal */
  protected static readonly defaultP: number = 0.5;
  private readonly p: number;

  constructor(...args: Arguments<{ p?: number }, ['p']>) {
    super();
    const { name, defaultP } = new.target;
    this.p = checkRange(name, 'p', bindArguments(name, args, { p: defaultP }).p, 0, 1);
  }

  protected transform(image: Tensor): Tensor {
    return happens(this.p) ? this.act(image) : image;
  }

  /** @internal What is done to an image that was chosen. */
  protected abstract act(image: Tensor): Tensor;
}

/** A number from `min` to `max`, with the precision of a float32. */
export function uniform([min, max]: Bounds): number {
  return scope(() => empty([1], { dtype: 'float32' }).uniform_(min, max).item());
}

/** Whether an event of probability `p` happens. */
export const happens = (p: number): boolean => uniform([0, 1]) < p;

/** A whole number from 0 to `max`, both included. */
export const upTo = (max: number): number => scope(() => randint(max + 1, [1]).item());

/** How often a box is drawn before one that fits is given up. */
export const ATTEMPTS = 10;

/** The sides of a box with a share `scale` of `area`. The second over the first is log-uniform within the ratios. */
export function drawBox(area: number, scale: Bounds, [least, most]: Bounds): [number, number] {
  const share = area * uniform(scale);
  const ratio = Math.exp(uniform([Math.log(least), Math.log(most)]));
  return [Math.round(Math.sqrt(share / ratio)), Math.round(Math.sqrt(share * ratio))];
}

/** The height and width of an image. */
export const sizeOf = (image: Tensor): [height: number, width: number] => [image.size(-2), image.size(-1)];

/** Returns `value` if it is two numbers in order, from `min` to `max`. */
export function checkBounds(
  call: string,
  name: string,
  value: unknown,
  min = -Infinity,
  max = Infinity,
): Bounds {
  if (!isArray(value) || value.length !== 2) {
    throw new TypeError(`${call}: ${name} must be [min, max], received ${describe(value)}.`);
  }
  const low = checkRange(call, name, value[0], min, max);
  return [low, checkRange(call, `the maximum of ${name}`, value[1], low, max)];
}

/** `value` as bounds, where one number is the distance on either side of `centre`, but not below `min`. */
export function around(
  call: string,
  name: string,
  value: unknown,
  centre = 0,
  min = -Infinity,
  max = Infinity,
): Bounds {
  if (isArray(value)) return checkBounds(call, name, value, min, max);
  const distance = checkRange(call, name, value, 0, max);
  return [Math.max(centre - distance, min), centre + distance];
}

/** One value, or one for each channel, as a tensor that broadcasts over `image`. */
export function perChannel(
  call: string,
  name: string,
  values: number | readonly number[],
  image: Tensor,
): Tensor {
  const list = [values].flat();
  if (list.length === 1 || list.length === image.size(-3)) return image.newTensor(list).view(-1, 1, 1);
  throw new RangeError(
    `${call}: ${name} has ${list.length} values, and the image has the shape ${describe(image.shape)}.`,
  );
}
