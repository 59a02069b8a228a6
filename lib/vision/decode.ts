// Image files as tensors. `sharp` decodes them, on Node's thread pool.
import type Sharp from 'sharp' with { 'resolution-mode': 'require' };
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { messageOf } from '../common/errors';
import { requirePeer } from '../common/peers';
import { FileFormatError, withInputFile, type PathLike } from '../serialization';
import { scope, tensor, type Tensor } from '../tensor';

const MODES = ['RGB', 'RGB_ALPHA', 'GRAY', 'GRAY_ALPHA'] as const;

/** Options of {@link decodeImage}. */
export interface DecodeImageOptions {
  /** The channels to give. Without an alpha channel, what is transparent becomes white. Default `'RGB'`. */
  mode?: (typeof MODES)[number];
  /** Turns a photo upright, as a viewer shows it. Default `true`. */
  applyExifOrientation?: boolean;
}

/** The most that Pillow reads too. It stops a small file from unpacking into gigabytes. */
const MAX_PIXELS = 178_956_970;
const MAX_FILE_BYTES = 2 ** 30;

/** Pillow's weights of red, green and blue in a grey, out of 2¹⁶. */
const LUMA = [19595, 38470, 7471];

/** @internal The package `sharp`, which is an optional peer. */
export const loadSharp = (call: string): typeof Sharp => requirePeer<typeof Sharp>(call, 'sharp');

/** `rgb`, with any alpha channel, in grey. sharp's own conversion works in linear light, and gives other values. */
function toGrey(rgb: Tensor): Tensor {
  const weighted = rgb.narrow(0, 0, 3).mul(tensor(LUMA, { dtype: 'int32' }).view(3, 1, 1));
  const grey = rgb.narrow(0, 2, rgb.size(0) - 2).clone();
  grey.select(0, 0).copy_(
    weighted
      .sum(0)
      .add(2 ** 15)
      .bitwiseRightShift(16),
  );
  return grey;
}

/**
 * A JPEG, PNG, WebP, GIF, TIFF or AVIF image, from a file or from its bytes, as uint8 `[channels, height, width]`.
 * It needs the package `sharp`.
 */
export async function decodeImage(
  input: PathLike | Uint8Array,
  ...args: Arguments<DecodeImageOptions, ['mode', 'applyExifOrientation']>
): Promise<Tensor> {
  const call = 'decodeImage';
  const options = bindArguments<DecodeImageOptions>(call, args, { mode: 'RGB', applyExifOrientation: true });
  const mode = checkChoice(call, 'mode', options.mode, MODES);
  const sharp = loadSharp(call);
  const { data, info } = await withInputFile(call, input, async (file) => {
    if (file.size > MAX_FILE_BYTES) {
      throw new FileFormatError(`it has ${file.size} bytes; the limit is ${MAX_FILE_BYTES}.`);
    }
    const bytes = await file.read(0, file.size);
    try {
      // Pillow ignores colour profiles, so models were trained on the values as they are stored.
      const image = sharp(bytes, { failOn: 'error', ignoreIcc: true, limitInputPixels: MAX_PIXELS });
      if (options.applyExifOrientation) image.rotate();
      if (mode.endsWith('ALPHA')) image.ensureAlpha();
      else image.flatten({ background: 'white' });
      return await image.toColourspace('srgb').raw().toBuffer({ resolveWithObject: true });
    } catch (error) {
      throw new FileFormatError(`it is not an image that can be read: ${messageOf(error)}`);
    }
  });
  return scope(() => {
    const pixels = tensor(data).view(info.height, info.width, info.channels).permute(2, 0, 1);
    return mode.startsWith('GRAY') ? toGrey(pixels) : pixels;
  });
}
