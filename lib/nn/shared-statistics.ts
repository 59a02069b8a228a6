// Batch normalisation by the statistics of a batch that is spread over ranks.
import { autograd, cat, full, scope, varMean, type Tensor } from '../tensor';

/** Gives the sum of every rank's float64 vector, and leaves `values` as they are. */
export type SumOverRanks = (values: Tensor, isBackward: boolean) => Tensor;

/** Kept outside the layers' fields, which are copied and sent to other processes. */
const sums = new WeakMap<object, SumOverRanks>();

/** Makes a batch-norm layer train on the statistics of all ranks, or with `undefined` on its own again. */
export function shareStatistics(layer: object, sum: SumOverRanks | undefined): void {
  if (sum) sums.set(layer, sum);
  else sums.delete(layer);
}

/** What {@link shareStatistics} gave `layer`. */
export function sharedSumOf(layer: object): SumOverRanks | undefined {
  return sums.get(layer);
}

/** Every rank's loss depends on the sum, so its gradient is the sum of theirs. */
class Total extends autograd.Function {
  static forward(
    ctx: autograd.FunctionCtx & { sum: SumOverRanks },
    values: Tensor,
    sum: SumOverRanks,
  ): Tensor {
    ctx.sum = sum;
    return sum(values, false);
  }

  static backward(ctx: autograd.FunctionCtx & { sum: SumOverRanks }, gradient: Tensor): Tensor {
    return scope(() => ctx.sum(gradient, true));
  }
}

/** Half precision is too coarse for statistics. */
function widened(input: Tensor): Tensor {
  return input.elementSize() < 4 ? input.float() : input;
}

/** The moments of all ranks' inputs, in float64: each channel's sum, then its sum of squares, then the count. */
export function momentsOverRanks(input: Tensor, sum: SumOverRanks): Tensor {
  const x = widened(input);
  const dims = x.shape.map((_, dim) => dim).filter((dim) => dim !== 1);
  const count = x.numel() / x.size(1);
  const own = count > 0 ? varMean(x, dims, { correction: 0 }) : [x.sum(dims), x.sum(dims)];
  const [variance, mean] = own.map((statistic) => statistic.double());
  const perSample = cat([
    mean,
    variance.add(mean.square()),
    full([1], 1, { dtype: 'float64', device: x.device }),
  ]);
  return Total.apply(perSample.mul(count), sum);
}

/** The mean and the biased variance of each channel, and the number of values behind each. */
export function statisticsOf(moments: Tensor): { mean: Tensor; variance: Tensor; count: Tensor } {
  const channels = (moments.numel() - 1) / 2;
  const count = moments
    .narrow(0, 2 * channels, 1)
    .detach()
    .clampMin(1);
  const [mean, meanSquare] = [0, channels].map((start) => moments.narrow(0, start, channels).div(count));
  return { mean, variance: meanSquare.sub(mean.square()).clampMin(0), count };
}

/** `input` normalised by `moments`, and then scaled and shifted. */
export function normalizeBy(
  input: Tensor,
  moments: Tensor,
  { weight, bias, eps }: { weight: Tensor | null; bias: Tensor | null; eps: number },
): Tensor {
  const x = widened(input);
  const shape = x.shape.map((size, dim) => (dim === 1 ? size : 1));
  const perChannel = (values: Tensor): Tensor => values.to(x.dtype).view(shape);
  const { mean, variance } = statisticsOf(moments);
  const scale = variance.add(eps).rsqrt();
  const scaled = x.sub(perChannel(mean)).mul(perChannel(weight ? scale.mul(weight) : scale));
  return (bias ? scaled.add(perChannel(bias)) : scaled).to(input.dtype);
}
