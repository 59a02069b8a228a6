// The loops are generators that yield only where a hook or a loader really returned a promise. So a step with
// nothing to wait for costs no promise, and scopes, modes and the random stream can be put away at every
// suspension: nothing of a run is in force while other code has the thread.
import { setImmediate } from 'node:timers/promises';
import { isThenable } from '../common/values';
import type { Awaitable } from '../core';
import type { RandomStream } from './random-stream';

/** Yielded to let the event loop turn. */
export const idle = Symbol('idle');

type Suspension = PromiseLike<unknown> | typeof idle;

/** A piece of a run, written as a generator. */
export type Task<T = void> = Generator<Suspension, T, unknown>;

/** What `yield*` can be applied to, at once: a task, or a result that is already there. */
export type Step<T = void> = Iterable<Suspension, T, unknown>;

const finished = {
  value: undefined as unknown,
  [Symbol.iterator]: () => finished,
  next(): IteratorReturnResult<unknown> {
    const { value } = finished;
    finished.value = undefined;
    return { done: true, value };
  },
};

function* suspend<T>(promise: PromiseLike<T>): Task<T> {
  return (yield promise) as T;
}

/** `yield* wait(x)` is a task's `await x`. It neither suspends nor allocates unless `x` is a promise. */
export function wait<T>(value: Awaitable<T>): Step<T> {
  if (isThenable(value)) return suspend(value);
  finished.value = value;
  return finished as Step<T>;
}

/** Runs each synchronous stretch of `task` inside `enter`, such as a scope or `noGrad`. */
export function* within<T>(enter: <R>(stretch: () => R) => R, task: Task<T>): Task<T> {
  let resume = (): IteratorResult<Suspension, T> => task.next();
  for (;;) {
    let result!: IteratorResult<Suspension, T>;
    enter(() => void (result = resume()));
    if (result.done) return result.value;
    try {
      const value = yield result.value;
      resume = () => task.next(value);
    } catch (error) {
      resume = () => task.throw(error);
    }
  }
}

/** Runs `task` to its end. With a `stream`, the task draws its random numbers from that. */
export async function drive<T>(task: Task<T>, stream?: RandomStream): Promise<T> {
  stream?.begin();
  let result = task.next();
  while (!result.done) {
    const suspension = result.value;
    let resume: () => IteratorResult<Suspension, T>;
    stream?.suspend();
    try {
      const value = await (suspension === idle ? setImmediate() : suspension);
      resume = () => task.next(value);
    } catch (error) {
      resume = () => task.throw(error);
    }
    stream?.resume(suspension !== idle);
    result = resume();
  }
  return result.value;
}

/** Runs a task that must not wait. If it tries to, it fails with `refusal()`. */
export function runNow<T>(task: Task<T>, refusal: () => Error): T {
  let result = task.next();
  while (!result.done) result = task.throw(refusal());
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
