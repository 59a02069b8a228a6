// Waits for data that end when the run is asked to stop, whichever rank is asked and whichever is waiting.
import { atMost, markHandled } from '../../common/promises';
import { intercept, wait, type Step, type Task } from '../../common/task';
import { isThenable } from '../../common/values';
import type { Awaitable, TrainerState } from '../../core';
import type { Strategy } from '../../strategies';
import type { RunState } from '../state/run-state';

/** How often a wait looks for a request to stop, in milliseconds. */
const POLL_INTERVAL = 50;
/** How long a stopping run still waits for one thing, in milliseconds. Data that is on its way finishes the step. */
const PATIENCE = 1000;

/** `fit` has given up a wait for data, because it was asked to stop. */
export class Interruption extends Error {
  override name = 'Interruption';

  constructor() {
    super('Trainer.fit: the run was stopped while it waited for data.');
  }
}

/** Runs `step`, and gives `undefined` if an {@link Interruption} ends it. */
export function* unlessInterrupted<T>(step: Step<T>): Task<T | undefined> {
  try {
    return yield* step;
  } catch (error) {
    if (error instanceof Interruption) return undefined;
    throw error;
  }
}

/** One run's waits. In `fit` they end in an {@link Interruption}, and otherwise in the `AbortSignal`'s reason. */
export class DataWaits {
  constructor(
    private readonly runState: RunState,
    private readonly state: Readonly<TrainerState>,
    private readonly strategy: Strategy,
  ) {}

  /** Waits for this rank's data. Where there are other ranks, they must then be told through {@link agree}. */
  forData<T>(value: Awaitable<T>): Step<T> {
    return wait(isThenable(value) ? this.#watch(value, PATIENCE) : value);
  }

  /** Waits for a loader to close. A stopping run leaves one that is slow to finish by itself. */
  *forClosing(closed: Awaitable<void>): Task {
    if (isThenable(closed)) yield* unlessInterrupted(wait(this.#watch(closed, PATIENCE, true)));
  }

  /** Calls hooks that may wait for data, such as `setup`, so that a request to stop ends the wait on all ranks. */
  forHooks<T>(hooks: () => Step<T>, rejoin?: () => Awaitable<void>): Task<T> {
    function* call(): Task<T> {
      return yield* hooks();
    }
    const watched = intercept((stretch) => {
      const pause = stretch();
      if (pause.done || !isThenable(pause.value)) return pause;
      return { value: this.#watch(pause.value, PATIENCE) };
    }, call());
    return this.together(watched, rejoin);
  }

  /** Runs `task`, and then `rejoin`, which waits for the other ranks. If `task` was interrupted on one, all are. */
  *together<T>(task: Task<T>, rejoin?: () => Awaitable<void>): Task<T> {
    const done = yield* unlessInterrupted(boxed(task));
    yield* this.#forRanks(rejoin?.());
    if (this.state.fn === 'fit') yield* this.agree(!done);
    return done!.value;
  }

  /** Meets the other ranks, and gives the bitwise or of their `flags`. If one `wasInterrupted`, it throws on all. */
  *agree(wasInterrupted: boolean, flags = 0): Task<number> {
    const own = (flags << 1) | Number(wasInterrupted);
    const all = yield* this.#forRanks(this.strategy.agreeAsync('the wait for data', own));
    if ((all & 1) === 0) return all >> 1;
    this.runState.wasInterrupted = true;
    throw new Interruption();
  }

  /** Waits for the other ranks. `fit` never gives this wait up: it announces a stop, which frees the rank that waits for data. */
  #forRanks<T>(value: Awaitable<T>): Step<T> {
    return wait(isThenable(value) ? this.#watch(value, Infinity) : value);
  }

  /**
   * Waits for `promise`, and looks for a request to stop meanwhile. If the wait `interrupts`, a request ends it in an
   * `Interruption` once it has lasted `patience` milliseconds. Otherwise the signal's reason ends it at once.
   */
  async #watch<T>(
    promise: PromiseLike<T>,
    patience: number,
    interrupts = this.state.fn === 'fit',
  ): Promise<T> {
    const { runState, strategy } = this;
    let isSettled = false;
    let wake: () => void;
    const result = Promise.resolve(promise).finally(() => {
      isSettled = true;
      wake();
    });
    void markHandled(result);
    for (let waited = POLL_INTERVAL; ; waited += POLL_INTERVAL) {
      await atMost(POLL_INTERVAL, new Promise<void>((resolve) => (wake = resolve)));
      if (isSettled) return result;
      if (!interrupts) runState.signal?.throwIfAborted();
      else if (runState.isAborted) strategy.announceStop();
      if (interrupts && waited >= patience && (runState.isAborted || strategy.isStopAnnounced()))
        throw new Interruption();
    }
  }
}

function* boxed<T>(task: Task<T>): Task<{ value: T }> {
  return { value: yield* task };
}
