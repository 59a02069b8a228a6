// A call of the Trainer as bytes, for another process to run: a spawned rank, or a job's main process.
import { buffer } from 'node:stream/consumers';
import type { RunRequest } from '../../core';
import { deserialize, serialize } from '../../serialization';
import type { Strategy } from '../../strategies';
import { getDefaultDtype, getNumThreads, setDefaultDtype, setNumThreads, setRngState } from '../../tensor';
import type { FloatDType, Tensor } from '../../tensor';
import type { CurrentOptions } from '../options/options';

/** A run to send. */
export interface RunEnvelope extends Omit<RunRequest, 'trainerOptions'> {
  /** The strategy and its accelerator go as objects, because their names may be registered in the sender only. */
  trainerOptions: CurrentOptions & { strategy: Strategy };
  /** So that the receiver draws what the sender would, as when one seeded script runs in both. */
  rngState: Tensor;
  /** Whether the callbacks may remember an earlier run, of which the receiver is to inherit nothing. */
  hasUsedCallbacks?: boolean;
  /** The threads that one operator may use. Default: the sender's count. */
  numThreads?: number;
}

/** The settings of the sender's process that a run's numbers depend on. */
interface Packed extends RunEnvelope {
  defaultDtype: FloatDType;
  numThreads: number;
}

/** The bytes for the receiver's standard input. It rejects, naming what cannot travel. */
export function pack(call: string, run: RunEnvelope): Promise<Uint8Array> {
  const trainerOptions = { ...run.trainerOptions, accelerator: run.trainerOptions.strategy.accelerator };
  const packed: Packed = {
    ...run,
    trainerOptions,
    defaultDtype: getDefaultDtype(),
    numThreads: run.numThreads ?? getNumThreads(),
  };
  return serialize(packed, { call, name: 'run' });
}

/** Reads the run from standard input, and gives this process the sender's settings and random state. */
export async function unpack(): Promise<RunEnvelope> {
  // On the CPU first, or every rank would fill the sender's GPU.
  const packed = await deserialize<Packed>(await buffer(process.stdin), { mapLocation: 'cpu' });
  setDefaultDtype(packed.defaultDtype);
  setNumThreads(packed.numThreads);
  setRngState(packed.rngState);
  return packed;
}
