// Messages that are in flight while the model goes on computing.
import type { Work } from '../../distributed';
import { Scope } from '../../tensor';

/** One message can be packed while another is in flight. */
const PIPELINE_DEPTH = 1;

/** A message that has been sent, with the scope that owns its buffers. */
export interface PendingMessage {
  scope: Scope;
  work: Work;
  unpack: () => void;
}

/** A series of messages, which are unpacked in order. */
export class Pipeline {
  readonly #pending: PendingMessage[] = [];

  /** Each message is in `inFlight` until it has arrived. `add` returns once at most `depth` are left. */
  constructor(
    private readonly inFlight: Set<PendingMessage>,
    private readonly depth = PIPELINE_DEPTH,
  ) {}

  /** `start` packs and sends a message, and says how to unpack the answer. */
  add(start: () => [Work, unpack: () => void]): void {
    const scope = new Scope();
    try {
      const [work, unpack] = scope.run(start);
      const message = { scope, work, unpack };
      this.#pending.push(message);
      this.inFlight.add(message);
    } catch (error) {
      scope.close();
      throw error;
    }
    this.#complete(this.depth, true);
  }

  /** Waits for every message, and unpacks it. */
  finish(): void {
    this.#complete(0, true);
  }

  /** Waits for every message, and throws it away. */
  discard(): void {
    this.#complete(0, false);
  }

  #complete(remaining: number, unpacks: boolean): void {
    while (this.#pending.length > remaining) {
      const message = this.#pending.shift()!;
      this.inFlight.delete(message);
      try {
        message.work.wait();
        if (unpacks) message.scope.run(message.unpack);
      } finally {
        message.scope.close();
      }
    }
  }
}
