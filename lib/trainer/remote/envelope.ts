// A call of the Trainer as bytes, for another process to run: a spawned rank, or a job's main process.
import type { RunRequest } from '../../core';
import type { Strategy } from '../../strategies';
import { packEnvelope, unpackEnvelope, type Envelope } from '../../strategies/processes/envelope';
import type { CurrentOptions } from '../options/options';

/** A run to send. */
export interface RunEnvelope extends Omit<RunRequest, 'trainerOptions'>, Envelope {
  /** The strategy and its accelerator go as objects, because their names may be registered in the sender only. */
  trainerOptions: CurrentOptions & { strategy: Strategy };
  /** Whether the callbacks may remember an earlier run, of which the receiver is to inherit nothing. */
  hasUsedCallbacks?: boolean;
}

/** The bytes for the receiver's standard input. It rejects, naming what cannot travel. */
export function pack(call: string, run: RunEnvelope): Promise<Uint8Array> {
  const trainerOptions = { ...run.trainerOptions, accelerator: run.trainerOptions.strategy.accelerator };
  const whole: RunEnvelope = { ...run, trainerOptions };
  return packEnvelope(call, 'run', whole);
}

/** Reads the run from standard input, and gives this process the sender's settings and random state. */
export function unpack(): Promise<RunEnvelope> {
  return unpackEnvelope();
}
