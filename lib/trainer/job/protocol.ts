// What passes between a service and its job's main process. The run goes in on standard input, and the rest
// both ways over Node's IPC channel. Weights come back in a file, so that neither side holds a second copy in transit.
import type { ErrorRecord } from '../../process';
import type { JobEvent, JobResult } from './types';

/** The descriptor of a pipe that carries nothing, and closes when the service has gone. */
export const LIFELINE_DESCRIPTOR = 4;

/** The file in the job's folder that holds all that its processes print. */
export const OUTPUT_FILE = 'output.log';

/** The file in the job's folder that holds the trained weights until the service has read them. */
export const WEIGHTS_FILE = '.weights.pt';

/** The only message from the service. */
export const STOP = 'stop';

/** A message from the job. The user's code can send on the same channel, so it names its sender. */
export interface Message {
  fulmen: Report;
}

/** What the job has to say. */
export type Report =
  | JobEvent
  | { type: 'started' }
  | { type: 'warning'; message: string }
  | { type: 'result'; result: Omit<JobResult, 'restarts'> }
  | { type: 'failure'; error: ErrorRecord };
