// The Trainer, its options and its results.
export type { Plugin } from '../strategies/connector';
export type { TrainingJob } from './job/training-job';
export type { JobEndMessage, JobRefusalMessage, JobStartMessage } from './job/diagnostics';
export * from './job/types';
export type { ClosureResult, TrainingBatchResult } from './loops/by-hand';
export type { TrainerOptions } from './options/old-options';
export type { EvaluateOptions, FitResult, PredictOptions, RunOptions } from './options/options';
export { seedEverything } from '../core/seed';
export { Trainer, type EvaluationArguments, type FitArguments } from './trainer';
export { Tuner, type LrFindOptions, type ScaleBatchSizeOptions } from './tuner';
