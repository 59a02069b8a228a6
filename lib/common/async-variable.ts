// A variable that is set for one call, and for the code that goes on after that call's awaits.
import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';

/** One call. Its value ends with it, so that a timer or a server that the call started does not keep the value. */
export interface Frame<T> {
  value: T | undefined;
}

/**
 * Like `AsyncLocalStorage`, but a value lasts only until its call has returned, or the call's promise has settled.
 * Following awaits slows every promise of the thread before Node 24, so it is switched off while no call is open.
 */
export class AsyncVariable<T extends object> {
  readonly #frames = new AsyncLocalStorage<Frame<T>>();
  /** The value of the innermost call on the stack. */
  #running: T | undefined;
  #trackers = 0;
  #openFrames = 0;
  #isAboutToRest = false;

  constructor(private readonly fallback: T) {}

  /** The value of the call that the running code belongs to, or the fallback. */
  get value(): T {
    return this.#running ?? this.#frames.getStore()?.value ?? this.fallback;
  }

  /** Calls `body` with the variable set. It stays set after an `await` in `body` only while {@link track} is on. */
  run<R>(value: T, body: () => R): R {
    if (this.#trackers === 0) return this.runSync(value, body);
    const frame = this.open(value);
    let result: R | undefined;
    try {
      return (result = this.runIn(frame, body));
    } finally {
      // A thenable such as a query builder does its work at each `then`, so only a real promise is watched.
      if (typeof result === 'object' && types.isPromise(result)) this.#closeAfter(result, frame);
      else this.close(frame);
    }
  }

  /** {@link run} for a `body` that starts no asynchronous work, which is cheaper. */
  runSync<R>(value: T | undefined, body: () => R): R {
    const outer = this.#running;
    this.#running = value;
    try {
      return body();
    } finally {
      this.#running = outer;
    }
  }

  /** A frame for {@link runIn}, which the caller must close. */
  open(value: T): Frame<T> {
    this.#openFrames++;
    return { value };
  }

  /** {@link run}, where all the work that `body` starts keeps the value until `frame` is closed. */
  runIn<R>(frame: Frame<T>, body: () => R): R {
    const follows = this.#trackers > 0 && frame.value !== undefined;
    return this.runSync(frame.value, follows ? () => this.#frames.run(frame, body) : body);
  }

  /** Ends the value of a frame that is open. */
  close(frame: Frame<T>): void {
    frame.value = undefined;
    if (--this.#openFrames > 0 || this.#isAboutToRest) return;
    // Switching takes microseconds, so a synchronous loop of calls does it once.
    this.#isAboutToRest = true;
    void Promise.resolve().then(() => {
      this.#isAboutToRest = false;
      if (this.#openFrames === 0) this.#frames.disable();
    });
  }

  /** Lets calls follow their awaits until the returned function is called. That also ends the cost of a stuck call. */
  track(): () => void {
    this.#trackers++;
    return () => {
      if (--this.#trackers === 0) this.#frames.disable();
    };
  }

  #closeAfter(result: Promise<unknown>, frame: Frame<T>): void {
    const close = (): void => this.close(frame);
    result.then(close, close);
  }
}
