// Serving a model: the Predictor and what its calls take and throw.
export type { PredictorBatchMessage, PredictorCallMessage } from './diagnostics';
export { PredictorError, type PredictorErrorCode } from './errors';
export type { PredictorCollation } from './methods';
export type { PredictorCallOptions, PredictorOptions, PredictorStreamOptions } from './options';
export { Predictor, type PredictorStats } from './predictor';
