// A job's recent events. Each reader has only a position in them, so one that is slow or has gone costs nothing.
import type { JobEvent } from './types';

const MAX_EVENTS = 10_000;

/** The last `MAX_EVENTS` events. Of progress events in a row, only the last is kept. */
export class History {
  readonly #entries: { number: number; event: JobEvent }[] = [];
  #count = 0;
  #isClosed = false;
  #change: Promise<void> | undefined;
  #announce: (() => void) | undefined;

  /** Records an event. */
  add(event: JobEvent): void {
    if (event.type === 'progress' && this.#entries.at(-1)?.event.type === 'progress') this.#entries.pop();
    if (this.#entries.push({ number: ++this.#count, event }) > MAX_EVENTS) this.#entries.shift();
    this.#wake();
  }

  /** There will be no more. */
  close(): void {
    this.#isClosed = true;
    this.#wake();
  }

  /** The events that are kept, and then each new one. */
  async *read(): AsyncGenerator<JobEvent, void> {
    for (let seen = 0; seen < this.#count || !this.#isClosed;) {
      if (seen === this.#count) await (this.#change ??= new Promise((resolve) => (this.#announce = resolve)));
      const unseen = this.#entries.slice(this.#entries.findLastIndex(({ number }) => number <= seen) + 1);
      seen = this.#count;
      for (const { event } of unseen) yield event;
    }
  }

  #wake(): void {
    this.#announce?.();
    this.#change = this.#announce = undefined;
  }
}
