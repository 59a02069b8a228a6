// The built-in callbacks.
import { deferExports } from '../common/lazy';
import { registerBuiltIns } from '../serialization/built-ins';
import { AveragedWeights } from './averaging/averaged-weights';
import { StochasticWeightAveraging } from './averaging/stochastic-weight-averaging';
import { SWALR } from './averaging/swa-lr';
import { EMAWeightAveraging, WeightAveraging } from './averaging/weight-averaging';
import { BackboneFinetuning } from './backbone-finetuning';
import { BatchSizeFinder } from './batch-size-finder';
import { ModelCheckpoint } from './checkpoints/model-checkpoint';
import { OnExceptionCheckpoint } from './checkpoints/on-exception-checkpoint';
import { DeviceStatsMonitor } from './device-stats-monitor';
import { EarlyStopping } from './early-stopping';
import { BaseFinetuning } from './finetuning';
import { GradientAccumulationScheduler } from './gradient-accumulation-scheduler';
import { LambdaCallback } from './lambda-callback';
import { LearningRateFinder } from './learning-rate-finder';
import { LearningRateMonitor } from './learning-rate-monitor';
import { LRFinderResult } from './learning-rate-sweep';
import { ModelSummary } from './model-summary';
import { BasePredictionWriter } from './prediction-writer';
import { ProgressBar } from './progress/progress-bar';
import { TimeLimit, Timer } from './timer';

export { BackboneFinetuning, BaseFinetuning, BasePredictionWriter, DeviceStatsMonitor, EarlyStopping };
export { EMAWeightAveraging, GradientAccumulationScheduler, LambdaCallback, LearningRateFinder };
export { LearningRateMonitor, ModelCheckpoint, ModelSummary, OnExceptionCheckpoint, ProgressBar };
export { BatchSizeFinder, StochasticWeightAveraging, Timer, WeightAveraging };
export { ModelSummary as RichModelSummary, ProgressBar as RichProgressBar, ProgressBar as TQDMProgressBar };
export { EarlyStoppingReason, type EarlyStoppingOptions } from './early-stopping';
export { summarize, type LayerSummary, type Sizes, type Summary } from './summarize';

export type { AvgFn, MultiAvgFn } from './averaging/averaged-weights';
export type { StochasticWeightAveragingOptions } from './averaging/stochastic-weight-averaging';
export type {
  EMAWeightAveragingOptions,
  UpdateMoment,
  WeightAveragingOptions,
} from './averaging/weight-averaging';
export type { BackboneFinetuningOptions } from './backbone-finetuning';
export type { BatchSizeFinderOptions } from './batch-size-finder';
export type { OnExceptionCheckpointOptions } from './checkpoints/on-exception-checkpoint';
export type { ModelCheckpointOptions } from './checkpoints/options';
export type { DeviceStatsMonitorOptions } from './device-stats-monitor';
export type { Modules, UnfreezeOptions } from './finetuning';
export type { AccumulationSchedule } from './gradient-accumulation-scheduler';
export type { LambdaCallbackHooks } from './lambda-callback';
export type { LearningRateFinderOptions } from './learning-rate-finder';
export type { LearningRateMonitorOptions } from './learning-rate-monitor';
export type { LRFinderResult, SweepResults } from './learning-rate-sweep';
export type { ModelSummaryOptions } from './model-summary';
export type { MonitorMode } from './monitoring';
export type { WriteInterval } from './prediction-writer';
export type { ProgressMetrics } from './progress/meter';
export type { ProgressBarOptions, ProgressStream } from './progress/progress-bar';
export type { ThroughputMonitorOptions } from './throughput-monitor';
export type { TimerOptions } from './timer';
export type { AnnealingStrategy } from './averaging/swa-lr';

registerBuiltIns('callbacks', {
  AveragedWeights,
  BackboneFinetuning,
  BaseFinetuning,
  BasePredictionWriter,
  BatchSizeFinder,
  DeviceStatsMonitor,
  EarlyStopping,
  EMAWeightAveraging,
  GradientAccumulationScheduler,
  LambdaCallback,
  LearningRateFinder,
  LearningRateMonitor,
  LRFinderResult,
  ModelCheckpoint,
  ModelSummary,
  OnExceptionCheckpoint,
  ProgressBar,
  StochasticWeightAveraging,
  SWALR,
  TimeLimit,
  Timer,
  WeightAveraging,
});

deferExports(module);
export { SpikeDetection } from './spike-detection';
export { ThroughputMonitor } from './throughput-monitor';
