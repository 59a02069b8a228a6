// A file that grows by whole records, also on a disk that fills up in the middle of one.
import { appendFile, stat, truncate } from 'node:fs/promises';
import path from 'node:path';
import { makeFolder } from '../serialization/folders';

/** Appends to `file`, and takes back the part of a failed write that reached it. It holds no file open. */
export class RecordFile {
  /** The length before a failed write, until the file has been cut back to it. */
  private wholeLength: number | undefined;

  constructor(private readonly file: string) {}

  /** Adds all of `records` or none. A file that is missing or empty gets `header` first. */
  async append(records: Buffer, header: () => Buffer): Promise<void> {
    await this.repair();
    const length = await this.length();
    if (length === 0) makeFolder(path.dirname(this.file));
    try {
      await appendFile(this.file, length === 0 ? Buffer.concat([header(), records]) : records);
    } catch (error) {
      this.wholeLength = length;
      // A copy-on-write file system needs room even to truncate, so this may succeed only at the next write.
      await this.repair().catch(() => undefined);
      throw error;
    }
  }

  /** Removes what a failed write left. */
  async repair(): Promise<void> {
    if (this.wholeLength === undefined) return;
    if ((await this.length()) > this.wholeLength) await truncate(this.file, this.wholeLength);
    this.wholeLength = undefined;
  }

  private async length(): Promise<number> {
    return (await stat(this.file).catch(() => undefined))?.size ?? 0;
  }
}
