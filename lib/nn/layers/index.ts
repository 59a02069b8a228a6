// The built-in layers. Each class here may be assumed to keep no tensor that passes through it.
export * from './activations';
export * from './attention';
export * from './average-pooling';
export * from './batch-norm';
export type { FactoryOptions, Size } from './common';
export * from './convolution';
export * from './distance';
export * from './dropout';
export * from './embedding';
export { Bilinear, Identity, Linear, type BilinearOptions, type LinearOptions } from './linear';
export * from './max-pooling';
export * from './module-containers';
export { GroupNorm, LayerNorm, LocalResponseNorm, RMSNorm } from './normalization';
export type {
  GroupNormOptions,
  LayerNormOptions,
  LocalResponseNormOptions,
  RMSNormOptions,
} from './normalization';
export * from './padding';
export * from './parameter-containers';
export * from './rectifiers';
export * from './recurrent';
export * from './recurrent-cells';
export type { LSTMState } from './recurrent-state';
export * from './reshape';
export * from './sync-batch-norm';
export * from './transformer';
export { TransformerDecoderLayer, TransformerEncoderLayer } from './transformer-layers';
export type { Activation, DecoderMasks, EncoderMasks, TransformerLayerOptions } from './transformer-layers';
export * from './upsampling';
export * from './classification-losses';
export * from './margin-losses';
export * from './regression-losses';
