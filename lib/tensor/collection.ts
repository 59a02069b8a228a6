// Frees, on demand, the tensors that only the garbage collector would.
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { native } from './native';

let collect: (() => void) | undefined;

/** V8 gives `gc` to the contexts that are made while its flag is set, so the program's own gains no global. */
function collector(): () => void {
  if (globalThis.gc) return () => globalThis.gc?.();
  setFlagsFromString('--expose-gc');
  try {
    return runInNewContext('gc') as () => void;
  } finally {
    setFlagsFromString('--no-expose-gc');
  }
}

/** Frees every tensor of this thread that JavaScript can no longer reach. It pauses for a full collection. */
export function collectGarbage(): void {
  (collect ??= collector())();
  // Counting sweeps the table, which otherwise waits for a turn of the event loop.
  native.liveTensors();
}
