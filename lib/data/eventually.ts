// One code path for synchronous and asynchronous datasets: a promise appears only once the dataset returns one.
import { isThenable } from '../common/values';

/** A value, or a promise of it when something had to be waited for. */
export type Eventually<T> = T | Promise<T>;

/** A generator that stands for an async function: `yield* wait(x)` is its `await x`. */
export type Task<T> = Generator<unknown, T, unknown>;

/** Suspends a task until `value` has settled, if it is a promise. */
export function* wait<T>(value: T | PromiseLike<T>): Task<T> {
  return (isThenable(value) ? yield value : value) as T;
}

/** Runs `task` to its end, synchronously unless it waits. */
export function run<T>(task: Task<T>): Eventually<T> {
  const step = task.next();
  return step.done ? step.value : finish(task, step);
}

async function finish<T>(task: Task<T>, first: IteratorResult<unknown, T>): Promise<T> {
  let step = first;
  while (!step.done) {
    step = await Promise.resolve(step.value).then(
      (value) => task.next(value),
      (error) => task.throw(error),
    );
  }
  return step.value;
}

/** Marks a promise whose rejection is reported later, when its turn comes, or never if nobody needs it. */
export function patient<T>(value: Eventually<T>): Eventually<T> {
  if (isThenable(value)) value.then(undefined, () => {});
  return value;
}

/** Waits for `work`, but for no longer than `milliseconds`: after that it carries on unobserved. */
export async function atMost(milliseconds: number, work: Eventually<unknown>): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  try {
    await Promise.race([work, new Promise((resolve) => (timer = setTimeout(resolve, milliseconds)))]);
  } finally {
    clearTimeout(timer);
  }
}
