// Keeps a run and its saves apart. A checkpoint's tensors share memory with the model, so training waits while
// one is written, whether a hook, a timer or a request handler asked for it.
import type { Task } from '../../common/task';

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

  /** Waits until there is no job left. */
  *drain(): Task {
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
