// `metrics`: torchmetrics' metrics, with state that merges across ranks.
import { registerBuiltIns } from '../serialization';
import * as builtIn from './built-in';

export * from './built-in';
export type { CountOptions } from './counts';
export type { CurveOptions } from './curve';
export { dimZeroCat, type MetricState, type Reduction, type StateValue } from './state';
export type { ClassificationOptions, ThresholdOptions } from './task';

registerBuiltIns('metrics', builtIn);
