// Finds and decodes the images of a folder.
import { readdir } from 'node:fs/promises';
import path from 'node:path';
import type { Tensor } from 'fulmen';
import sharp from 'sharp';

const IMAGE = /\.(jpe?g|png|webp|gif|tiff?|avif)$/i;
const isHidden = (part: string) => part.startsWith('.') || part === '__MACOSX';

/** The images in and below `folder`, as sorted paths from it. */
export async function listImages(folder: string): Promise<string[]> {
  const names = await readdir(folder, { recursive: true });
  const images = names.filter((name) => IMAGE.test(name) && !name.split(path.sep).some(isHidden)).sort();
  if (images.length === 0) throw new Error(`${folder} holds no JPEG, PNG, WebP, GIF, TIFF or AVIF images.`);
  return images;
}

/** The RGB bytes of the middle square of an image: upright, on white, and `size` pixels wide. */
export async function readPixels(file: string, size: number): Promise<Uint8Array> {
  const image = sharp(file)
    .rotate()
    .flatten({ background: 'white' })
    .resize(size, size)
    .toColourspace('srgb');
  return image
    .raw()
    .toBuffer()
    .catch((error: Error) => {
      throw new Error(`${file}: ${error.message}`);
    });
}

/** A batch of {@link readPixels}' bytes as `[batch, 3, size, size]`, from 0 to 1. */
export function toImages(pixels: Tensor, size: number): Tensor {
  return pixels.view(-1, size, size, 3).permute(0, 3, 1, 2).contiguous().div(255);
}
