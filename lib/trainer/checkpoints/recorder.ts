// Takes a `ResumePoint` of the running `fit`, from any hook or wait, and puts a new `fit` at one.
import { wait, type Task } from '../../common/task';
import type { Checkpoint } from '../../core';
import { batchSizeOf } from '../../core/batch-size';
import { isPlainData } from '../../core/hyperparameters';
import { snapshot } from '../../serialization/snapshot';
import type { Strategy } from '../../strategies';
import { defines, type Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { DataPosition, Feeds } from '../loops/feeds';
import type { RandomState, RunRandom } from '../run-random';
import type { FitHistory } from '../state/history';
import type { RankState, ResumePoint, SavedRound, SavedWindow } from '../state/resume-point';
import type { HookCursor } from './hook-cursor';
import { Rewind } from './rewind';
import { restoreBatch, savableCopy } from './saved-batch';

interface RecorderParts {
  history: FitHistory;
  hooks: Hooks;
  cursor: HookCursor;
  random: RunRandom;
  feeds: Feeds;
  logbook: Logbook;
  strategy: Strategy;
}

/** One run's place in its training. */
export class Recorder {
  /** The results of the epoch's steps, if `trainingEpochEnd` wants them. */
  outputs: unknown[] = [];
  /** Where the data stood before the latest training batch. */
  batchSource: DataPosition | undefined;
  /** Whether the validation or epoch end that is running is one that only a stopped run has. */
  isWindingDown = false;
  /** The state from before work that a resumed run repeats, such as a validation. A checkpoint gets it in place of the live one. */
  #held: Partial<Pick<RankState, 'random' | 'data' | 'logbook'>> = {};
  #startUp: RankState['startUp'] = 'sanityCheck';
  /** The random state with which a run that resumes in `onTrainBatchStart` goes on, once it has its batch again. */
  #randomInBatch: RandomState | undefined;

  constructor(private readonly parts: RecorderParts) {}

  // Resuming.

  /** Puts the run at the history's point. The random state and the data's position are held until an epoch starts. */
  *resume(): Task {
    const { history, cursor, feeds, logbook, strategy } = this.parts;
    const { progress, optimizers, ranks } = history;
    const own: Partial<RankState> = ranks.at(strategy.globalRank) ?? {};
    history.ranks = [];
    // Inside a batch, the saved flag is of that batch, which is yet to be trained on.
    if (progress.next === 'batch') progress.isAccumulating = own.windows?.some(Boolean) ?? false;
    this.#held = { random: own.random, data: own.data };
    if (own.random && own.startUp !== 'sanityCheck') this.#startUp = own.startUp;
    this.outputs = own.outputs ? (strategy.batchToDevice(own.outputs) as unknown[]) : [];
    cursor.resumed = hasCallsLeft(ranks) ? own.round : undefined;
    this.#randomInBatch = cursor.resumed?.hook === 'onTrainBatchStart' ? own.random : undefined;
    if (own.logbook)
      logbook.loadStateDict(
        own.logbook,
        progress.next !== 'epochSchedulers' || !!cursor.resumed?.isUnsettled,
      );
    own.windows?.forEach((saved, index) => {
      if (!saved || !optimizers) return;
      const { gradients, ...window } = saved;
      Object.assign(optimizers.windows[index], window);
      strategy.loadPendingGradients(optimizers.optimizers[index], gradients);
    });
    if (own.data) feeds.adoptSeed(own.data);
    yield* feeds.load('train');
  }

  /** Whether the run resumes before the end of its sanity check. If so, it gets the random state that the check started from. */
  resumeSanityCheck(): boolean {
    const { history, cursor, random, feeds, strategy } = this.parts;
    const own = history.ranks.at(strategy.globalRank);
    if (own?.startUp !== 'sanityCheck') return false;
    cursor.resumed = own.round;
    random.load(own.random ?? []);
    if (own.data) feeds.adoptSeed(own.data);
    return true;
  }

  /**
   * Calls `onTrainStart`. An unbroken run calls it once, so a resumed run that is past it keeps its saved random state
   * held, and discards what the hook draws.
   */
  *startTraining(): Task {
    const { hooks, random } = this.parts;
    if (this.#startUp) random.load((this.#held.random ??= random.state()));
    yield* hooks.call('onTrainStart');
    if (this.#startUp) this.#held.random = undefined;
    this.#startUp = undefined;
  }

  /** The position from which a resumed run's data goes on. */
  get heldPosition(): DataPosition | undefined {
    return this.#held.data;
  }

  /** Goes on from the random state that is held, if one is. */
  restoreRandom(): void {
    if (this.#held.random) this.parts.random.load(this.#held.random);
    this.#held.random = undefined;
  }

  /** From now on, checkpoints get the live state. */
  release(): void {
    this.#held = {};
  }

  /** The batch to train on. A run that resumes in `onTrainBatchStart` gets the saved one, which earlier hooks may have changed. */
  takeUpBatch(batch: unknown): unknown {
    const { cursor, random, strategy } = this.parts;
    if (cursor.resumed?.hook !== 'onTrainBatchStart') return batch;
    if (this.#randomInBatch) random.load(this.#randomInBatch);
    const saved = cursor.resumed.batch;
    if (saved === undefined) return batch;
    const restored = restoreBatch(saved, batch, strategy.rootDevice);
    return batchSizeOf(restored) === batchSizeOf(batch) ? restored : batch;
  }

  // Work that a resumed run repeats or leaves out.

  /**
   * A validation starts. A run that resumes inside it does it again from here, because hooks may collect what no
   * checkpoint holds. When it is back where it was saved, the callbacks get their saved state once more.
   */
  *beginValidation(): Task {
    const { history, hooks, cursor, random, logbook } = this.parts;
    this.#held = { ...this.#held, random: random.state(), logbook: logbook.stateDict() };
    cursor.count = 0;
    if (cursor.resumed?.count === undefined) return;
    const rewind = (history.rewind = yield* Rewind.take(hooks, history.progress, history.optimizers));
    cursor.onCaughtUp = (function* () {
      yield* rewind.restoreCallbacks(hooks);
      history.rewind = undefined;
    })();
  }

  /** The validation's metrics are final, so a resumed run will not repeat it. */
  endValidation(): void {
    const { history, cursor } = this.parts;
    cursor.count = cursor.resumed = cursor.onCaughtUp = history.rewind = undefined;
    this.#startUp &&= 'onTrainStart';
    this.release();
  }

  /** Training ends here. Later checkpoints, and a second `fit`, go on from this point. */
  stop(): void {
    const { history, strategy } = this.parts;
    this.isWindingDown = false;
    if (history.ranks.length > 0) return;
    const own = snapshot(this.capture()).copy;
    history.ranks = Array.from({ length: strategy.worldSize }, (_, i) =>
      i === strategy.globalRank ? own : null,
    );
  }

  /** {@link stop}, before a validation or an epoch's end that an unbroken run does not have here. */
  *windDown(): Task {
    const { history, hooks } = this.parts;
    this.stop();
    history.rewind ??= yield* Rewind.take(hooks, history.progress, history.optimizers);
    this.isWindingDown = true;
  }

  /** A hook has taken back the request to stop, so training goes on from the live state. */
  cancelWindDown(): void {
    Object.assign(this.parts.history, { ranks: [], rewind: undefined });
    this.isWindingDown = false;
  }

  /** The run has ended, perhaps by failing. What is left of it is a copy on the CPU, and nothing on its device. */
  close(): void {
    this.stop();
    this.release();
    this.outputs = [];
  }

  // Saving.

  /** Keeps a step's output, if `trainingEpochEnd` wants it. */
  collect(output: object): void {
    if (defines(this.parts.hooks.module, 'trainingEpochEnd') && Object.keys(output).length > 0)
      this.outputs.push(output);
  }

  /** This rank's state, less its gradients. */
  capture(): RankState {
    const { history, random, feeds, logbook, strategy } = this.parts;
    const stopped = history.ranks.at(strategy.globalRank);
    const held = stopped ?? this.#held;
    return {
      random: held.random ?? random.state(),
      // A batch that has been read and not yet trained on does not count.
      data: held.data ?? (history.progress.isInBatch ? this.batchSource! : feeds.position()),
      logbook: held.logbook ?? logbook.stateDict(),
      startUp: stopped ? stopped.startUp : this.#startUp,
      round: stopped ? stopped.round : this.#round(),
      outputs: stopped
        ? stopped.outputs
        : isPlainData(this.outputs)
          ? snapshot(this.outputs).copy
          : undefined,
    };
  }

  /**
   * Where all ranks stand. Once the other ranks have ended, it uses the states that they left in the history, and this
   * rank's own for any that a failure has lost.
   */
  *gather(): Task<ResumePoint> {
    const { history, strategy } = this.parts;
    const own = this.capture();
    const progress = history.progress.stateDict();
    const ranks = yield* wait(strategy.allGatherObject({ ...own, windows: this.#openWindows() }));
    if (ranks.length === strategy.worldSize) return { progress, ranks };
    const left = (rank: number): RankState => history.ranks.at(rank) ?? own;
    return { progress, ranks: Array.from({ length: strategy.worldSize }, (_, rank) => left(rank)) };
  }

  /** If hooks have run that an unbroken run would not have, adds the state from before them to a whole `checkpoint`. */
  addRewind(checkpoint: Checkpoint): void {
    const { history, logbook, strategy } = this.parts;
    if (!history.rewind) return;
    const before = history.ranks.at(strategy.globalRank)?.logbook.published.callback ?? {};
    const hasNewMetrics = Object.entries(logbook.published.callback).some(
      ([name, value]) => before[name] !== value,
    );
    history.rewind.recordIn(checkpoint, history.optimizers, hasNewMetrics);
  }

  #round(): SavedRound | undefined {
    const { cursor } = this.parts;
    const saved = cursor.stateDict();
    if (!saved || cursor.resumed) return saved;
    const [first] = cursor.round?.args ?? [];
    if (saved.hook === 'onTrainBatchStart') return { ...saved, batch: savableCopy(first) };
    if (saved.hook !== 'onTrainBatchEnd') return saved;
    const output = saved.waiting.length > 0 ? savableCopy(first) : null;
    return { ...saved, output, source: this.batchSource };
  }

  #openWindows(): (SavedWindow | null)[] {
    const { history, strategy } = this.parts;
    const { optimizers = [], windows = [] } = history.optimizers ?? {};
    return optimizers.map((optimizer, index) => {
      if (windows[index].batches === 0) return null;
      const gradients = strategy.pendingGradients(optimizer).map((grad) => grad?.clone() ?? null);
      return { ...windows[index], gradients };
    });
  }
}

/** Whether the saved round matters on resuming. Hooks may communicate, so all ranks take it up or none does. */
function hasCallsLeft(ranks: ResumePoint['ranks']): boolean {
  const { round, startUp } = ranks.at(0) ?? {};
  if (!round || startUp || ranks.includes(null)) return false;
  const isAfterItsWork = round.count === undefined && round.hook?.endsWith('End');
  return !isAfterItsWork || ranks.some((rank) => rank?.round?.waiting.length);
}
