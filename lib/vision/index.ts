/**
 * Reading images, transforming them, and preparing them for a pretrained model.
 *
 * @module fulmen/vision
 */
import '../runtime/bundled';
import { markBuiltIn } from '../nn/intermediates';
import { registerBuiltIns } from '../serialization';
import { decodeImage } from './decode';
import { ImageFolder } from './image-folder';
import { ImageProcessor } from './image-processor';
import * as transforms from './transforms';

export type { DecodeImageOptions } from './decode';
export type { ImageFolderOptions } from './image-folder';
export { AutoImageProcessor, type ImageProcessorOptions, type ImageSize } from './image-processor';
export * from './transforms';
export { decodeImage, ImageFolder, ImageProcessor, transforms };

// A container may hold a user's function, which is free to store the images that it sees.
for (const member of [...Object.values(transforms), ImageProcessor]) {
  if (typeof member !== 'function' || member === transforms.Lambda) continue;
  if (member !== transforms.Compose && !(member.prototype instanceof transforms.Compose)) markBuiltIn(member);
}
registerBuiltIns('vision', { ...transforms, decodeImage, ImageFolder, ImageProcessor });
