// Writes a logger's records in order, in batches, off the training loop.
import { messageOf } from '../common/errors';
import { warn } from '../common/warn';

/** Collects records for `write`. A failure to write, such as a full disk, costs those records and a warning. */
export class BackgroundWriter<T> {
  private waiting: T[] = [];
  private running: Promise<void> | undefined;
  private failing = false;

  constructor(
    private readonly file: string,
    private readonly write: (batch: T[]) => Promise<void>,
  ) {}

  /** Adds a record, and gives how many now wait. */
  add(record: T): number {
    return this.waiting.push(record);
  }

  /** Resolves once all that was added is written. It never rejects. */
  flush(): Promise<void> {
    if (this.waiting.length > 0) this.running ??= this.drain();
    return this.running ?? Promise.resolve();
  }

  private async drain(): Promise<void> {
    while (this.waiting.length > 0) {
      const batch = this.waiting;
      this.waiting = [];
      this.failing = await this.write(batch).then(
        () => false,
        (error: unknown) => {
          if (!this.failing) warn(`Cannot write '${this.file}', so logs are being lost: ${messageOf(error)}`);
          return true;
        },
      );
    }
    this.running = undefined;
  }
}
