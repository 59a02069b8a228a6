// The place from which `fit` goes on. A checkpoint, a stopped `fit` and rank 0's broadcast each give one, and
// `Recorder.resume` applies it before the loop.
import type { Tensor } from '../../tensor';
import type { LogbookState } from '../logging/logbook';
import type { DataPosition } from '../loops/feeds';
import type { RandomState } from '../run-random';
import type { Progress } from './progress';

/** An optimizer's open accumulation window, with the gradients so far. */
export interface SavedWindow {
  batches: number;
  weight: number;
  expected: number;
  gradients: (Tensor | null)[];
}

/** What differs from rank to rank. A part that is left out stays as the new run has it. */
export interface RankState {
  logbook: LogbookState;
  random?: RandomState;
  data?: DataPosition;
  /** One for each optimizer, `null` where no window is open. */
  windows?: (SavedWindow | null)[];
}

/** What a run needs beyond weights, optimizers and callbacks to end with the bits of one that never stopped. */
export interface ResumePoint {
  progress: Partial<Progress>;
  /** In rank order. A failure loses the other ranks' states, and Lightning's checkpoints have none. */
  ranks: (RankState | null)[];
}
