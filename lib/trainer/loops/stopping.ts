// When `fit` ends: at its limits, on a hook's request, or on a signal.
import type { Strategy } from '../../strategies';
import { Stop } from '../../strategies/strategy';
import { limit, type Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import type { RunState } from '../state/run-state';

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

  /** Tells the other ranks of this one's requests. A signal waits for the accumulation window to close. */
  agree(): void {
    const { runState, progress, strategy } = this;
    // Ranks do not communicate inside a window, so there every request waits.
    if (progress.isAccumulating && strategy.worldSize > 1) return;
    const interrupted = this.isInterrupted || (!progress.isAccumulating && runState.isAborted);
    this.#agreed = strategy.agreeOnStop(
      (runState.shouldStop ? Stop.requested : Stop.none) | (interrupted ? Stop.interrupted : Stop.none),
    );
    if (this.#agreed & Stop.requested) runState.shouldStop = true;
  }

  /** Whether a signal ends training. */
  get isInterrupted(): boolean {
    return (this.#agreed & Stop.interrupted) !== 0;
  }

  /** Whether a hook's request ends training. It waits for `minEpochs` and `minSteps`. */
  get isEarly(): boolean {
    if ((this.#agreed & Stop.requested) === 0) return false;
    const { minEpochs = 0, minSteps = 0 } = this.settings;
    return this.progress.epoch >= minEpochs && this.progress.globalStep >= minSteps;
  }

  /** Whether no further batch is to be trained on. */
  get isDone(): boolean {
    const { progress, settings } = this;
    const isAtLimit =
      progress.globalStep >= limit(settings.maxSteps) || progress.epoch >= limit(settings.maxEpochs);
    return isAtLimit || this.isInterrupted || this.isEarly;
  }
}
