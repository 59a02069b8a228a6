// Losses that ask for a margin between scores or distances.
import { bindArguments, checkFunction, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import * as torch from '../../tensor';
import { checkTensor, kernels, scope, type Tensor } from '../../tensor';
import { checkRank } from './checks';
import type { WeightedLossOptions } from './classification-losses';
import { reduce, reductionCode, type ReductionOptions } from './reduction';

/** Options of the losses that have a margin. */
export interface MarginOptions extends ReductionOptions {
  /** Default 1, but 0 in {@link marginRankingLoss} and {@link cosineEmbeddingLoss}. */
  margin?: number;
}

type MarginArguments = Arguments<MarginOptions, ['margin', 'reduction']>;
type ReductionArguments = Arguments<ReductionOptions, ['reduction']>;

function bindMargin(
  call: string,
  args: MarginArguments,
  fallback: number,
): [margin: number, reduction: number] {
  const { margin, reduction } = bindArguments<MarginOptions>(call, args, {
    margin: fallback,
    reduction: 'mean',
  });
  return [margin, reductionCode(call, reduction)];
}

function bindReduction(call: string, args: ReductionArguments): number {
  return reductionCode(call, bindArguments<ReductionOptions>(call, args, { reduction: 'mean' }).reduction);
}

/** `max(0, margin - target · (input1 - input2))`: a target of 1 ranks `input1` higher, and -1 lower. */
export function marginRankingLoss(
  input1: Tensor,
  input2: Tensor,
  target: Tensor,
  ...args: MarginArguments
): Tensor {
  const call = 'F.marginRankingLoss';
  checkTensor(call, 'input1', input1);
  checkRank(call, 'input2', input2, [input1.dim()]);
  checkRank(call, 'target', target, [input1.dim()]);
  return torch.marginRankingLoss(input1, input2, target, ...bindMargin(call, args, 0));
}

/** `input` where the target is 1, and `max(0, margin - input)` where it is -1. */
export function hingeEmbeddingLoss(input: Tensor, target: Tensor, ...args: MarginArguments): Tensor {
  return torch.hingeEmbeddingLoss(input, target, ...bindMargin('F.hingeEmbeddingLoss', args, 1));
}

/** `1 - cos` between two rows where the target is 1, and `max(0, cos - margin)` where it is -1. */
export function cosineEmbeddingLoss(
  input1: Tensor,
  input2: Tensor,
  target: Tensor,
  ...args: MarginArguments
): Tensor {
  return torch.cosineEmbeddingLoss(input1, input2, target, ...bindMargin('F.cosineEmbeddingLoss', args, 0));
}

/** `log(1 + exp(-target · input))`, for targets of 1 and -1. */
export function softMarginLoss(input: Tensor, target: Tensor, ...args: ReductionArguments): Tensor {
  return kernels.softMarginLoss(input, target, bindReduction('F.softMarginLoss', args));
}

/** The hinge loss of scores `[N, C]`; each row of `target` lists a sample's classes up to its first -1. */
export function multilabelMarginLoss(input: Tensor, target: Tensor, ...args: ReductionArguments): Tensor {
  return kernels.multilabelMarginLoss(input, target, bindReduction('F.multilabelMarginLoss', args));
}

/** Options of {@link multiMarginLoss}. */
export interface MultiMarginLossOptions extends MarginOptions, WeightedLossOptions {
  /** The power of each term. Default 1. */
  p?: 1 | 2;
}

/** `sum(max(0, margin - input[target] + input[i])ᵖ) / C` over the other classes `i` of scores `[N, C]`. */
export function multiMarginLoss(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<MultiMarginLossOptions, ['p', 'margin', 'weight', 'reduction']>
): Tensor {
  const call = 'F.multiMarginLoss';
  const { p, margin, weight, reduction } = bindArguments<MultiMarginLossOptions>(call, args, {
    p: 1,
    margin: 1,
    weight: null,
    reduction: 'mean',
  });
  checkMultiMargin(call, p, weight);
  return kernels.multiMarginLoss(input, target, p, margin, weight, reductionCode(call, reduction));
}

/** Throws unless {@link multiMarginLoss} can use `p` and `weight`. */
export function checkMultiMargin(call: string, p: number, weight: Tensor | null): void {
  if (p !== 1 && p !== 2) throw new RangeError(`${call}: 'p' must be 1 or 2, received ${describe(p)}.`);
  if (weight !== null) checkRank(call, 'weight', weight, [1]);
}

/** What both triplet losses take. */
export interface TripletOptions extends MarginOptions {
  /** Measures the negative from the positive too, and takes the nearer. Default false. */
  swap?: boolean;
}

/** Throws unless a triplet loss can use `margin`. */
export function checkTripletMargin(call: string, margin: number): void {
  if (!(margin > 0))
    throw new RangeError(`${call}: 'margin' must be positive, received ${describe(margin)}.`);
}

/** Options of {@link tripletMarginLoss}. */
export interface TripletMarginLossOptions extends TripletOptions {
  /** The order of the distance's norm. Default 2. */
  p?: number;
  /** Added to each difference before the norm. Default 1e-6. */
  eps?: number;
}

/** `max(0, margin + d(anchor, positive) - d(anchor, negative))`, with `d` the `p`-norm distance. */
export function tripletMarginLoss(
  anchor: Tensor,
  positive: Tensor,
  negative: Tensor,
  ...args: Arguments<TripletMarginLossOptions, ['margin', 'p', 'eps', 'swap', 'reduction']>
): Tensor {
  const call = 'F.tripletMarginLoss';
  const { margin, p, eps, swap, reduction } = bindArguments<TripletMarginLossOptions>(call, args, {
    margin: 1,
    p: 2,
    eps: 1e-6,
    swap: false,
    reduction: 'mean',
  });
  checkTripletMargin(call, margin);
  return torch.tripletMarginLoss(
    anchor,
    positive,
    negative,
    margin,
    p,
    eps,
    swap,
    reductionCode(call, reduction),
  );
}

/** Measures how far apart the samples of two batches are. */
export type DistanceFunction = (a: Tensor, b: Tensor) => Tensor;

/** Options of {@link tripletMarginWithDistanceLoss}. */
export interface TripletMarginWithDistanceLossOptions extends TripletOptions {
  /** Default `F.pairwiseDistance`. */
  distanceFunction?: DistanceFunction | null;
}

/** {@link tripletMarginLoss} with any distance. */
export function tripletMarginWithDistanceLoss(
  anchor: Tensor,
  positive: Tensor,
  negative: Tensor,
  options: TripletMarginWithDistanceLossOptions = {},
): Tensor {
  const call = 'F.tripletMarginWithDistanceLoss';
  const { distanceFunction, margin, swap, reduction } = bindArguments<TripletMarginWithDistanceLossOptions>(
    call,
    [options],
    { distanceFunction: null, margin: 1, swap: false, reduction: 'mean' },
  );
  checkTripletMargin(call, margin);
  checkTensor(call, 'anchor', anchor);
  checkRank(call, 'positive', positive, [anchor.dim()]);
  checkRank(call, 'negative', negative, [anchor.dim()]);
  if (distanceFunction === null)
    return tripletMarginLoss(anchor, positive, negative, { margin, swap, reduction });
  checkFunction(call, 'distanceFunction', distanceFunction);

  // Outside the scope, because the caller's function may hold on to what it makes.
  const near = distanceFunction(anchor, positive);
  const far = distanceFunction(anchor, negative);
  const across = swap ? distanceFunction(positive, negative) : null;
  return scope(() => {
    const losses = torch
      .add(near, margin)
      .sub(across ? torch.minimum(far, across) : far)
      .clampMin(0);
    return reduce(call, losses, reduction);
  });
}
