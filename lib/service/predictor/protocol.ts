// The messages between a Predictor and the model's thread.
import type { Failure } from './errors';

/** All that a thread needs to build the model that is served, as the bytes of `serialize`. */
export interface Snapshot {
  model: Uint8Array;
  /** Whether `configureModel` had run before the model was sent. */
  isBuilt: boolean;
  /** Weights that replace the model's own: a file's path, or what was once read from it. */
  weights?: string | Uint8Array;
}

/** What the thread can be asked. Only `load` lets later requests pass it. */
export type Request =
  | { kind: 'load'; snapshot: Snapshot }
  | { kind: 'samples'; samples: unknown[] }
  | { kind: 'batch'; batch: unknown; size: number }
  | { kind: 'open'; stream: number; args: unknown[]; seed: number | null }
  | { kind: 'next' | 'end'; stream: number }
  | { kind: 'close' };

/** The answer to the request with the same `id`. */
export interface Reply {
  id: number;
  value?: unknown;
  failure?: Failure;
}
