// Work for another process, as bytes for its standard input.
import { buffer } from 'node:stream/consumers';
import { deserialize, serialize } from '../../serialization';
import { getDefaultDtype, getNumThreads, setDefaultDtype, setNumThreads, setRngState } from '../../tensor';
import type { FloatDType, Tensor } from '../../tensor';

/** The settings of the sender's process that the receiver's numbers depend on. */
export interface Envelope {
  /** So that the receiver draws what the sender would, as when one seeded script runs in both. */
  rngState: Tensor;
  /** The threads that one operator may use. Default: the sender's count. */
  numThreads?: number;
}

type Packed<Contents> = Contents & { defaultDtype: FloatDType; numThreads: number };

/** The bytes of `contents`. It rejects with what cannot travel, by its path from `name`. */
export function packEnvelope(call: string, name: string, contents: Envelope): Promise<Uint8Array> {
  const { numThreads = getNumThreads() } = contents;
  const packed: Packed<Envelope> = { ...contents, numThreads, defaultDtype: getDefaultDtype() };
  return serialize(packed, { call, name });
}

/** Reads an envelope from standard input, and gives this process the sender's settings and random state. */
export async function unpackEnvelope<Contents extends Envelope>(): Promise<Contents> {
  // On the CPU first, or every rank would fill the sender's GPU.
  const packed = await deserialize<Packed<Contents>>(await buffer(process.stdin), { mapLocation: 'cpu' });
  setDefaultDtype(packed.defaultDtype);
  setNumThreads(packed.numThreads);
  setRngState(packed.rngState);
  return packed;
}
