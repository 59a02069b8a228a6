// The metrics that are loaded with Fulmen. `index.ts` adds those that load on first use.
export * from './accuracy';
export * from './aggregation';
export * from './auroc';
export * from './collection';
export {
  BinaryConfusionMatrix,
  ConfusionMatrix,
  MulticlassConfusionMatrix,
  MultilabelConfusionMatrix,
  type ConfusionMatrixOptions,
} from './confusion-matrix';
export * from './f-score';
export { Metric, type GatherStates, type MetricOptions, type StateOptions } from './metric';
export * from './perplexity';
export * from './precision-recall';
export { MeanAbsoluteError, MeanSquaredError } from './regression';
export type { MeanErrorOptions, MeanSquaredErrorOptions } from './regression';
