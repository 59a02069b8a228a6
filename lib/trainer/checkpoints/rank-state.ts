// What differs from rank to rank, and is needed beyond Lightning's checkpoint for a resumed run to end with the
// same bits as one that never stopped.
import type { Tensor } from '../../tensor';
import type { Context } from '../context';
import type { LogbookState } from '../logging/logbook';
import type { DataPosition } from '../loops/feeds';
import type { RandomState } from '../random-stream';
import { wait, type Task } from '../task';

/** One rank's state. */
export interface RankState {
  random: RandomState;
  data: DataPosition;
  logbook: LogbookState;
  /** Each optimizer's accumulation window, where one is open. */
  windows: ({ batches: number; weight: number; expected: number; gradients: (Tensor | null)[] } | null)[];
}

/** Copies this rank's state. */
export function captureRankState(context: Context): RankState {
  const { random, feeds, logbook, optimization, strategy, optimizers = [] } = context;
  return {
    random: random.state(),
    data: feeds.position(),
    logbook: logbook.stateDict(),
    windows: optimizers.map((optimizer, index) => {
      const window = optimization.windows[index];
      if (window.batches === 0) return null;
      return {
        ...window,
        gradients: strategy.pendingGradients(optimizer).map((grad) => grad?.clone().keep() ?? null),
      };
    }),
  };
}

/** Every rank's state. Once the others have gone it is what they left, or after a failure, this rank's for all. */
export function* gatherRankStates(context: Context): Task<RankState[]> {
  const { strategy, pausedAt, pausedRanks } = context;
  const ranks = yield* wait(strategy.allGatherObject(pausedAt ?? captureRankState(context)));
  if (ranks.length === strategy.worldSize) return ranks;
  return pausedRanks ?? Array.from({ length: strategy.worldSize }, () => ({ ...ranks[0], windows: [] }));
}

/** Puts back the random state and any open window. The logbook and the data are restored where they start. */
export function restoreRankState(
  { random, optimization, strategy, trainer }: Context,
  state: RankState,
): void {
  random.load(state.random);
  state.windows.forEach((saved, index) => {
    if (!saved) return;
    const { gradients, ...window } = saved;
    Object.assign(optimization.windows[index], window);
    strategy.loadPendingGradients(trainer.optimizers[index], gradients);
  });
}
