// Keeps a run and its saves apart. A checkpoint's tensors share memory with the model, so training waits while
// one is written, whether a hook, a timer or a request handler asked for it.
import type { Task } from '../../common/task';

/** How long a save waits for an asynchronous hook to end. That hook may in turn be waiting for the save. */
const HOOK_WAIT_MILLISECONDS = 1000;

/** A save that waits for all ranks to hear of it. */
export interface SaveRequest {
  path: string;
  weightsOnly: boolean;
  settle: (saved: Promise<void>) => void;
}

/** The saves of one run, one at a time. */
export class SaveQueue {
  /** What code beside the run has asked for on this rank alone. */
  readonly requests: SaveRequest[] = [];
  #tail: Promise<unknown> | undefined;
  readonly #afterHook = new Set<() => void>();

  /** Whether a job is running or waiting. */
  get isBusy(): boolean {
    return this.#tail !== undefined;
  }

  /** Runs `job` after the earlier ones. It never starts inside the caller's stack, whose modes it must not have. */
  add(job: () => Promise<void>): Promise<void> {
    const done = (this.#tail ?? Promise.resolve()).then(job);
    const release = (): void => void (this.#tail === tail && (this.#tail = undefined));
    const tail: Promise<void> = (this.#tail = done.then(release, release));
    return done;
  }

  /** Adds `job` once the hook that the run is waiting for has ended, so that its state is not saved half changed. */
  addAfterHook(job: () => Promise<void>): Promise<void> {
    return new Promise((settle) => {
      const start = (): void => {
        clearTimeout(timer);
        this.#afterHook.delete(start);
        settle(this.add(job));
      };
      const timer = setTimeout(start, HOOK_WAIT_MILLISECONDS);
      this.#afterHook.add(start);
    });
  }

  /** Waits until there is no job left. */
  *drain(): Task {
    for (const start of this.#afterHook) start();
    while (this.#tail) yield this.#tail;
  }

  /** `task`, which after each of its waits also waits for the jobs that have started meanwhile. */
  *guard<T>(task: Task<T>): Task<T> {
    let result = task.next();
    while (!result.done) {
      let resume: () => typeof result;
      try {
        const value = yield result.value;
        resume = () => task.next(value);
      } catch (error) {
        resume = () => task.throw(error);
      }
      yield* this.drain();
      result = resume();
    }
    return result.value;
  }
}
