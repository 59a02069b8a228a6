// Tensors as pictures: grids of many images, and the PNG that TensorBoard shows.
import { createRequire } from 'node:module';
import type * as Pngjs from 'pngjs';
import { bindArguments, checkChoice, type Arguments } from '../../common/arguments';
import { describe, isArray } from '../../common/values';
import { full, noGrad, scope, stack, Tensor } from '../../tensor';

const FORMATS = ['CHW', 'HWC', 'HW', 'NCHW', 'NHWC'] as const;

/** The order of an image's dimensions: batch, channel, height and width. */
export type DataFormat = (typeof FORMATS)[number];

/** The options of {@link makeGrid}. */
export interface MakeGridOptions {
  /** Images in each row; 8 by default. */
  nrow?: number;
  /** Pixels around each image; 2 by default. */
  padding?: number;
  /** Maps `valueRange` onto 0 to 1. */
  normalize?: boolean;
  /** The lowest and highest value for `normalize`; by default those of the images. */
  valueRange?: readonly [number, number] | null;
  /** Normalizes each image by its own range. */
  scaleEach?: boolean;
  /** The value of the padding; 0 by default. */
  padValue?: number;
}

/**
 * Lays `[N, C, H, W]` images, or an array of `[C, H, W]` ones, side by side in one `[C, H, W]` image.
 * One channel becomes three, as in torchvision's `make_grid`.
 */
export function makeGrid(
  images: Tensor | readonly Tensor[],
  ...args: Arguments<MakeGridOptions, ['nrow', 'padding', 'normalize', 'valueRange', 'scaleEach', 'padValue']>
): Tensor {
  const defaults = { nrow: 8, padding: 2, normalize: false, valueRange: null, scaleEach: false, padValue: 0 };
  const options = bindArguments<MakeGridOptions>('makeGrid', args, defaults);
  const { nrow, padding, normalize, valueRange, scaleEach } = options;
  if (!Number.isInteger(nrow) || nrow < 1 || !Number.isInteger(padding) || padding < 0) {
    throw new RangeError(
      `makeGrid: nrow must be 1 or more and padding 0 or more, received ${describe({ nrow, padding })}.`,
    );
  }
  return scope(() =>
    noGrad(() => {
      let batch = isArray(images) ? stack([...images]) : images;
      if (!(batch instanceof Tensor) || batch.ndim < 2 || batch.ndim > 4 || batch.numel() === 0) {
        throw new TypeError(`makeGrid: expected images of shape [N, C, H, W], received ${describe(images)}.`);
      }
      while (batch.ndim < 4) batch = batch.unsqueeze(0);
      if (batch.size(1) === 1) batch = batch.expand([-1, 3, -1, -1]);
      if (normalize) {
        batch = scaleEach
          ? stack(batch.unbind().map((image) => toUnit(image, valueRange)))
          : toUnit(batch, valueRange);
      }
      return batch.size(0) === 1 ? batch.squeeze(0) : tile(batch, options);
    }),
  );
}

function toUnit(images: Tensor, range: readonly [number, number] | null): Tensor {
  const [low, high] = range ?? [images.min().item(), images.max().item()];
  return images
    .clamp(low, high)
    .sub(low)
    .div(Math.max(high - low, 1e-5));
}

function tile(batch: Tensor, { nrow, padding, padValue }: Required<MakeGridOptions>): Tensor {
  const [count, channels, height, width] = batch.shape;
  const columns = Math.min(nrow, count);
  const top = (row: number): number => padding + row * (height + padding);
  const left = (column: number): number => padding + column * (width + padding);
  const shape = [channels, top(Math.ceil(count / columns)), left(columns)];
  const grid = full(shape, padValue, { dtype: batch.dtype, device: batch.device });
  batch.unbind().forEach((image, i) => {
    grid
      .narrow(1, top(Math.floor(i / columns)), height)
      .narrow(2, left(i % columns), width)
      .copy_(image);
  });
  return grid;
}

/** The fields of an image summary. uint8 values run from 0 to 255 and all others from 0 to 1. */
export function imageOf(call: string, image: Tensor, dataformats: DataFormat): object {
  const format = checkChoice(call, 'dataformats', dataformats, FORMATS);
  const channels =
    image instanceof Tensor && image.ndim === format.length ? (image.shape[format.indexOf('C')] ?? 1) : 0;
  if (![1, 3, 4].includes(channels) || image.numel() === 0) {
    throw new TypeError(
      `${call}: expected a tensor laid out as ${format} with 1, 3 or 4 channels, received ${describe(image)}. Set dataformats if it has another layout.`,
    );
  }
  const { shape, data } = scope(() => {
    const order = [...'NCHW'].map((dimension) => format.indexOf(dimension)).filter((dim) => dim >= 0);
    const grid = makeGrid(image.detach().permute(order), { padding: 0 }).permute([1, 2, 0]);
    const pixels = grid.dtype === 'uint8' ? grid : grid.float().mul(255).nanToNum().clamp(0, 255).to('uint8');
    return { shape: pixels.shape, data: pixels.toBytes() };
  });
  const [height, width, colorspace] = shape;
  const { PNG } = createRequire(__filename)('pngjs') as typeof Pngjs;
  const png = Object.assign(new PNG(), { width, height, data: Buffer.from(data) });
  const colorType = colorspace === 4 ? 6 : 2;
  const layout = { colorType, inputColorType: colorType, inputHasAlpha: colorspace === 4 } as const;
  return { height, width, colorspace, png: PNG.sync.write(png, layout) };
}
