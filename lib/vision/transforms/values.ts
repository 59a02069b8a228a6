// Transforms of an image's dtype and range.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { scope, type DType, type Tensor } from '../../tensor';
import { perChannel, Transform } from './transform';

/** `image` with the same values, in a dtype that arithmetic does not round. */
export const floatsOf = (image: Tensor): Tensor => (image.isFloatingPoint() ? image : image.float());

/** `floats`, which were computed from {@link floatsOf} `image`, in its dtype again. It may round them in place. */
export const roundedLike = (floats: Tensor, image: Tensor): Tensor =>
  image.isFloatingPoint() ? floats : floats.round_().to(image.dtype);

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
  constructor(...args: Arguments<{ dtype?: DType }, ['dtype']>) {
    super(bindArguments<{ dtype?: DType }>('ConvertImageDtype', args, { dtype: 'float32' }).dtype, true);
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
