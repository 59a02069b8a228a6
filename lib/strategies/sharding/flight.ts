// Messages that are under way while the model goes on computing.
import type { Work } from '../../distributed';
import { Scope } from '../../tensor';

/** One message can be packed while another is under way. */
const PIPELINE_DEPTH = 1;

/** A message that has been sent, with the scope that owns its buffers. */
export interface Parcel {
  scope: Scope;
  work: Work;
  unpack: () => void;
}

/** A series of messages, which land in order. */
export class Flight {
  readonly #pending: Parcel[] = [];

  /** Each message is in `underWay` until it has landed. `depth` of them may be, when `add` returns. */
  constructor(
    private readonly underWay: Set<Parcel>,
    private readonly depth = PIPELINE_DEPTH,
  ) {}

  /** `start` packs and sends a message, and says how to unpack the answer. */
  add(start: () => [Work, unpack: () => void]): void {
    const scope = new Scope();
    try {
      const [work, unpack] = scope.run(start);
      const parcel = { scope, work, unpack };
      this.#pending.push(parcel);
      this.underWay.add(parcel);
    } catch (error) {
      scope.close();
      throw error;
    }
    this.#land(this.depth, true);
  }

  /** Waits for every message, and unpacks it. */
  finish(): void {
    this.#land(0, true);
  }

  /** Waits for every message, and throws it away. */
  discard(): void {
    this.#land(0, false);
  }

  #land(remaining: number, unpacks: boolean): void {
    while (this.#pending.length > remaining) {
      const parcel = this.#pending.shift()!;
      this.underWay.delete(parcel);
      try {
        parcel.work.wait();
        if (unpacks) parcel.scope.run(parcel.unpack);
      } finally {
        parcel.scope.close();
      }
    }
  }
}
