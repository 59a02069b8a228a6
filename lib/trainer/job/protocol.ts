// What passes between a service and its job's main process. The run goes in on standard input, and the rest
// both ways over Node's IPC channel. Weights come back in a file, so that neither side holds a second copy in transit.
import type { LightningModule } from '../../core';
import type { FloatDType, Tensor } from '../../tensor';
import type { TrainerOptions } from '../options/old-options';
import type { JobEvent, JobResult } from './types';

/** The descriptor of a pipe that carries nothing, and closes when the service has gone. */
export const LIFELINE_DESCRIPTOR = 4;

/** The file in the job's folder that holds all that its processes print. */
export const OUTPUT_FILE = 'output.log';

/** The file in the job's folder that holds the trained weights until the service has read them. */
export const WEIGHTS_FILE = '.weights.pt';

/** The only message from the service. */
export const STOP = 'stop';

/** A call of `fit`, with the state of the caller's process that its numbers depend on. */
export interface Order {
  model: LightningModule;
  /** The arguments of `fit` after the model. The last is its options. */
  args: readonly unknown[];
  trainerOptions: TrainerOptions;
  /** Whether the caller's Trainer has had a run, which its callbacks may remember. */
  hasRun: boolean;
  defaultDtype: FloatDType;
  rngState: Tensor;
  numThreads: number;
}

/** What was thrown in the job. */
export interface Thrown {
  name: string;
  message: string;
  stack: string;
}

/** A message from the job. The user's code can send on the same channel, so it names its sender. */
export interface Envelope {
  fulmen: Report;
}

/** What the job has to say. */
export type Report =
  | JobEvent
  | { type: 'warning'; message: string }
  | { type: 'result'; result: Omit<JobResult, 'restarts'> }
  | { type: 'failure'; thrown: Thrown };
