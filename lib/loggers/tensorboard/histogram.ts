// Counts a tensor's values into the buckets of a TensorBoard histogram.
import { describe, isArray } from '../../common/values';
import { bucketize, noGrad, scope, tensor, type Tensor } from '../../tensor';

/** `'tensorflow'` for buckets that widen away from zero, a number of equal buckets, or the buckets' edges. */
export type Bins = 'tensorflow' | number | readonly number[];

const MAX_BINS = 100_000;

/** The fields of a histogram of the finite elements of `values`, or `undefined` if there are none. */
export function histogramOf(call: string, values: Tensor, bins: Bins): object | undefined {
  return scope(() =>
    noGrad(() => {
      const all = values.to('cpu').to('float64');
      const finite = all.maskedSelect(all.isfinite());
      if (finite.numel() === 0) return undefined;
      const [min, max] = [finite.min().item(), finite.max().item()];
      const edges = edgesOf(call, bins, min, max);
      // Only the inner edges divide, so the outer buckets also take whatever lies beyond them.
      const places = bucketize(finite, tensor(edges.slice(1, -1), { dtype: 'float64' }), { right: true });
      const counts = places.bincount().tolist<number[]>();
      // A bucket is given by its right edge, so an empty one comes first to give the left edge of the next.
      const first = counts.findIndex((count) => count > 0);
      const buckets = {
        bucket: [0, ...counts.slice(first)],
        bucketLimit: edges.slice(first, counts.length + 1),
      };
      return {
        min,
        max,
        num: finite.numel(),
        sum: finite.sum().item(),
        sumSquares: finite.dot(finite).item(),
        ...buckets,
      };
    }),
  );
}

function edgesOf(call: string, bins: Bins, min: number, max: number): number[] {
  if (bins === 'tensorflow') {
    const positive: number[] = [];
    for (let edge = 1e-12; edge < 1e20; edge *= 1.1) positive.push(edge);
    return [...positive.map((edge) => -edge).reverse(), 0, ...positive];
  }
  if (typeof bins === 'number' && Number.isInteger(bins) && bins >= 1 && bins <= MAX_BINS) {
    const [low, high] = min === max ? [min - 0.5, max + 0.5] : [min, max];
    return Array.from({ length: bins + 1 }, (_, i) => (i === bins ? high : low + i * ((high - low) / bins)));
  }
  if (isArray(bins) && bins.length >= 2 && bins.every((edge, i) => i === 0 || edge > bins[i - 1]))
    return [...bins];
  throw new TypeError(
    `${call}: bins must be 'tensorflow', a count from 1 to ${MAX_BINS} or rising edges, received ${describe(bins)}.`,
  );
}
