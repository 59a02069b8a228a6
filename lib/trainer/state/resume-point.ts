// The place from which `fit` goes on. A checkpoint, a stopped `fit` and rank 0's broadcast each give one, and
// `Recorder.resume` applies it before the loop.
import type { HookName } from '../../core/hook-table';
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

/** The round of a hook through the callbacks and the module, as far as it had come. */
export interface SavedRound {
  /** `null` between two rounds of a validation. */
  hook: HookName | null;
  /** The `stateKey` of each callback that has yet to get the hook, and `''` for the module. */
  waiting: string[];
  /** In a validation, which round of it this is. */
  count?: number;
  /** In `onTrainEpochEnd`, whether the epoch's logged values may still change. */
  isUnsettled?: boolean;
  /** In `onTrainBatchStart`, the batch as the earlier hooks have left it. */
  batch?: unknown;
  /** In `onTrainBatchEnd`, the step's output, and where the batch can be read again. */
  output?: unknown;
  source?: DataPosition;
}

/** What differs from rank to rank. A part that is left out stays as the new run has it. */
export interface RankState {
  logbook: LogbookState;
  random?: RandomState;
  /** Before training has first started: what the run has yet to finish. `random` is from before that. */
  startUp?: 'sanityCheck' | 'onTrainStart';
  data?: DataPosition;
  round?: SavedRound;
  /** The epoch's step outputs so far, for `trainingEpochEnd`. */
  outputs?: unknown[];
  /** One for each optimizer, `null` where no window is open. */
  windows?: (SavedWindow | null)[];
}

/** What a run needs beyond weights, optimizers and callbacks to end with the bits of one that never stopped. */
export interface ResumePoint {
  progress: Partial<Progress>;
  /** In rank order. A failure loses the other ranks' states, and Lightning's checkpoints have none. */
  ranks: (RankState | null)[];
}
