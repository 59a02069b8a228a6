// The loader that `setupDataloaders` returns: the user's own, but with this rank's share of each pass, on its device.
import { setImmediate } from 'node:timers/promises';
import { Pacer } from '../common/task';
import type { DataLoader, Epoch } from '../data';
import { isRandom } from '../data/samplers';
import { backendOf, type Device } from '../tensor';
import type { Placements } from './placements';
import { markWrapped } from './wrappers';

/** Options of `setupDataloaders`. */
export interface SetupDataloadersOptions {
  /** Divides each pass among the ranks. Default: true. */
  useDistributedSampler?: boolean;
  /** Moves each batch to this rank's device. Default: true. */
  moveToDevice?: boolean;
}

/** A loader that a Fabric has set up. `device` is where its batches go, if it moves them. */
export type FabricDataLoader<Loader = DataLoader> = Loader & { readonly device: Device | null };

/** The passes over each loader so far, so that one that is set up anew for each epoch still gets a new order. */
const passes = new WeakMap<DataLoader, number>();

/** A stand-in for `loader`. */
export function wrapLoader(
  loader: DataLoader,
  placements: Placements,
  { useDistributedSampler: shard, moveToDevice }: Required<SetupDataloadersOptions>,
): FabricDataLoader {
  const { strategy } = placements;
  const { globalRank: rank, worldSize, rootDevice, precisionPlugin } = strategy;
  const feed = loader.feed({ rank, worldSize, training: true, shard });
  feed.isForGpu = moveToDevice && backendOf(rootDevice).hasStreams;

  /** Ranks that divide one order must have one seed, however each was seeded. */
  const agree = (seed: number): number => {
    if (!shard || worldSize === 1 || (loader.batchSampler && !isRandom(loader.batchSampler))) return seed;
    placements.serveOthers();
    return strategy.meetRanks('the start of a shuffled loader', seed)[0];
  };

  /** A module's outputs stay in float64, so its targets must be there too. */
  const prepare = (loaded: unknown): unknown => {
    const batch = precisionPlugin.precision === '64-true' ? precisionPlugin.convertInput(loaded) : loaded;
    return moveToDevice ? strategy.batchToDevice(batch) : batch;
  };

  const members = {
    device: moveToDevice ? rootDevice : null,
    get length(): number | undefined {
      return feed.length;
    },
    pass(): Epoch {
      const epoch = passes.get(loader) ?? 0;
      passes.set(loader, epoch + 1);
      loader.batchSampler?.setEpoch?.(epoch);
      return loader.openPass(feed, epoch, agree);
    },
    *[Symbol.iterator](): Generator<unknown, void> {
      for (const batch of loader[Symbol.iterator].call(this)) yield prepare(batch);
    },
    async *[Symbol.asyncIterator](): AsyncGenerator<unknown, void> {
      const pacer = new Pacer();
      for await (const batch of loader[Symbol.asyncIterator].call(this)) {
        yield prepare(batch);
        // Loggers write in the background, which needs turns of the event loop.
        if (pacer.isDue()) await setImmediate();
      }
    },
    close: async (): Promise<void> => feed.close(),
  };
  return markWrapped(Object.setPrototypeOf(members, loader) as FabricDataLoader, loader);
}
