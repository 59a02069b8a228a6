// The messages between a Predictor and the model's thread.
import type { Snapshot } from './snapshot';

/** What the thread can be asked. Only `load` lets later requests pass it. */
export type Request =
  | { kind: 'load'; snapshot: Snapshot }
  | { kind: 'samples'; samples: unknown[] }
  | { kind: 'batch'; batch: unknown; size: number }
  | { kind: 'open'; stream: number; args: unknown[]; seed: number | null }
  | { kind: 'next' | 'end'; stream: number }
  | { kind: 'close' };
