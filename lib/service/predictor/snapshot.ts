// The model as bytes, from which a thread builds it at the start, at an update and after a crash.
import { setImmediate } from 'node:timers/promises';
import { MessageChannel } from 'node:worker_threads';
import { isBuilt } from '../../core/build-model';
import type { Module } from '../../nn/module';
import { serialize } from '../../serialization';
import { CHUNK_BYTES } from '../../serialization/limits';

/** All that a thread needs to build the model that is served, as the bytes of `serialize`. */
export interface Snapshot {
  model: Uint8Array;
  /** Whether `configureModel` had run before the model was sent. */
  isBuilt: boolean;
  /** Weights that replace the model's own: a file's path, or what was once read from it. */
  weights?: string | Uint8Array;
}

/** `model` as it is now. */
export async function snapshotOf(call: string, model: Module): Promise<Snapshot> {
  return { isBuilt: isBuilt(model), model: await serialize(model, { call, name: 'model' }) };
}

/** The memory that `snapshot` holds. */
export function buffersOf({ model, weights }: Snapshot): ArrayBuffer[] {
  return [model, weights].flatMap((part) => (typeof part === 'object' ? [part.buffer as ArrayBuffer] : []));
}

async function copyBytes(bytes: Uint8Array): Promise<Uint8Array> {
  const copy = new Uint8Array(bytes.length);
  for (let done = 0; done < bytes.length; done += CHUNK_BYTES) {
    if (done > 0) await setImmediate();
    copy.set(bytes.subarray(done, done + CHUNK_BYTES), done);
  }
  return copy;
}

/** A copy to give away. Posting the original would copy it in one go, and hold up the event loop. */
export async function copyOf({ model, isBuilt, weights }: Snapshot): Promise<Snapshot> {
  return {
    model: await copyBytes(model),
    isBuilt,
    weights: typeof weights === 'object' ? await copyBytes(weights) : weights,
  };
}

/** Frees `buffers` now, by giving them to a port that is closed. The collector would let several models pile up. */
export function discard(buffers: ArrayBuffer[]): void {
  const { port1 } = new MessageChannel();
  port1.close();
  port1.postMessage(null, buffers);
}
