// Finds each loop's loaders, in the call's arguments, the data module or the module, and applies the limits.
import { MisconfigurationError } from '../../common/errors';
import { wait, type Task } from '../../common/task';
import { warn } from '../../common/warn';
import type { Profiler, RunningStage, TrainerFn, TrainerState, TrainingData } from '../../core';
import type { DataFeed, FeedState } from '../../data';
import { shortSeed } from '../../data/randomness';
import type { Strategy } from '../../strategies';
import { initialSeed } from '../../tensor';
import { defines, type Hooks } from '../hooks';
import type { Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import type { RunState } from '../state/run-state';
import { only, readLoaders } from './loaders';
import { emptyLoader, Pass, type Plan } from './pass';

/** The four kinds of data. */
export type Split = 'train' | 'val' | 'test' | 'predict';

const SPLITS = {
  train: { hook: 'trainDataloader', limit: 'limitTrainBatches' },
  val: { hook: 'valDataloader', limit: 'limitValBatches' },
  test: { hook: 'testDataloader', limit: 'limitTestBatches' },
  predict: { hook: 'predictDataloader', limit: 'limitPredictBatches' },
} as const;

const NEEDS: Record<TrainerFn, Split> = { fit: 'train', validate: 'val', test: 'test', predict: 'predict' };

/** One split's loaders, as this rank reads them. */
interface SplitData extends Pick<Plan, 'feeds' | 'combine'> {
  /** What the call or the hook gave. */
  source: TrainingData;
  /** Each loader's batches in an epoch, after limits. */
  lengths: number[];
  /** Whether any rank has a batch. */
  hasBatches: boolean;
  /** Which run of `reloadDataloadersEveryNEpochs` epochs it was loaded for. */
  period: number;
}

/** What the data needs to go on from the batch after the last one trained on. */
export interface DataPosition {
  seed: number | null;
  feeds: FeedState[];
  lapped: number[];
}

interface FeedsParts {
  hooks: Hooks;
  settings: Readonly<Settings>;
  state: Readonly<TrainerState>;
  runState: Readonly<RunState>;
  progress: Progress;
  strategy: Strategy;
  profiler: Profiler | undefined;
}

/** One run's data. */
export class Feeds {
  #given: Partial<Record<Split, unknown>> = {};
  #feeds: Partial<Record<Split, SplitData>> = {};
  #seen = new Map<string, number>();
  #lapped = new Set<number>();
  /** The position before the batch that is being trained on. */
  #marked: DataPosition | undefined;
  /** Where the loaders of the last `fit` stood, for one that goes on with its epoch. */
  #earlier: FeedState[] = [];
  /** The seed of the loaders that have none of their own, the same on every rank. */
  seed: number | null = null;

  constructor(private readonly parts: FeedsParts) {}

  /** Takes the loaders that a call was given. An evaluation leaves the other splits of the `previous` run in place. */
  begin(fn: TrainerFn, given: Partial<Record<Split, unknown>>, previous: Feeds): void {
    this.#given = given;
    if (fn === 'fit') this.#earlier = previous.#feeds.train?.feeds.map((feed) => feed.stateDict()) ?? [];
    else this.#feeds = { ...previous.#feeds, [NEEDS[fn]]: undefined };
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

  /** The batches in a training epoch: those of the longest loader. */
  get numTrainingBatches(): number {
    return Math.max(0, ...this.lengths('train'));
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
    const { settings, progress, hooks, strategy } = this.parts;
    const { hook, limit } = SPLITS[split];
    const period = Math.floor(progress.epoch / (settings.reloadDataloadersEveryNEpochs || Infinity));
    if (this.#feeds[split]?.period === period) return;
    if (settings[limit] === 0 || (split === 'val' && !this.validates)) return;

    const data = this.#given[split] ?? (yield* hooks.callOn([hooks.dataOwner(hook)], hook));
    const { loaders, combine } = readLoaders(this.#call, hook, data);
    this.seed ??= yield* wait(strategy.broadcast(shortSeed(initialSeed())));
    const { globalRank: rank, worldSize } = strategy;
    const share = { rank, worldSize, training: split === 'train', shard: settings.useDistributedSampler };
    const feeds: DataFeed[] = loaders.map((loader) =>
      loader.feed({ ...share, seed: loader.ownSeed ?? this.seed ?? 0 }),
    );

    const own = feeds.map(({ length }) => length ?? Infinity);
    const ranks = yield* wait(strategy.allGatherObject(own));
    const lengths = own.map((length, index) => {
      const shares = ranks.map((lengths) => lengths[index]);
      // Ranks train in step, so all stop with the shortest. They evaluate on their own.
      const usable = split === 'train' ? Math.min(...shares) : Math.max(...shares);
      if (usable === 0) this.#reportEmpty(split);
      return Math.min(length, this.#limited(split, usable));
    });
    yield* this.close(split);
    this.#feeds[split] = {
      source: data as TrainingData,
      feeds,
      lengths,
      hasBatches: ranks.flat().some(Boolean),
      combine,
      period,
    };
  }

  /** Starts a pass over the training data, or takes one up after the batches that are done. */
  openTraining(position: DataPosition | undefined): Pass {
    const { feeds, combine } = this.#feeds.train as SplitData;
    const { progress } = this.parts;
    const done = progress.batches;
    const epoch = this.#epoch;
    feeds.forEach((feed, index) => {
      const saved = position?.feeds.at(index);
      if (saved && (done > 0 || saved.epoch !== epoch)) feed.loadStateDict(saved);
      else if (saved) feed.loadStateDict({ ...saved, batches: 0, stream: null });
      else if (done > 0)
        feed.loadStateDict({ ...feed.stateDict(), epoch, batches: done % (feed.length ?? Infinity) });
    });
    this.#lapped = new Set(done > 0 ? position?.lapped : []);
    if (!progress.isLastBatch) this.#recount(feeds, position);

    const training = { done: progress.batches, lapped: this.#lapped };
    return new Pass(this.parts, { feeds, combine, epoch, length: this.numTrainingBatches, training });
  }

  /** Counts what is done of the epoch in the batches that the loaders give now, or warns that it cannot. */
  #recount(feeds: readonly DataFeed[], position: DataPosition | undefined): void {
    const { progress, runState } = this.parts;
    const saved = position?.feeds ?? (runState.ckptPath === undefined ? this.#earlier : []);
    const longest = Math.max(...feeds.map(({ length }) => length ?? Infinity));
    const done = progress.batches;
    feeds.forEach((feed, index) => {
      const before = saved.at(index);
      if (before?.epoch !== this.#epoch || (done === 0 && !before.partial)) return;
      const { batchSize, length, worldSize } = feed.stateDict();
      const isResized = before.batchSize !== batchSize;
      if (position && before.batchSize && batchSize && (isResized || before.partial)) {
        if (length === longest) progress.batches = feed.batches;
      } else if (before.worldSize === worldSize && (before.length ?? length) !== length) {
        warn(
          `${this.#call}: a training loader had ${before.length} batches, and now has ${length ?? 'no length'}. ` +
            `Epoch ${progress.epoch} goes on after batch ${done}, so some of its samples may be missed or repeated.`,
        );
      }
    });
  }

  /** Starts a pass over one loader of another split. */
  open(split: Split, loader: number): Pass {
    const { feeds } = this.#feeds[split] as SplitData;
    const length = this.lengths(split, this.parts.state.stage)[loader];
    return new Pass(this.parts, { feeds: [feeds[loader]], combine: only, epoch: this.#epoch, length });
  }

  /** Where the training data stands. */
  position(): DataPosition {
    if (this.parts.progress.isInBatch && this.#marked) return this.#marked;
    const feeds = this.#feeds.train?.feeds ?? [];
    return { seed: this.seed, feeds: feeds.map((feed) => feed.stateDict()), lapped: [...this.#lapped] };
  }

  /** A batch is about to be read. Until it is trained on, a checkpoint must not count it. */
  markPosition(): void {
    this.#marked = this.position();
  }

  /** Ends the workers of one split's loaders, or of all. */
  *close(split?: Split): Task {
    for (const data of split ? [this.#feeds[split]] : Object.values(this.#feeds)) {
      for (const feed of data?.feeds ?? []) yield* wait(feed.close());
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

  /** An evaluation loader gave no batch. One with a length was reported as it was loaded, and a rank may have no share. */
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
