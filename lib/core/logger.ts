// The interface through which a Trainer records metrics and hyperparameters.
import type { Awaitable, Metrics } from './types';

/** How a run ended. */
export type LoggerStatus = 'success' | 'failed';

/**
 * Base class of experiment loggers. The Trainer calls them on rank 0 only and waits for any promise that they
 * return, so a logger that talks to a server should queue its work and return at once. One logger serves any
 * number of runs: `test` after `fit` logs again after `finalize`.
 */
export abstract class Logger {
  /** The experiment's name. */
  abstract readonly name: string;

  /** The run's number or name within the experiment. */
  abstract readonly version: string | number;

  /** The folder that holds all experiments, for a logger that writes files. */
  get saveDir(): string | undefined {
    return undefined;
  }

  /** The folder that holds all versions of this experiment. */
  get rootDir(): string | undefined {
    return undefined;
  }

  /** The folder of this version. Checkpoints go below it by default. */
  get logDir(): string | undefined {
    return undefined;
  }

  /** Records the values of one step. */
  abstract logMetrics(metrics: Readonly<Metrics>, step?: number): Awaitable<void>;

  /** Records the run's hyperparameters. */
  abstract logHyperparams(params: Readonly<Record<string, unknown>>): Awaitable<void>;

  /** Called as each run starts, before anything reads `logDir`: the place to claim a version. */
  setup?(): Awaitable<void>;

  /** Called after each `logMetrics` and `logHyperparams`: the chance to write out what is buffered. */
  save?(): Awaitable<void>;

  /** @internal Called before `finalize` when a signal or an `AbortSignal` ended the run. */
  markStopped?(): void;

  /** Called as each run ends. Everything must be written, and every file and timer released. */
  finalize?(status: LoggerStatus): Awaitable<void>;
}
