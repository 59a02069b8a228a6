// The transforms, under torchvision's names.
export { RandomAffine, RandomRotation } from './affine';
export type { RandomAffineOptions, RandomRotationOptions, WarpOptions } from './affine';
export { GaussianBlur, type GaussianBlurOptions } from './blur';
export { ColorJitter, Grayscale, RandomGrayscale, type ColorJitterOptions } from './color';
export { Compose, Lambda, RandomApply, RandomChoice, RandomOrder, type TransformLike } from './containers';
export { RandomErasing, type RandomErasingOptions } from './erasing';
export { CenterCrop, InterpolationMode, Pad, RandomCrop, RandomHorizontalFlip } from './geometry';
export { RandomResizedCrop, RandomVerticalFlip, Resize } from './geometry';
export type { BorderOptions, PadOptions, RandomCropOptions, RandomResizedCropOptions } from './geometry';
export type { ResampleOptions, ResizeOptions } from './geometry';
export { RandAugment, TrivialAugmentWide, type PolicyOptions, type RandAugmentOptions } from './policies';
export { Transform, type Bounds } from './transform';
export { ConvertImageDtype, Normalize, ToDtype, ToImage, ToTensor } from './values';
export type { NormalizeOptions, ToDtypeOptions } from './values';
