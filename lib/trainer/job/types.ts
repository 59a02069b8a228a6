// What `Trainer.start` takes and gives: its options, and a job's events, result and error.
import type { CompileStats } from '../../capture';
import type { Metrics } from '../../core';
import type { FitResult, RunOptions } from '../options/options';

/** Options of `Trainer.start`. `signal` does what `job.stop()` does. */
export interface StartOptions extends RunOptions {
  /** How often a job that fails is started again, from its last checkpoint. Default: 0. */
  maxRestarts?: number;
  /** How long a job that was told to stop may take before it is killed, or `Infinity`. Default: 60,000. */
  stopTimeoutMs?: number;
  /** Where the job's output goes besides `output.log`: to this process's own, or to a function, line by line. */
  output?: 'inherit' | ((line: string, stream: 'stdout' | 'stderr') => void) | null;
  /** Variables to add to the job's environment, which is otherwise this process's. `undefined` unsets one. */
  env?: Readonly<Record<string, string | undefined>> | null;
  /** The threads that one operator may use, on each rank. Default: the caller's count, divided among the ranks. */
  numThreads?: number | null;
}

/** How far training has come. It follows the first and last batch of an epoch, and others ten times a second. */
export interface JobProgress {
  type: 'progress';
  /** The epoch under way, from 0. */
  epoch: number;
  /** The batches of this epoch that are done. */
  batch: number;
  /** The batches in an epoch, or `Infinity` for a stream of unknown length. */
  totalBatches: number;
  /** The optimizer steps that are done. */
  step: number;
  /** The Trainer's `estimatedSteppingBatches`. */
  totalSteps: number;
  /** The values that are logged with `progBar`. */
  metrics: Metrics;
}

/** A row that the loggers get: every `logEveryNSteps` steps, and after each epoch and validation. */
export interface JobMetrics {
  type: 'metrics';
  step: number;
  metrics: Metrics;
}

/** A checkpoint is written. A `ModelCheckpoint` may remove it once it has a better one. */
export interface JobCheckpoint {
  type: 'checkpoint';
  path: string;
  epoch: number;
  step: number;
  /** Whether it lacks what resuming needs. */
  weightsOnly: boolean;
}

/** The job has failed, and starts again. */
export interface JobRestart {
  type: 'restart';
  /** The restarts so far, this one included. */
  restarts: number;
  /** The failure's message. */
  reason: string;
  /** The checkpoint that it goes on from. With none, it starts as it did the first time. */
  checkpointPath: string | undefined;
}

/** Something that a job tells of itself. It is plain data. */
export type JobEvent = JobProgress | JobMetrics | JobCheckpoint | JobRestart;

/** What the listeners of each event receive. */
export type JobEvents = { [Event in JobEvent as Event['type']]: [event: Event] };

/** What a job's `result` resolves to. */
export interface JobResult extends FitResult {
  /** The best checkpoint, if the job finished and a metric ranks them. Otherwise, one of its last step. */
  checkpointPath: string;
  /** How often the job was started again. */
  restarts: number;
  /** If its steps were compiled, what became of those on rank 0 since the last start. */
  compileStats?: CompileStats;
}

/** A job has failed. If its code threw, `cause` has that error's name, message and stack. */
export class JobError extends Error {
  override name = 'JobError';
  /** The signal that ended its main process, if one did. */
  signal: NodeJS.Signals | undefined;
  /** The last checkpoint that it wrote and that training can resume from, if there is one. */
  checkpointPath: string | undefined;
}
