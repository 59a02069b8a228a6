// Small datasets and readers for the tests of loaders.
import type { DataFeed, Tensor } from 'fulmen';

/** The numbers below `length`. */
export const range = (length: number): number[] => Array.from({ length }, (_, i) => i);

/** One pass over a loader whose batches are vectors. */
export async function collect(loader: AsyncIterable<unknown>): Promise<number[][]> {
  const batches: number[][] = [];
  for await (const batch of loader) batches.push((batch as Tensor).tolist<number[]>());
  return batches;
}

/** Up to `limit` batches of a feed's `epoch`, with a look past the last as a training loop takes. */
export async function take(feed: DataFeed, epoch: number, limit = Infinity): Promise<number[][]> {
  const open = feed.open(epoch);
  const batches: number[][] = [];
  for (let batch; batches.length < limit && (batch = await open.next()); await open.hasNext()) {
    batches.push((batch.collate() as Tensor).tolist<number[]>());
  }
  await open.close();
  return batches;
}
