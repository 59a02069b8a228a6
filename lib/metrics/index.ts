// `metrics`: torchmetrics' metrics, with state that merges across ranks.
import { defineTravel, registerBuiltIns } from '../serialization';
import * as builtIn from './built-in';
import { Metric } from './metric';

export * from './built-in';
export type { CountOptions } from './counts';
export { dimZeroCat, type MetricState, type Reduction, type StateValue } from './state';
export type { ClassificationOptions, ThresholdOptions } from './task';

registerBuiltIns('metrics', builtIn);
defineTravel<Metric<unknown>, void>(Metric, {
  staysBehind: ['distSyncFn'],
  blank: (cls) => Reflect.construct(Metric, [], cls) as Metric<unknown>,
});
