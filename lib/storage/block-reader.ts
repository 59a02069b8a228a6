// Reads a remote object by position. Each request costs a round trip, so it fetches whole blocks, keeps the latest
// few, and fetches ahead of a reader that goes through the object in order.
import { markHandled } from '../common/promises';
import type { ByteSource } from './object-store';

const BLOCK_BYTES = 4 * 2 ** 20;
const BLOCKS_AHEAD = 4;
const BLOCKS_KEPT = 8;

/** Gives exactly the bytes from `start` up to `end`. */
export type FetchRange = (start: number, end: number, signal: AbortSignal) => Promise<Buffer>;

/** An open object, of which at most 32 MiB are in memory. */
export class BlockReader implements ByteSource {
  /** By index, the least recently used first. */
  readonly #blocks = new Map<number, Promise<Buffer>>();
  readonly #closing = new AbortController();
  #lastIndex = NaN;

  constructor(
    readonly size: number,
    private readonly fetchRange: FetchRange,
  ) {}

  async read(buffer: Buffer, position: number): Promise<number> {
    if (position >= this.size) return 0;
    const index = Math.floor(position / BLOCK_BYTES);
    const block = this.#block(index);
    if (index === this.#lastIndex + 1) {
      const last = Math.min(index + BLOCKS_AHEAD, Math.ceil(this.size / BLOCK_BYTES) - 1);
      for (let next = index + 1; next <= last; next++) void markHandled(this.#block(next));
    }
    this.#lastIndex = index;
    return (await block).copy(buffer, 0, position - index * BLOCK_BYTES);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.allSettled(this.#blocks.values());
    this.#blocks.clear();
  }

  #block(index: number): Promise<Buffer> {
    const start = index * BLOCK_BYTES;
    const block =
      this.#blocks.get(index) ??
      this.fetchRange(start, Math.min(start + BLOCK_BYTES, this.size), this.#closing.signal);
    this.#blocks.delete(index);
    this.#blocks.set(index, block);
    if (this.#blocks.size > BLOCKS_KEPT) this.#blocks.delete(this.#blocks.keys().next().value!);
    return block;
  }
}
