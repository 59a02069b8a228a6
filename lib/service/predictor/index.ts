// Serving a model: the Predictor and what its calls take and throw.
export { PredictorError, type PredictorErrorCode } from './errors';
export type { PredictorCallOptions, PredictorOptions, PredictorStreamOptions } from './options';
export { Predictor, type PredictorStats } from './predictor';
