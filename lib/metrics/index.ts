// `metrics`: torchmetrics' metrics, with state that merges across ranks.
import { deferExports } from '../common/lazy';
import { registerBuiltIns } from '../serialization';
import * as builtIn from './built-in';

export * from './built-in';
export type { CountOptions } from './counts';
export type { CurveOptions } from './curve';
export { dimZeroCat, type MetricState, type Reduction, type StateValue } from './state';
export type { ClassificationOptions, ThresholdOptions } from './task';

registerBuiltIns('metrics', builtIn);

deferExports(module);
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
export { MeanAbsolutePercentageError, R2Score, type R2ScoreOptions } from './relative-errors';
export { RetrievalMAP, RetrievalMRR, RetrievalNormalizedDCG, type RetrievalOptions } from './retrieval';
export { BLEUScore, CharErrorRate, WordErrorRate, type Texts, type BLEUScoreOptions } from './text';
