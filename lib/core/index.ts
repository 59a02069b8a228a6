// What users subclass, and the view of a Trainer that their hooks get.
import { registerBuiltIns } from '../serialization';
import { Callback } from './callback';
import { LightningDataModule } from './data-module';
import { LightningModule } from './lightning-module';
import { Logger } from './logger';
import { Profiler } from './profiler';

export { Callback, LightningDataModule, LightningModule };
export type { AllGatherOptions, AsTensors } from './all-gather';
export type {
  CallbackRole,
  CheckpointCallback,
  EarlyStoppingCallback,
  ProgressBarCallback,
} from './callback';
export type { Checkpoint } from './checkpoint';
export type { EvaluationData, Loader, TrainingData } from './data-module';
export type { FabricView } from './fabric-view';
export type { LoadFromCheckpointOptions } from './load-arguments';
export type { LogArguments, LogDictArguments } from './log-arguments';
export { Logger, type LoggerStatus } from './logger';
export type * from './optimizers';
export { Profiler, type ProfilerContext } from './profiler';
export type * from './step-output';
export type {
  BackwardOptions,
  Collectives,
  Rehearsal,
  RunRequest,
  TrainerState,
  TrainerView,
} from './trainer-view';
export type * from './types';
export type {
  HparamsArgument,
  SaveHyperparametersArguments,
  SaveHyperparametersOptions,
} from './hyperparameters';

export type { Datasets, FromDatasetsOptions, LoaderSettings } from './from-datasets';

registerBuiltIns('core', { Callback, LightningDataModule, LightningModule, Logger, Profiler });
