// Takes a `ResumePoint` of the running `fit`, and puts a new `fit` at one.
import { wait, type Task } from '../../common/task';
import type { Strategy } from '../../strategies';
import type { Logbook } from '../logging/logbook';
import type { Feeds } from '../loops/feeds';
import type { RunRandom } from '../run-random';
import type { FitHistory } from '../state/history';
import type { RankState, ResumePoint, SavedWindow } from '../state/resume-point';

interface RecorderParts {
  history: FitHistory;
  random: RunRandom;
  feeds: Feeds;
  logbook: Logbook;
  strategy: Strategy;
}

/** One run's place in its training. */
export class Recorder {
  /** What a checkpoint gets in place of the live state, while hooks run that a resumed run does not repeat. */
  #paused: Partial<RankState> = {};

  constructor(private readonly parts: RecorderParts) {}

  /** Puts the run at `point`. Its random state and data position wait, paused, until the loop starts an epoch. */
  *resume(point: ResumePoint): Task {
    const { history, feeds, logbook, strategy } = this.parts;
    const { progress, optimizers } = history;
    Object.assign(progress, point.progress);
    const { logbook: logged, windows = [], ...paused } = point.ranks.at(strategy.globalRank) ?? {};
    history.ranks = [];
    this.#paused = paused;
    if (logged) logbook.loadStateDict(logged, progress.next !== 'epochSchedulers');
    windows.forEach((saved, index) => {
      if (!saved || !optimizers) return;
      const { gradients, ...window } = saved;
      Object.assign(optimizers.windows[index], window);
      strategy.loadPendingGradients(optimizers.optimizers[index], gradients);
    });
    feeds.seed = this.#paused.data?.seed ?? feeds.seed;
    yield* feeds.load('train');
  }

  /** Keeps this rank's present state for all later checkpoints, unless it is paused already. */
  pause(): void {
    this.#paused = this.capture();
  }

  /** Goes on from the paused state, which it gives. */
  unpause(): Partial<RankState> {
    const paused = this.#paused;
    this.#paused = {};
    if (paused.random) this.parts.random.load(paused.random);
    return paused;
  }

  /** This rank's state, less its gradients. */
  capture(): RankState {
    const { history, random, feeds, logbook, strategy } = this.parts;
    const kept = history.ranks.at(strategy.globalRank) ?? this.#paused;
    return {
      random: kept.random ?? random.state(),
      data: kept.data ?? feeds.position(),
      logbook: kept.logbook ?? logbook.stateDict(),
    };
  }

  /** Where all ranks stand. For ranks that have gone it is what they left, or after a failure, this rank's state. */
  *gather(): Task<ResumePoint> {
    const { history, strategy } = this.parts;
    const own = this.capture();
    const progress = history.progress.stateDict();
    const ranks = yield* wait(strategy.allGatherObject({ ...own, windows: this.#openWindows() }));
    if (ranks.length === strategy.worldSize) return { progress, ranks };
    const left = (rank: number): RankState => history.ranks.at(rank) ?? own;
    return { progress, ranks: Array.from({ length: strategy.worldSize }, (_, rank) => left(rank)) };
  }

  #openWindows(): (SavedWindow | null)[] {
    const { history, strategy } = this.parts;
    const { optimizers = [], windows = [] } = history.optimizers ?? {};
    return optimizers.map((optimizer, index) => {
      if (windows[index].batches === 0) return null;
      const gradients = strategy.pendingGradients(optimizer).map((grad) => grad?.clone().keep() ?? null);
      return { ...windows[index], gradients };
    });
  }
}
