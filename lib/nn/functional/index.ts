// `F`, the counterpart of `torch.nn.functional`: layers and losses as functions of their weights.
export * from './activations';
export * from './attention';
export * from './average-pooling';
export type { OutputSize, Size } from './checks';
export * from './classification-losses';
export * from './dropout';
export * from './embedding';
export * from './folding';
export * from './grids';
export * from './interpolate';
export {
  cosineEmbeddingLoss,
  hingeEmbeddingLoss,
  marginRankingLoss,
  multilabelMarginLoss,
  multiMarginLoss,
  softMarginLoss,
  tripletMarginLoss,
  tripletMarginWithDistanceLoss,
  type DistanceFunction,
  type MarginOptions,
  type MultiMarginLossOptions,
  type TripletMarginLossOptions,
  type TripletOptions,
  type TripletMarginWithDistanceLossOptions,
} from './margin-losses';
export * from './max-pooling';
export * from './native';
export * from './normalization';
export type { Reduction, ReductionOptions } from './reduction';
export * from './regression-losses';
export * from './softmax';
export * from './unpooling';
