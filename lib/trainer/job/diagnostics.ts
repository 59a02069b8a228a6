// What jobs publish through node:diagnostics_channel.
import { channel } from 'node:diagnostics_channel';

/** On `fulmen:job:start`: a job has been accepted, and its process is about to start. One end follows. */
export interface JobStartMessage {
  /** The job's `folder`, which identifies it. */
  folder: string;
  /** The name of the model's class. */
  name: string;
}

/** On `fulmen:job:end`: no process of the job is left. */
export interface JobEndMessage extends JobStartMessage {
  outcome: 'finished' | 'stopped' | 'failed';
  /** Why it failed. */
  error?: unknown;
  /** How often it was started again. */
  restarts: number;
  /** The time from `start` until the job's process had rebuilt the run, if it came so far. */
  startupMs: number | undefined;
  /** The time from `start` until now. */
  durationMs: number;
}

/** On `fulmen:job:refusal`: `start` made no process, for instance because the model is in use or cannot travel. */
export interface JobRefusalMessage {
  error: unknown;
}

/** The channels, each with the type of its messages. */
export const jobChannels: {
  start: { publish(message: JobStartMessage): void };
  end: { publish(message: JobEndMessage): void };
  refusal: { publish(message: JobRefusalMessage): void };
} = {
  start: channel('fulmen:job:start'),
  end: channel('fulmen:job:end'),
  refusal: channel('fulmen:job:refusal'),
};
