// Every metric that Fulmen supplies.
export * from './accuracy';
export * from './aggregation';
export {
  BinaryCohenKappa,
  BinaryMatthewsCorrCoef,
  CohenKappa,
  MatthewsCorrCoef,
  MulticlassCohenKappa,
  MulticlassMatthewsCorrCoef,
  MultilabelMatthewsCorrCoef,
  type CohenKappaOptions,
} from './agreement';
export * from './auroc';
export {
  AveragePrecision,
  BinaryAveragePrecision,
  MulticlassAveragePrecision,
  MultilabelAveragePrecision,
  type AveragePrecisionOptions,
} from './average-precision';
export {
  BinaryCalibrationError,
  CalibrationError,
  MulticlassCalibrationError,
  type CalibrationErrorOptions,
} from './calibration';
export { ClasswiseWrapper, type ClasswiseOptions } from './classwise';
export * from './collection';
export {
  BinaryConfusionMatrix,
  ConfusionMatrix,
  MulticlassConfusionMatrix,
  MultilabelConfusionMatrix,
  type ConfusionMatrixOptions,
} from './confusion-matrix';
export { PearsonCorrCoef, SpearmanCorrCoef, type CorrelationOptions } from './correlation';
export {
  BinaryPrecisionRecallCurve,
  BinaryROC,
  MulticlassPrecisionRecallCurve,
  MulticlassROC,
  MultilabelPrecisionRecallCurve,
  MultilabelROC,
  PrecisionRecallCurve,
  ROC,
  type PlottedCurveOptions,
} from './curves';
export * from './f-score';
export {
  PeakSignalNoiseRatio,
  StructuralSimilarityIndexMeasure,
  type ImageOptions,
  type PeakSignalNoiseRatioOptions,
  type StructuralSimilarityOptions,
} from './image';
export {
  BinaryJaccardIndex,
  JaccardIndex,
  MulticlassJaccardIndex,
  MultilabelJaccardIndex,
  type JaccardOptions,
} from './jaccard';
export { Metric, type GatherStates, type MetricOptions, type StateOptions } from './metric';
export * from './perplexity';
export * from './precision-recall';
export { MeanAbsoluteError, MeanSquaredError } from './regression';
export type { MeanErrorOptions, MeanSquaredErrorOptions } from './regression';
export { MeanAbsolutePercentageError, R2Score, type R2ScoreOptions } from './relative-errors';
export { RetrievalMAP, RetrievalMRR, RetrievalNormalizedDCG, type RetrievalOptions } from './retrieval';
export { BLEUScore, CharErrorRate, WordErrorRate, type Texts, type BLEUScoreOptions } from './text';
