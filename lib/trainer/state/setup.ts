// What a Trainer is made of. It is chosen at construction and serves every run.
import type { Callback, Logger, Metrics, Profiler, TrainerState, TrainerView } from '../../core';
import type { Strategy } from '../../strategies';
import type { Compilation } from '../../utilities/compilation';
import type { CurrentOptions } from '../options/options';
import type { Settings } from '../options/settings';
import type { RunRandom } from '../run-random';

/** Hears what a run writes, whichever loggers and `CheckpointIO` it has. */
export interface RunObserver {
  /** Every `setup` hook has run. */
  wasSetUp(): void;
  /** The loggers are being given a row. */
  logged(metrics: Metrics, step: number): void;
  /** A checkpoint is written. */
  saved(path: string, weightsOnly: boolean): void;
}

/** The parts of a Trainer that last as long as it does. */
export interface TrainerSetup {
  readonly trainer: TrainerView;
  /** The object that `trainer.state` gives. Each run keeps it up to date. */
  readonly state: TrainerState;
  /** The options as they were given, under today's names. */
  readonly options: CurrentOptions;
  readonly settings: Settings;
  readonly strategy: Strategy;
  /** The Trainer's own callbacks, without those that a module configures. */
  readonly callbacks: readonly Callback[];
  readonly loggers: readonly Logger[];
  readonly profiler: Profiler | undefined;
  readonly random: RunRandom;
  readonly compilation: Compilation;
  observer?: RunObserver;
}
