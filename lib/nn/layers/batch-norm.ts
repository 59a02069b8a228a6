// Normalisation of each channel, by statistics that may be tracked in training and reused afterwards.
import { required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { noGrad, ones, scope, zeros, type Parameter, type Tensor } from '../../tensor';
import * as F from '../functional';
import { keyOf } from '../members';
import { Module } from '../module';
import { settings } from '../printing';
import { normalizeOverRanks, sharedSumOf, type Statistics, type SumOverRanks } from '../shared-statistics';
import {
  bindLayer,
  checkCount,
  checkRank,
  emptyParameter,
  FACTORY,
  placement,
  pytorchKey,
  type FactoryOptions,
} from './common';
import { resetScaleAndShift } from './normalization';

/** Arguments of the `BatchNorm` and `InstanceNorm` layers. */
export interface BatchNormOptions extends FactoryOptions {
  /** The number of channels. */
  numFeatures: number;
  eps?: number;
  /** The weight of each batch in the running statistics. `null` makes them a plain average. Default 0.1. */
  momentum?: number | null;
  /** Learns a scale and a shift for each channel. On by default for batch norm, off for instance norm. */
  affine?: boolean;
  /** Keeps running statistics for evaluation. On by default for batch norm, off for instance norm. */
  trackRunningStats?: boolean;
  /** `false` learns the scale without the shift. */
  bias?: boolean;
}

type Order = ['numFeatures', 'eps', 'momentum', 'affine', 'trackRunningStats', 'device', 'dtype'];

const STATISTICS = ['runningMean', 'runningVar', 'numBatchesTracked'];

abstract class ChannelNorm extends Module {
  /** The numbers of dimensions that an input may have. */
  static readonly ranks: readonly number[];
  protected static readonly learnsByDefault: boolean;
  numFeatures: number;
  eps: number;
  momentum: number | null;
  affine: boolean;
  trackRunningStats: boolean;
  weight: Parameter | null;
  bias: Parameter | null;
  declare runningMean: Tensor | null;
  declare runningVar: Tensor | null;
  declare numBatchesTracked: Tensor | null;

  constructor(...args: Arguments<BatchNormOptions, Order>) {
    super();
    const learns = new.target.learnsByDefault;
    const options = bindLayer<BatchNormOptions>(new.target, args, {
      numFeatures: required,
      eps: 1e-5,
      momentum: 0.1,
      affine: learns,
      trackRunningStats: learns,
      ...FACTORY,
      bias: true,
    });
    this.numFeatures = checkCount(new.target, 'numFeatures', options.numFeatures);
    this.eps = options.eps;
    this.momentum = options.momentum;
    this.affine = options.affine;
    this.trackRunningStats = options.trackRunningStats;

    const shape = [this.numFeatures];
    const place = placement(options);
    const tracks = this.trackRunningStats;
    this.weight = this.affine ? emptyParameter(shape, options) : null;
    this.bias = this.affine && options.bias ? emptyParameter(shape, options) : null;
    this.registerBuffer('runningMean', tracks ? zeros(shape, place) : null);
    this.registerBuffer('runningVar', tracks ? ones(shape, place) : null);
    this.registerBuffer('numBatchesTracked', tracks ? zeros([], { ...place, dtype: 'int64' }) : null);
    this.resetParameters();
  }

  /** Forgets the running statistics. */
  resetRunningStats(): void {
    noGrad(() => {
      this.runningMean?.zero_();
      this.runningVar?.fill_(1);
      this.numBatchesTracked?.zero_();
    });
  }

  /** Forgets the running statistics, and sets the scale to 1 and the shift to 0. */
  resetParameters(): void {
    this.resetRunningStats();
    resetScaleAndShift(this.weight, this.bias);
  }

  protected checkInput(input: Tensor): number {
    return checkRank(this, input, (this.constructor as typeof ChannelNorm).ranks);
  }

  override extraRepr(): string {
    const { eps, momentum, affine, trackRunningStats } = this;
    return settings([this.numFeatures], {
      eps,
      momentum,
      affine,
      bias: this.bias !== null,
      trackRunningStats,
    });
  }

  override [keyOf](field: string): string {
    return pytorchKey(field, STATISTICS);
  }
}

/** The base of the batch-norm layers, for `instanceof`. */
export abstract class BatchNorm extends ChannelNorm {
  protected static override readonly learnsByDefault = true;

  override forward(input: Tensor): Tensor {
    this.checkInput(input);
    const { runningMean, runningVar, weight, bias, eps } = this;
    if (!this.training)
      return F.batchNorm(input, runningMean, runningVar, weight, bias, runningMean === null, 0, eps);
    const sum = this.sumOverRanks();
    if (sum) return normalizeOverRanks(input, this, sum);
    if (!this.trackRunningStats) return F.batchNorm(input, null, null, weight, bias, true, 0, eps);
    return F.batchNorm(input, runningMean, runningVar, weight, bias, true, this.countBatch(), eps);
  }

  /** @internal Takes the statistics of all ranks' batches into the running ones. */
  trackStatistics({ mean, variance, count }: Statistics): void {
    if (!this.trackRunningStats) return;
    noGrad(() => {
      const unbiased = variance.mul(count.div(count.sub(1).clampMin(1)));
      const weight = this.countBatch();
      this.runningMean?.lerp_(mean.to(this.runningMean), weight);
      this.runningVar?.lerp_(unbiased.to(this.runningVar), weight);
    });
  }

  /** How statistics cross the ranks, if they do. */
  protected sumOverRanks(): SumOverRanks | undefined {
    return sharedSumOf(this);
  }

  /** Counts a training batch, and returns its weight in the running statistics. */
  protected countBatch(): number {
    const count = this.numBatchesTracked?.add_(1);
    return this.momentum ?? (count ? 1 / Number(count.item()) : 0);
  }
}

abstract class InstanceNorm extends ChannelNorm {
  protected static override readonly learnsByDefault = false;

  override forward(input: Tensor): Tensor {
    const batched = this.checkInput(input) !== (this.constructor as typeof ChannelNorm).ranks[0];
    const { runningMean, runningVar, weight, bias, momentum, eps } = this;
    if ((weight ?? runningMean) && input.size(batched ? 1 : 0) !== this.numFeatures) {
      throw new RangeError(
        `${this.constructor.name}: expected ${this.numFeatures} channels, received shape ${describe(input.shape)}.`,
      );
    }
    const useInputStats = this.training || !this.trackRunningStats;
    const normalize = (batch: Tensor): Tensor =>
      F.instanceNorm(batch, runningMean, runningVar, weight, bias, useInputStats, momentum ?? 0, eps);
    return batched ? normalize(input) : scope(() => normalize(input.unsqueeze(0)).squeeze(0));
  }
}

/** Normalises each channel of `[N, C, L]` or `[N, C]` over the batch. Scale starts at 1 and shift at 0. */
export class BatchNorm1d extends BatchNorm {
  static override readonly ranks = [2, 3];
}

/** Normalises each channel of `[N, C, H, W]` over the batch. Scale starts at 1 and shift at 0. */
export class BatchNorm2d extends BatchNorm {
  static override readonly ranks = [4];
}

/** Normalises each channel of `[N, C, D, H, W]` over the batch. Scale starts at 1 and shift at 0. */
export class BatchNorm3d extends BatchNorm {
  static override readonly ranks = [5];
}

/** Normalises each channel of each sample of `[N, C, L]` by itself. */
export class InstanceNorm1d extends InstanceNorm {
  static override readonly ranks = [2, 3];
}

/** Normalises each channel of each sample of `[N, C, H, W]` by itself. */
export class InstanceNorm2d extends InstanceNorm {
  static override readonly ranks = [3, 4];
}

/** Normalises each channel of each sample of `[N, C, D, H, W]` by itself. */
export class InstanceNorm3d extends InstanceNorm {
  static override readonly ranks = [4, 5];
}
