// Batch normalisation by the statistics of a batch that is spread over ranks. Each pass sums one vector over the
// ranks: two numbers for each channel, and then the number of values behind each.
import { autograd, batchNormUpdateStats, cat, full, ones, scope, varMean, type Tensor } from '../tensor';
import { backendOf } from '../tensor/device-backends';
import { functionsOf } from '../tensor/dispatch/operator';

/** Gives the sum of every rank's float64 vector, and leaves `values` as they are. */
export type SumOverRanks = (values: Tensor, isBackward: boolean) => Tensor;

/** The mean and the biased variance of each channel, and the number of values behind each. */
export type Statistics = Record<'mean' | 'variance' | 'count', Tensor>;

/** What normalisation needs of a batch-norm layer. */
export interface NormLayer {
  weight: Tensor | null;
  bias: Tensor | null;
  eps: number;
  trackStatistics(statistics: Statistics): void;
}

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

/** The statistics of a forward pass's vector, which holds each channel's sum and then its sum of squares. */
export function statisticsOf(moments: Tensor): Statistics {
  const [total, squares, size] = fieldsOf(moments);
  const count = size.detach().clampMin(1);
  const mean = total.div(count);
  return { mean, variance: squares.div(count).addcmul(mean, mean, { value: -1 }).clampMin(0), count };
}

/** `input`, normalised by the statistics of all ranks' inputs and then scaled and shifted. The layer tracks them. */
export function normalizeOverRanks(input: Tensor, layer: NormLayer, sum: SumOverRanks): Tensor {
  return scope(() =>
    suitsKernels(input, layer)
      ? FusedNorm.apply(input, layer.weight, layer.bias, layer, sum, stages)
      : normalizeByOperators(input, layer, sum),
  );
}

/** The kernels take no empty input, and read a weight for each channel without checking that there is one. */
function suitsKernels(input: Tensor, { weight }: NormLayer): boolean {
  if (!backendOf(input.device).hasBatchNormStages || input.numel() === 0) return false;
  if (!weight) return true;
  const isMixed = weight.dtype === 'float32' && input.elementSize() < 4;
  return weight.numel() === input.size(1) && (weight.dtype === input.dtype || isMixed);
}

function fieldsOf(vector: Tensor): Tensor[] {
  const channels = (vector.numel() - 1) / 2;
  return [...vector.splitWithSizes([channels, channels, 1])];
}

type SumCtx = autograd.FunctionCtx & { sum: SumOverRanks };

/** Every rank's loss depends on the sum, so its gradient is the sum of theirs. */
class Total extends autograd.Function {
  static forward(ctx: SumCtx, values: Tensor, sum: SumOverRanks, isBackward: boolean): Tensor {
    ctx.sum = sum;
    return sum(values, isBackward);
  }

  static backward(ctx: SumCtx, gradient: Tensor): Tensor {
    return scope(() => Total.apply(gradient, ctx.sum, true));
  }
}

/** For any device, with derivatives by autograd. */
function normalizeByOperators(input: Tensor, layer: NormLayer, sum: SumOverRanks): Tensor {
  // Half precision is too coarse for statistics.
  const x = input.elementSize() < 4 ? input.float() : input;
  const dims = x.shape.map((_, dim) => dim).filter((dim) => dim !== 1);
  const count = x.numel() / x.size(1);
  const own = count > 0 ? varMean(x, dims, { correction: 0 }) : [x.sum(dims), x.sum(dims)];
  const [ownVariance, ownMean] = own.map((statistic) => statistic.double());
  const perValue = cat([ownMean, ownVariance.add(ownMean.square()), ownMean.newOnes([1])]);
  const statistics = statisticsOf(Total.apply(perValue.mul(count), sum, false));
  layer.trackStatistics(statistics);

  const { weight, bias, eps } = layer;
  const shape = x.shape.map((size, dim) => (dim === 1 ? size : 1));
  const perChannel = (values: Tensor): Tensor => values.to(x.dtype).view(shape);
  const invstd = statistics.variance.add(eps).rsqrt();
  const scaled = x.sub(perChannel(statistics.mean)).mul(perChannel(weight ? invstd.mul(weight) : invstd));
  return (bias ? scaled.add(perChannel(bias)) : scaled).to(input.dtype);
}

type Optional = Tensor | null;
type Saved = [input: Tensor, mean: Tensor, invstd: Tensor, weight: Optional];

/** libtorch's kernels for the stages of batch norm, which exist for CUDA only. */
export interface BatchNormStages {
  elemt(input: Tensor, weight: Optional, bias: Optional, mean: Tensor, invstd: Tensor, eps: number): Tensor;
  /** Gives the sums of `dy` and of `dy * (x - mean)`, and the gradients of the weight and the bias. */
  backwardReduce(dy: Tensor, ...rest: [...Saved, ...needsGradient: boolean[]]): Tensor[];
  backwardElemt(dy: Tensor, ...rest: [...Saved, sumDy: Tensor, sumDyXmu: Tensor, count: Tensor]): Tensor;
}

const bind = functionsOf('torch');
const stages: BatchNormStages = {
  elemt: bind('batch_norm_elemt'),
  backwardReduce: bind('batch_norm_backward_reduce'),
  backwardElemt: bind('batch_norm_backward_elemt'),
};

type FusedCtx = SumCtx & { stages: BatchNormStages };

/** `tensor` in one of the layouts that the kernels read. */
function dense(tensor: Tensor): Tensor {
  const formats = ['channels_last', 'channels_last_3d'] as const;
  return formats.some((memoryFormat) => tensor.isContiguous({ memoryFormat })) ? tensor : tensor.contiguous();
}

/** By the kernels of {@link BatchNormStages}. It saves only the input, and never waits for the device. */
export class FusedNorm extends autograd.Function {
  static forward(
    ctx: FusedCtx,
    given: Tensor,
    weight: Optional,
    bias: Optional,
    layer: NormLayer,
    sum: SumOverRanks,
    stages: BatchNormStages,
  ): Tensor {
    const input = dense(given);
    const [ownMean, ownVariance] = batchNormUpdateStats(input, null, null, 0);
    const [channels, place] = [input.size(1), { dtype: 'float64', device: input.device } as const];
    const moments = full([2 * channels + 1], input.numel() / channels, place);
    const [total, squares] = fieldsOf(moments);
    squares.mul_(ownVariance).addcmul_(total.mul_(ownMean), ownMean);
    const statistics = statisticsOf(sum(moments, false));
    layer.trackStatistics(statistics);

    const mean = statistics.mean.to(ownMean.dtype);
    const invstd = statistics.variance.add(layer.eps).rsqrt_().to(ownMean.dtype);
    ctx.saveForBackward(statistics.count, input, mean, invstd, weight);
    Object.assign(ctx, { sum, stages });
    return stages.elemt(input, weight, bias, mean, invstd, layer.eps);
  }

  /** The gradients of the weight and the bias are this rank's own, and are averaged like any other. */
  static backward({ savedTensors, needsInputGrad, sum, stages }: FusedCtx, gradient: Tensor): Optional[] {
    return scope(() => {
      const [count, input, mean, invstd, weight] = savedTensors as [Tensor, ...Saved];
      const needs = needsInputGrad.slice(0, 3);
      const dy = dense(gradient);
      const [sumDy, sumDyXmu, ...affine] = stages.backwardReduce(dy, input, mean, invstd, weight, ...needs);
      const ofParameters = affine.map((value, i) => (needs[i + 1] ? value : null));
      if (!needs[0]) return [null, ...ofParameters];

      // The count is the forward pass's, because a rank may add to the statistics and then skip its backward pass.
      const all = sum(cat([sumDy, sumDyXmu, sumDy.newZeros([1])]).double(), true);
      // The kernel takes its count as an int32, which a large job can exceed. So it gets means, and a count of 1.
      const [meanDy, meanDyXmu] = fieldsOf(all.div(count).to(mean.dtype));
      const one = ones([1], { dtype: 'int32', device: input.device });
      const scale = weight?.to(mean.dtype) ?? null;
      return [stages.backwardElemt(dy, input, mean, invstd, scale, meanDy, meanDyXmu, one), ...ofParameters];
    });
  }
}
