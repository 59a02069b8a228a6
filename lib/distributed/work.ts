// A collective that is under way.
import type { Opaque } from '../tensor/native';
import { native } from './native';
import { inBackground } from './waiting';

/** A collective that has been started. Leave its tensors alone until you have awaited it or called `wait`. */
export class Work implements PromiseLike<void> {
  readonly #operation: Opaque<'operation'>;
  #awaited: Promise<void> | undefined;

  /** @internal */
  constructor(operation: Opaque<'operation'>) {
    this.#operation = operation;
  }

  /** Blocks until the result is there. With NCCL it only makes the current CUDA stream wait, and then counts as ended. */
  wait(): void {
    native.wait(this.#operation);
  }

  /** Whether it has ended, well or badly. Poll it, or await the work itself. */
  isCompleted(): boolean {
    // Gloo moves some operations forward only while a thread waits for them.
    void this.#promise();
    return native.isFinished(this.#operation);
  }

  /** Waits for a receive from any rank, and gives the sender's rank in the group. */
  sourceRank(): number {
    return native.wait(this.#operation);
  }

  /** Waits without blocking the event loop. */
  then<A = void, B = never>(
    onDone?: ((value: void) => A | PromiseLike<A>) | null,
    onFailed?: ((reason: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    return this.#promise().then(onDone, onFailed);
  }

  #promise(): Promise<void> {
    if (this.#awaited) return this.#awaited;
    this.#awaited = inBackground<number>((done) => native.waitAsync(this.#operation, done)).then(
      () => undefined,
    );
    // A failure belongs to whoever waits.
    this.#awaited.catch(() => undefined);
    return this.#awaited;
  }
}
