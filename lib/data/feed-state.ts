// A feed's saved position, and where that lies under another batch size or number of ranks.
import { checkWhole } from '../common/ranges';
import { describe, isPlainObject } from '../common/values';
import { warn } from '../common/warn';
import type { StreamPosition } from './reader';

/** A feed's position, as plain data for a checkpoint. For a stream it differs from rank to rank. */
export interface FeedState {
  seed: number;
  epoch: number;
  /** The batches of that epoch that this rank has taken. */
  batches: number;
  worldSize: number;
  stream: StreamPosition | null;
  /** The size of those batches, unless a batch sampler of the user's made them. */
  batchSize?: number;
  /** The samples of the next batch that were taken under another batch size or number of ranks. */
  partial?: number;
  /** The batches in the whole epoch, where that was known. */
  length?: number;
  /** @internal How often the loader has started again within the epoch, beside a longer one. */
  lap?: number;
  /** @internal How the random streams are derived. A state without it goes on with those of the version that saved it. */
  version?: number;
}

/** From this version on, a sample's repeats and a loader's laps have random streams of their own. */
export const VERSION = 2;

/** Whether the run that saved `state` began when repeats, laps and loaders shared random streams. */
export function sharesStreams(state: FeedState): boolean {
  return (state.version ?? 1) < VERSION;
}

/** Whether `state` is that of a stream with a `stateDict`, which can go on without being read again. */
export function hasStreamState(state: FeedState): boolean {
  return state.stream?.lanes.some(({ owner }) => owner !== null) ?? false;
}

/** How a feed reads its loader. `lanes` counts the threads that open a stream, and is 0 for a dataset with indices. */
interface Layout {
  worldSize: number;
  batchSize: number | undefined;
  lanes: number;
}

/** Checks `saved`, and gives the position at the same sample under `layout`. */
export function convertState(saved: FeedState, { worldSize, batchSize, lanes }: Layout): FeedState {
  const call = 'DataFeed.loadStateDict';
  if (!isPlainObject(saved))
    throw new TypeError(`${call}: expected a feed's state, received ${describe(saved)}.`);
  const [seed, epoch, , ranks] = ['seed', 'epoch', 'batches', 'worldSize'].map((key) =>
    checkWhole(call, key, saved[key]),
  );
  const start = {
    seed,
    epoch,
    lap: checkWhole(call, 'lap', saved.lap ?? 0),
    batches: 0,
    worldSize,
    stream: null,
  };
  const stream = lanes > 0 ? saved.stream : null;
  if (lanes > 0 && !stream) return start;
  if (stream && (ranks !== worldSize || stream.lanes.length !== lanes)) {
    warn(
      `DataLoader: the stream was saved with another number of ranks or workers, so epoch ${epoch} starts again.`,
    );
    return start;
  }
  if (saved.batchSize === undefined || batchSize === undefined)
    return { ...start, batches: Math.floor((saved.batches * ranks) / worldSize), stream };

  const savedSize = checkWhole(call, 'batchSize', saved.batchSize, 1);
  const recut = ({ batches, partial = 0 }: Pick<FeedState, 'batches' | 'partial'>) => {
    const samples = Math.floor(
      ((batches * savedSize + checkWhole(call, 'partial', partial)) * ranks) / worldSize,
    );
    return { batches: Math.floor(samples / batchSize), partial: samples % batchSize };
  };
  const recutLanes = stream && {
    ...stream,
    lanes: stream.lanes.map((lane) => ({ ...lane, ...recut(lane) })),
  };
  return { ...start, ...recut(saved), stream: recutLanes };
}
