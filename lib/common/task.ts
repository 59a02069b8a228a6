// Coroutines that suspend only where something really returned a promise. Synchronous work therefore allocates
// no promise, and thread-wide state (modes, generators) can be put away at every suspension.
import { setImmediate } from 'node:timers/promises';
import { isThenable } from './values';

/** A value, or a promise of it when something had to be waited for. */
export type Eventually<T> = T | Promise<T>;

/** Yielded to let the event loop turn. */
export const idle = Symbol('idle');

type Suspension = PromiseLike<unknown> | typeof idle;

/** A generator that stands for an async function: `yield* wait(x)` is its `await x`. */
export type Task<T = void> = Generator<Suspension, T, unknown>;

/** What `yield*` can be applied to, at once: a task, or a result that is already there. */
export type Step<T = void> = Iterable<Suspension, T, unknown>;

/** A finished step. It is its own iterator and result, which costs far less than a generator. */
class Ready<T> {
  readonly done = true;

  constructor(readonly value: T) {}

  [Symbol.iterator](): this {
    return this;
  }

  next(): this {
    return this;
  }
}

function* suspend<T>(promise: PromiseLike<T>): Task<T> {
  return (yield promise) as T;
}

/** Suspends a task until `value` has settled, if it is a promise. */
export function wait<T>(value: T | PromiseLike<T>): Step<T> {
  return isThenable(value) ? suspend(value) : new Ready(value);
}

type Pause<T> = IteratorResult<Suspension, T>;

/** Has `around` run each synchronous stretch of `task`, and see what the stretch ends in. */
export function* intercept<T>(around: (stretch: () => Pause<T>) => Pause<T>, task: Task<T>): Task<T> {
  let resume = (): Pause<T> => task.next();
  for (;;) {
    const result = around(resume);
    if (result.done) return result.value;
    try {
      const value = yield result.value;
      resume = () => task.next(value);
    } catch (error) {
      resume = () => task.throw(error);
    }
  }
}

/** Runs each synchronous stretch of `task` inside `enter`, such as `noGrad`. */
export function within<T>(enter: <R>(stretch: () => R) => R, task: Task<T>): Task<T> {
  return intercept((stretch) => {
    let result!: Pause<T>;
    enter(() => void (result = stretch()));
    return result;
  }, task);
}

/** Runs `task` to its end, synchronously unless it waits. */
export function run<T>(task: Task<T>): Eventually<T> {
  const first = task.next();
  return first.done ? first.value : finish(task, first);
}

async function finish<T>(task: Task<T>, result: Pause<T>): Promise<T> {
  while (!result.done) {
    let resume: () => Pause<T>;
    try {
      const value = await (result.value === idle ? setImmediate() : result.value);
      resume = () => task.next(value);
    } catch (error) {
      resume = () => task.throw(error);
    }
    result = resume();
  }
  return result.value;
}

/** {@link run}, for a caller that expects a promise however the task ends. */
export async function drive<T>(task: Task<T>): Promise<T> {
  return run(task);
}

/** Runs a task that must not wait. If it tries to, it fails with `refusal()`. */
export function runNow<T>(task: Task<T>, refusal: () => Error): T {
  let result = task.next();
  for (; !result.done; result = task.throw(refusal())) {
    // Nobody will await this promise, and an unhandled rejection would end the thread.
    if (result.value !== idle) result.value.then(undefined, () => {});
  }
  return result.value;
}

const MAX_BUSY_MILLISECONDS = 5;

/** Tells a loop when the event loop is due a turn. */
export class Pacer {
  #due = 0;

  /** True once in every few milliseconds; the caller then yields {@link idle}. */
  isDue(): boolean {
    const now = performance.now();
    if (now < this.#due) return false;
    this.#due = now + MAX_BUSY_MILLISECONDS;
    return true;
  }
}
