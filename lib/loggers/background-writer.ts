// Writes a logger's records in order, in batches, off the training loop.
import { warn } from '../common/warn';
import { causeOf } from '../serialization/folders';
import { isUrl } from '../storage';

/** An object cannot be appended to, so a log at a URL is sent whole, and no more often than this. */
const UPLOAD_INTERVAL_MS = 30_000;

/** Collects records for `write`. A failure to write, such as a full disk, costs those records and a warning. */
export class BackgroundWriter<T> {
  /** Whether the last write failed. */
  isFailing = false;
  private waiting: T[] = [];
  private running: Promise<void> | undefined;
  private nextUpload: NodeJS.Timeout | undefined;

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
    clearTimeout(this.nextUpload);
    this.nextUpload = undefined;
    if (this.waiting.length > 0) this.running ??= this.drain();
    return this.running ?? Promise.resolve();
  }

  /** {@link flush} for a call at every step. At a URL it only plans an upload, so that training never waits for one. */
  save(): Promise<void> {
    if (!isUrl(this.file)) return this.flush();
    if (this.waiting.length > 0) this.nextUpload ??= setTimeout(() => void this.flush(), UPLOAD_INTERVAL_MS);
    return Promise.resolve();
  }

  private async drain(): Promise<void> {
    while (this.waiting.length > 0) {
      const batch = this.waiting;
      this.waiting = [];
      this.isFailing = await this.write(batch).then(
        () => false,
        (error: unknown) => {
          if (!this.isFailing) warn(`Cannot write '${this.file}', so logs are being lost: ${causeOf(error)}`);
          return true;
        },
      );
    }
    this.running = undefined;
  }
}
