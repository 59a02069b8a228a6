// V8's garbage collector, which a program normally cannot call.
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

type Collector = (options?: { type: 'minor' }) => void;

let collector = globalThis.gc as Collector | undefined;

/**
 * V8 gives `gc` to the contexts that are made while its flag is set, so the program's own gains no global.
 * The flag is the whole process's: if another thread clears it in between, the next call tries again.
 */
export function findCollector(): Collector | undefined {
  if (collector) return collector;
  setFlagsFromString('--expose-gc');
  try {
    return (collector = runInNewContext('globalThis.gc') as Collector | undefined);
  } finally {
    setFlagsFromString('--no-expose-gc');
  }
}
