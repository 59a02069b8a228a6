// When `fit` ends: at its limits, on a hook's request, or on a signal.
import type { Strategy } from '../../strategies';
import { Stop } from '../../strategies/strategy';
import { limit, type Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import type { RunState } from '../state/run-state';

/** The bit with which a request to save travels beside those of {@link Stop}. */
const SAVE = 4;

/** Gives the same answers on every rank. */
export class Stopping {
  /** Why training is ending, as all ranks have agreed. */
  #agreed: number = Stop.none;

  constructor(
    private readonly runState: RunState,
    private readonly progress: Readonly<Progress>,
    private readonly settings: Readonly<Settings>,
    private readonly strategy: Strategy,
  ) {}

  /**
   * Tells the other ranks of this one's requests. Inside an accumulation window they all wait, so that no batch's
   * work is lost. Gives whether any rank `wantsSave`.
   */
  agree(wantsSave = false): boolean {
    const { runState, progress, strategy } = this;
    if (progress.isAccumulating) return false;
    this.#agreed = strategy.agreeOnStop(
      (runState.shouldStop ? Stop.requested : Stop.none) |
        (this.isInterrupted || runState.isAborted ? Stop.interrupted : Stop.none) |
        (wantsSave ? SAVE : Stop.none),
    );
    if (this.#agreed & Stop.requested) runState.shouldStop = true;
    return (this.#agreed & SAVE) !== 0;
  }

  /** Whether a signal ends training. */
  get isInterrupted(): boolean {
    return (this.#agreed & Stop.interrupted) !== 0 || this.runState.wasInterrupted;
  }

  /** Whether a hook's request ends training. It waits for `minEpochs` and `minSteps`. */
  get isEarly(): boolean {
    if ((this.#agreed & Stop.requested) === 0 || this.progress.isAccumulating) return false;
    const { minEpochs = 0, minSteps = 0 } = this.settings;
    return this.progress.epoch >= minEpochs && this.progress.globalStep >= minSteps;
  }

  /** Whether no further batch is to be trained on. */
  get isDone(): boolean {
    return this.progress.globalStep >= limit(this.settings.maxSteps) || this.isInterrupted || this.isEarly;
  }

  /** Whether `maxEpochs` allows the present epoch. */
  get hasEpochsLeft(): boolean {
    return this.progress.epoch < limit(this.settings.maxEpochs);
  }
}
