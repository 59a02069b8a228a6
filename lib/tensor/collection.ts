// Frees, on demand, the tensors that only the garbage collector would.
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { native } from './native';

type Collector = (options?: { type: 'minor' }) => void;

let collector = globalThis.gc as Collector | undefined;

/**
 * V8 gives `gc` to the contexts that are made while its flag is set, so the program's own gains no global.
 * The flag is the whole process's: if another thread clears it in between, the next call tries again.
 */
function findCollector(): Collector | undefined {
  if (collector) return collector;
  setFlagsFromString('--expose-gc');
  try {
    return (collector = runInNewContext('globalThis.gc') as Collector | undefined);
  } finally {
    setFlagsFromString('--no-expose-gc');
  }
}

/** Frees every tensor of this thread that JavaScript can no longer reach. It pauses for a full collection. */
export function collectGarbage(): void {
  findCollector()?.();
  // Counting sweeps the table, which otherwise waits for a turn of the event loop.
  native.liveTensors();
}

/** Frees the unreachable tensors among those made lately. Its pause does not grow with the old part of the heap. */
export function collectYoung(): void {
  findCollector()?.({ type: 'minor' });
  native.sweepCollected();
}
