// The transforms, under torchvision's names.
export { RandomAffine, RandomRotation } from './affine';
export type { RandomAffineOptions, RandomRotationOptions, WarpOptions } from './affine';
export { ColorJitter, Grayscale, RandomGrayscale, type ColorJitterOptions } from './color';
export { Compose, Lambda, RandomApply, RandomChoice, RandomOrder, type TransformLike } from './containers';
export { CenterCrop, InterpolationMode, Pad, RandomCrop, RandomHorizontalFlip } from './geometry';
export { RandomResizedCrop, RandomVerticalFlip, Resize } from './geometry';
export type { BorderOptions, PadOptions, RandomCropOptions, RandomResizedCropOptions } from './geometry';
export type { ResampleOptions, ResizeOptions } from './geometry';
export { RandAugment, TrivialAugmentWide, type PolicyOptions, type RandAugmentOptions } from './policies';
export { Transform, type Bounds } from './transform';
export {
  ConvertImageDtype,
  GaussianBlur,
  Normalize,
  RandomErasing,
  ToDtype,
  ToImage,
  ToTensor,
} from './values';
export type { GaussianBlurOptions, NormalizeOptions, RandomErasingOptions, ToDtypeOptions } from './values';
