// Loss modules that ask for a margin between scores or distances.
import type { Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { checkMultiMargin, checkTripletMargin } from '../functional/margin-losses';
import { isModule, keyOf } from '../members';
import type { Module } from '../module';
import { bindLayer, pytorchKey } from './common';
import { Loss, WeightedLoss } from './loss';

abstract class MarginLoss extends Loss {
  protected static readonly defaultMargin: number;
  margin: number;

  constructor(...args: Arguments<F.MarginOptions, ['margin', 'reduction']>) {
    const options = bindLayer<F.MarginOptions>(new.target, args, {
      margin: new.target.defaultMargin,
      reduction: 'mean',
    });
    super(options);
    this.margin = options.margin;
  }
}

/** Ranks one input above the other: see {@link F.marginRankingLoss}. */
export class MarginRankingLoss extends MarginLoss {
  protected static override readonly defaultMargin = 0;

  override forward(input1: Tensor, input2: Tensor, target: Tensor): Tensor {
    return F.marginRankingLoss(input1, input2, target, this.margin, this.reduction);
  }
}

/** Shrinks some distances and pushes others past a margin: see {@link F.hingeEmbeddingLoss}. */
export class HingeEmbeddingLoss extends MarginLoss {
  protected static override readonly defaultMargin = 1;

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.hingeEmbeddingLoss(input, target, this.margin, this.reduction);
  }
}

/** Aligns some pairs of vectors and parts others: see {@link F.cosineEmbeddingLoss}. */
export class CosineEmbeddingLoss extends MarginLoss {
  protected static override readonly defaultMargin = 0;

  override forward(input1: Tensor, input2: Tensor, target: Tensor): Tensor {
    return F.cosineEmbeddingLoss(input1, input2, target, this.margin, this.reduction);
  }
}

/** The logistic loss for targets of 1 and -1: see {@link F.softMarginLoss}. */
export class SoftMarginLoss extends Loss {
  constructor(...args: Arguments<F.ReductionOptions, ['reduction']>) {
    super(bindLayer<F.ReductionOptions>(new.target, args, { reduction: 'mean' }));
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.softMarginLoss(input, target, this.reduction);
  }
}

/** The hinge loss for several classes a sample: see {@link F.multilabelMarginLoss}. */
export class MultiLabelMarginLoss extends Loss {
  constructor(...args: Arguments<F.ReductionOptions, ['reduction']>) {
    super(bindLayer<F.ReductionOptions>(new.target, args, { reduction: 'mean' }));
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.multilabelMarginLoss(input, target, this.reduction);
  }
}

/** The hinge loss for one class a sample: see {@link F.multiMarginLoss}. */
export class MultiMarginLoss extends WeightedLoss {
  p: 1 | 2;
  margin: number;

  constructor(...args: Arguments<F.MultiMarginLossOptions, ['p', 'margin', 'weight', 'reduction']>) {
    const options = bindLayer<F.MultiMarginLossOptions>(new.target, args, {
      p: 1,
      margin: 1,
      weight: null,
      reduction: 'mean',
    });
    checkMultiMargin(new.target.name, options.p, options.weight);
    super(options);
    this.p = options.p;
    this.margin = options.margin;
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.multiMarginLoss(input, target, this.p, this.margin, this.weight, this.reduction);
  }
}

/** Keeps a positive nearer to the anchor than a negative: see {@link F.tripletMarginLoss}. */
export class TripletMarginLoss extends Loss {
  margin: number;
  p: number;
  eps: number;
  swap: boolean;

  constructor(...args: Arguments<F.TripletMarginLossOptions, ['margin', 'p', 'eps', 'swap', 'reduction']>) {
    const options = bindLayer<F.TripletMarginLossOptions>(new.target, args, {
      margin: 1,
      p: 2,
      eps: 1e-6,
      swap: false,
      reduction: 'mean',
    });
    checkTripletMargin(new.target.name, options.margin);
    super(options);
    this.margin = options.margin;
    this.p = options.p;
    this.eps = options.eps;
    this.swap = options.swap;
  }

  override forward(anchor: Tensor, positive: Tensor, negative: Tensor): Tensor {
    return F.tripletMarginLoss(
      anchor,
      positive,
      negative,
      this.margin,
      this.p,
      this.eps,
      this.swap,
      this.reduction,
    );
  }
}

/** A distance, as a function or as a module such as `nn.PairwiseDistance`. */
export type Distance = F.DistanceFunction | (Module & { forward: F.DistanceFunction });

/** Arguments of {@link TripletMarginWithDistanceLoss}. */
export interface TripletMarginWithDistanceLossOptions extends F.TripletOptions {
  /** Default the Euclidean distance. */
  distanceFunction?: Distance | null;
}

/** {@link TripletMarginLoss} with any distance. */
export class TripletMarginWithDistanceLoss extends Loss {
  distanceFunction: Distance | null;
  margin: number;
  swap: boolean;

  constructor(options: TripletMarginWithDistanceLossOptions = {}) {
    const bound = bindLayer<TripletMarginWithDistanceLossOptions>(new.target, [options], {
      distanceFunction: null,
      margin: 1,
      swap: false,
      reduction: 'mean',
    });
    checkTripletMargin(new.target.name, bound.margin);
    super(bound);
    this.distanceFunction = bound.distanceFunction;
    this.margin = bound.margin;
    this.swap = bound.swap;
  }

  override forward(anchor: Tensor, positive: Tensor, negative: Tensor): Tensor {
    const { distanceFunction: distance, margin, swap, reduction } = this;
    const distanceFunction = isModule(distance)
      ? (a: Tensor, b: Tensor) => distance.forward(a, b) as Tensor
      : distance;
    return F.tripletMarginWithDistanceLoss(anchor, positive, negative, {
      distanceFunction,
      margin,
      swap,
      reduction,
    });
  }

  override [keyOf](field: string): string {
    return pytorchKey(field, ['distanceFunction']);
  }
}
