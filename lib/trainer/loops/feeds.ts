// Finds each loop's loaders, in the call's arguments, the data module or the module, and applies the limits.
import { MisconfigurationError } from '../../common/errors';
import { wait, type Task } from '../../common/task';
import { warn, warnOnce } from '../../common/warn';
import type { Profiler, RunningStage, TrainerFn, TrainerState, TrainingData } from '../../core';
import type { CombinationMode, DataFeed, DataLoader, FeedState } from '../../data';
import { hasStreamState, sharesStreams } from '../../data/feed-state';
import { combinedLength } from '../../data/lockstep';
import { mixSeed, Purpose, shortSeed } from '../../data/randomness';
import type { Strategy } from '../../strategies';
import { backendOf, initialSeed } from '../../tensor';
import { defines, type Hooks } from '../hooks';
import type { Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import type { RunState } from '../state/run-state';
import type { DataWaits } from './data-waits';
import { only, readLoaders, type Loaders } from './loaders';
import { emptyLoader, Pass, type PassPlan } from './pass';

/** The four kinds of data. */
export type Split = 'train' | 'val' | 'test' | 'predict';

/** `stream` keeps the random numbers of a split apart from those of the others. */
const SPLITS = {
  train: { hook: 'trainDataloader', limit: 'limitTrainBatches', stream: 0 },
  val: { hook: 'valDataloader', limit: 'limitValBatches', stream: 1 },
  test: { hook: 'testDataloader', limit: 'limitTestBatches', stream: 2 },
  predict: { hook: 'predictDataloader', limit: 'limitPredictBatches', stream: 3 },
} as const;

/** The split that each of the Trainer's methods cannot do without. */
export const NEEDS: Record<TrainerFn, Split> = {
  fit: 'train',
  validate: 'val',
  test: 'test',
  predict: 'predict',
};

/** One split's loaders, as this rank reads them. */
interface SplitData extends Loaders, Pick<PassPlan, 'feeds'> {
  /** What the call or the hook gave. */
  source: TrainingData;
  /** Each loader's batches in an epoch, after limits. Loaders in lockstep count as one. */
  lengths: number[];
  /** Whether any rank has a batch. */
  hasBatches: boolean;
  /** The epoch that it was loaded for, divided by `reloadDataloadersEveryNEpochs` and rounded down. */
  period: number;
}

/** What the data needs to go on from the batch after the last one trained on. */
export interface DataPosition {
  seed: number | null;
  feeds: FeedState[];
  /** Format 1 only: the loaders that had come to their end in this epoch. */
  lapped?: number[];
}

interface FeedsParts {
  hooks: Hooks;
  settings: Readonly<Settings>;
  state: Readonly<TrainerState>;
  runState: Readonly<RunState>;
  progress: Progress;
  strategy: Strategy;
  waits: DataWaits;
  profiler: Profiler | undefined;
}

/** One run's data. */
export class Feeds {
  #given: Partial<Record<Split, unknown>> = {};
  #feeds: Partial<Record<Split, SplitData>> = {};
  #seen = new Map<string, number>();
  /** Where the loaders of the last `fit` stood, for one that goes on with its epoch. */
  #earlier: { dataset: unknown; state: FeedState }[] = [];
  /** The seed of the loaders that have none of their own, the same on every rank. */
  #seed: number | null = null;
  /** Whether the run began under format 1, where all loaders took that seed as it is. */
  #sharesStreams = false;

  constructor(private readonly parts: FeedsParts) {}

  /** Takes the loaders that a call was given. An evaluation leaves the other splits of the `previous` run in place. */
  begin(fn: TrainerFn, given: Partial<Record<Split, unknown>>, previous: Feeds): void {
    this.#given = given;
    const trained = previous.#feeds.train?.feeds ?? [];
    if (fn === 'fit')
      this.#earlier = trained.map((feed) => ({ dataset: feed.dataset, state: feed.stateDict() }));
    else this.#feeds = { ...previous.#feeds, [NEEDS[fn]]: undefined };
  }

  /** Takes the seed of the run that reached `position`, for the loaders that are loaded from now on. */
  adoptSeed(position: DataPosition): void {
    this.#seed = position.seed ?? this.#seed;
    this.#sharesStreams = position.feeds.some(sharesStreams);
  }

  /** Throws if `fn` has no data. */
  verify(fn: TrainerFn): void {
    if (this.#exists(NEEDS[fn])) return;
    throw new MisconfigurationError(
      `Trainer.${fn}: there is no data. Pass a DataLoader or a LightningDataModule, or define ${SPLITS[NEEDS[fn]].hook}.`,
    );
  }

  wasGiven(split: Split): boolean {
    return this.#given[split] != null;
  }

  /** A split's loaders as the user gave them, once they are loaded. */
  source(split: Split): TrainingData | undefined {
    return this.#feeds[split]?.source;
  }

  /** Whether there is any validation to run. */
  get validates(): boolean {
    const { hooks, settings } = this.parts;
    return settings.limitValBatches > 0 && this.#exists('val') && defines(hooks.module, 'validationStep');
  }

  /** The batches in a training epoch. */
  get numTrainingBatches(): number {
    return this.lengths('train').at(0) ?? 0;
  }

  /** Each loader's batches in an epoch on this rank. */
  lengths(split: Split, stage?: RunningStage): number[] {
    const lengths = this.#feeds[split]?.lengths ?? [];
    const steps = this.parts.settings.numSanityValSteps;
    return stage === 'sanity_check' && steps >= 0
      ? lengths.map((length) => Math.min(length, steps))
      : lengths;
  }

  /** Whether any rank has a batch. One whose own share is empty must still go through the loop with the others. */
  hasBatches(split: Split): boolean {
    return this.#feeds[split]?.hasBatches ?? false;
  }

  /** Asks for a split's loaders, unless they are here and not due to be reloaded. */
  *load(split: Split): Task {
    const { settings, progress, hooks, strategy, waits } = this.parts;
    const { hook, limit } = SPLITS[split];
    const period = Math.floor(progress.epoch / (settings.reloadDataloadersEveryNEpochs || Infinity));
    if (this.#feeds[split]?.period === period) return;
    if (settings[limit] === 0 || (split === 'val' && !this.validates)) return;

    const data =
      this.#given[split] ?? (yield* waits.forHooks(() => hooks.callOn([hooks.dataOwner(hook)], hook)));
    const read = readLoaders(this.#call, hook, data, split === 'train' ? 'max_size_cycle' : 'sequential');
    const { loaders, mode } = read;
    this.#checkMode(split, mode);
    this.#seed ??= yield* wait(strategy.broadcast(shortSeed(initialSeed())));
    const feeds = Array.from({ length: this.#replicasOf(split) }).flatMap((_, replica) =>
      loaders.map((loader, index) => this.#feedOf(loader, split, index, replica)),
    );

    const own = feeds.map(({ length }) => length ?? Infinity);
    const ranks = yield* wait(strategy.allGatherObject(own));
    const lengths = own.map((length, index) => {
      const shares = ranks.map((lengths) => lengths[index]);
      // Ranks train in step, so all stop with the shortest. They evaluate on their own.
      const usable = split === 'train' ? Math.min(...shares) : Math.max(...shares);
      if (usable === 0) this.#reportEmpty(split);
      if (mode === 'max_size_cycle' && usable > 0 && shares.includes(0)) {
        throw new MisconfigurationError(
          `${this.#call}: a loader of ${hook} has fewer batches than there are ranks, so some have none to start again. Use 'max_size'.`,
        );
      }
      return Math.min(length, this.#limited(split, usable));
    });
    yield* this.close(split);
    this.#feeds[split] = {
      ...read,
      source: data as TrainingData,
      feeds,
      lengths: mode === 'sequential' ? lengths : [combinedLength(mode, lengths)],
      hasBatches: ranks.flat().some(Boolean),
      period,
    };
  }

  /** Asks again for those of `splits` that are loaded. */
  *reload(splits: readonly Split[]): Task {
    for (const split of splits) {
      const data = this.#feeds[split];
      if (!data) continue;
      data.period = NaN;
      yield* this.load(split);
    }
  }

  /** The batch size from which one batch holds all of a split's samples, and the largest that `dropLast` leaves a batch of. */
  batchSizeLimits(split: Split): { enough: number; most: number } {
    const { loaders = [], mode } = this.#feeds[split] ?? {};
    const samples = loaders.map(({ sampler }) => sampler?.length ?? Infinity);
    return {
      enough: mode === 'min_size' ? Math.min(...samples) : Math.max(1, ...samples),
      most: Math.min(...samples.filter((_, index) => loaders[index].dropLast)),
    };
  }

  /** A training step has no `dataloaderIdx`, and predictions are listed by loader. */
  #checkMode(split: Split, mode: CombinationMode): void {
    const isSequential = mode === 'sequential';
    if (split === 'train' ? !isSequential : split !== 'predict' || isSequential) return;
    const others = isSequential ? "'min_size', 'max_size_cycle' or 'max_size'" : "'sequential'";
    throw new MisconfigurationError(
      `${this.#call}: ${SPLITS[split].hook} cannot be a CombinedLoader of mode '${mode}'. Use ${others}.`,
    );
  }

  /** Replicas in one process read the training data as ranks would. They evaluate whole batches in turn. */
  #replicasOf(split: Split): number {
    return (split === 'train' && this.parts.strategy.deviceSteps?.numReplicas) || 1;
  }

  #feedOf(loader: DataLoader, split: Split, index: number, replica: number): DataFeed {
    const { settings, strategy } = this.parts;
    const [rank, worldSize] = [strategy.globalRank + replica, strategy.worldSize * this.#replicasOf(split)];
    const isApart = !this.#sharesStreams && (split !== 'train' || index > 0);
    const seed =
      loader.ownSeed ??
      (isApart ? mixSeed(this.#seed!, Purpose.loader, SPLITS[split].stream, index) : this.#seed!);
    const feed = loader.feed({
      rank,
      worldSize,
      training: split === 'train',
      shard: settings.useDistributedSampler,
      seed,
    });
    if (replica === 1 && !settings.useDistributedSampler) {
      warnOnce(
        `${this.#call}: with useDistributedSampler: false every replica gets the same batches, unless the sampler ` +
          'divides them by the rank that order(context) is given.',
      );
    }
    feed.sharesStreams = this.#sharesStreams;
    feed.isForGpu = backendOf(strategy.rootDevice).hasStreams;
    return feed;
  }

  /** Starts a pass over the training data, or takes one up after the batches that are done. */
  openTraining(position: DataPosition | undefined): Pass {
    const { feeds, loaders, mode, combine } = this.#feeds.train as SplitData & Pick<PassPlan, 'mode'>;
    const { progress, runState } = this.parts;
    const [epoch, done] = [this.#epoch, progress.batches];
    const earlier = position || runState.ckptPath !== undefined ? [] : this.#earlier;
    const deciding = combinedLength(
      mode,
      feeds.map(({ length }) => length ?? Infinity),
    );
    feeds.forEach((feed, index) => {
      const last = earlier.at(index);
      const goesOn = done > 0 && last && last.dataset === feed.dataset && hasStreamState(last.state);
      // A replica that the saved run did not have takes the first replica's position in the same loader.
      const saved = goesOn
        ? last.state
        : (position?.feeds.at(index) ?? position?.feeds.at(index % loaders.length));
      const recounted = feed.resume(
        saved && position?.lapped?.includes(index) ? { ...saved, lap: 1 } : saved,
        epoch,
        done,
        mode === 'max_size_cycle',
      );
      if (progress.isLastBatch) return;
      if (recounted === undefined) this.#warnIfLost(saved ?? last?.state, feed, done);
      else if (feed.length === deciding) progress.batches = recounted;
    });
    return new Pass(this.parts, {
      feeds,
      replicas: feeds.length / loaders.length,
      // The shares of one stream may differ in length, and ranks stop with the shortest.
      mode: loaders.length === 1 && feeds.length > 1 ? 'min_size' : mode,
      combine,
      epoch,
      length: this.numTrainingBatches,
      done: progress.batches,
    });
  }

  /** Warns if a loader that resumes by counting batches has another length now, so that the count leads to another sample. */
  #warnIfLost(before: FeedState | undefined, feed: DataFeed, done: number): void {
    if (done === 0 || before?.epoch !== this.#epoch) return;
    const { length, worldSize } = feed.stateDict();
    if (before.worldSize !== worldSize || (before.length ?? length) === length) return;
    warn(
      `${this.#call}: a training loader had ${before.length} batches, and now has ${length ?? 'no length'}. ` +
        `Epoch ${this.parts.progress.epoch} goes on after batch ${done}, so some of its samples may be missed or repeated.`,
    );
  }

  /** Starts a pass over one loader of another split. Each validation inside an epoch is a lap of its own. */
  open(split: Split, loader: number): Pass {
    const { feeds, mode, combine } = this.#feeds[split] as SplitData;
    const { state, progress, settings } = this.parts;
    const length = this.lengths(split, state.stage)[loader];
    const isInsideEpoch = state.fn === 'fit' && !progress.isLastBatch && !settings.overfitBatches;
    const lap = isInsideEpoch ? progress.batches + 1 : 0;
    const loaders =
      mode === 'sequential'
        ? ({ feeds: [feeds[loader]], mode: 'min_size', combine: only } as const)
        : { feeds, mode, combine };
    return new Pass(this.parts, { ...loaders, epoch: this.#epoch, length, lap });
  }

  /** Where the training data stands. */
  position(): DataPosition {
    const feeds = this.#feeds.train?.feeds ?? [];
    return { seed: this.#seed, feeds: feeds.map((feed) => feed.stateDict()) };
  }

  /** Ends the workers of one split's loaders, or of all. */
  *close(split?: Split): Task {
    for (const data of split ? [this.#feeds[split]] : Object.values(this.#feeds)) {
      for (const feed of data?.feeds ?? []) yield* this.parts.waits.forClosing(feed.close());
    }
  }

  /** Overfitting reads the same batches in every epoch. */
  get #epoch(): number {
    return this.parts.settings.overfitBatches ? 0 : this.parts.progress.epoch;
  }

  /** Counts a batch of an evaluation loader, and gives how many came before it in this run. */
  countBatch(split: Split, loader: number): number {
    const seen = this.#seen.get(split + loader) ?? 0;
    this.#seen.set(split + loader, seen + 1);
    return seen;
  }

  /**
   * Reports an evaluation stream that gave no batch. A loader of length 0 was reported as it was loaded, and among
   * several ranks one may simply have no share.
   */
  reportEmptyStream(split: Split, loader: number): void {
    const { strategy, state } = this.parts;
    if (strategy.worldSize > 1 || state.stage === 'sanity_check') return;
    if (this.lengths(split)[loader] > 0) this.#reportEmpty(split);
  }

  #exists(split: Split): boolean {
    const { hook } = SPLITS[split];
    return this.wasGiven(split) || defines(this.parts.hooks.dataOwner(hook), hook);
  }

  #limited(split: Split, length: number): number {
    const name = SPLITS[split].limit;
    const limit = this.parts.settings[name];
    if (limit >= 1 || length === 0) return Math.min(limit, length);
    const count = Math.floor(length * limit);
    if (count > 0 && count < Infinity) return count;
    const problem =
      count === 0 ? `leaves none of the ${length} batches` : 'is a fraction, but the data has no length';
    throw new MisconfigurationError(`${this.#call}: ${name}: ${limit} ${problem}. Give a count of batches.`);
  }

  #reportEmpty(split: Split): void {
    const problem = emptyLoader(this.#call, SPLITS[split].hook);
    if (split === 'val' && this.parts.state.fn === 'fit') warn(problem);
    else throw new MisconfigurationError(problem);
  }

  get #call(): string {
    return `Trainer.${this.parts.state.fn}`;
  }
}
