// A variable that is set for one call, and for the code that goes on after that call's awaits.
import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';

/** One call. Its value ends with it, so that a timer or a server that the call started does not keep the value. */
export interface Frame<T> {
  value: T | undefined;
}

/** Like `AsyncLocalStorage`, but a value lasts only until its call has returned, or the call's promise has settled. */
export class AsyncVariable<T extends object> {
  readonly #frames = new AsyncLocalStorage<Frame<T>>();
  /** The value of the innermost call on the stack. */
  #running: T | undefined;
  #trackers = 0;

  constructor(private readonly fallback: T) {}

  /** The value of the call that the running code belongs to, or the fallback. */
  get value(): T {
    return this.#running ?? this.#frames.getStore()?.value ?? this.fallback;
  }

  /** Calls `body` with the variable set. It stays set after an `await` in `body` only while {@link track} is on. */
  run<R>(value: T, body: () => R): R {
    const frame: Frame<T> = { value };
    let result: R | undefined;
    try {
      return (result = this.runIn(frame, body));
    } finally {
      const end = (): void => (frame.value = undefined);
      // A thenable such as a query builder does its work at each `then`, so only a real promise is watched.
      if (typeof result === 'object' && types.isPromise(result)) result.then(end, end);
      else end();
    }
  }

  /** {@link run}, where all the work that `body` starts keeps the value until the caller clears it in `frame`. */
  runIn<R>(frame: Frame<T>, body: () => R): R {
    const outer = this.#running;
    this.#running = frame.value;
    try {
      return this.#trackers > 0 ? this.#frames.run(frame, body) : body();
    } finally {
      this.#running = outer;
    }
  }

  /** Follows awaits until the returned function is called. That slows every promise of the thread a little. */
  track(): () => void {
    this.#trackers++;
    return () => {
      if (--this.#trackers === 0) this.#frames.disable();
    };
  }
}
