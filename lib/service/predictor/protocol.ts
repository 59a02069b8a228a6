// The messages between a Predictor and the model's thread.
import type { ServedMethod } from './methods';
import type { Snapshot } from './snapshot';

/** What the thread can be asked. Only `load` lets later requests pass it. */
export type Request =
  | { kind: 'load'; snapshot: Snapshot }
  | { kind: 'samples'; method: Omit<ServedMethod, 'collateFn'>; samples: unknown[] }
  | { kind: 'batch'; method: string | null; batch: unknown; size: number }
  | { kind: 'open'; stream: number; method: string; args: unknown[]; seed: number | null }
  | { kind: 'next' | 'end'; stream: number }
  | { kind: 'close' };

/** The answer to `load` where the weights were a file. */
export interface Loaded {
  /** What was read from it. */
  weights: Uint8Array;
  /** The hyperparameters whose values in the served model are not the file's. */
  differing: string[];
}
