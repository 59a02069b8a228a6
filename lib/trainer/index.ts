// The Trainer, its options and its results.
export type { ClosureResult, TrainingBatchResult } from './loops/by-hand';
export type { TrainerOptions } from './old-options';
export type { EvaluateOptions, FitResult, Plugin, PredictOptions, RunOptions } from './options';
export { seedEverything } from './random-stream';
export { Trainer, type EvaluationArguments, type FitArguments } from './trainer';
