// Layers that compare two batches of vectors.
import { type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { bindLayer } from './common';

/** Arguments of {@link PairwiseDistance}. */
export interface PairwiseDistanceOptions {
  p?: number;
  eps?: number;
  keepdim?: boolean;
}

/** The `p`-norm of `x1 − x2 + eps` over the last dimension. */
export class PairwiseDistance extends Module {
  norm: number;
  eps: number;
  keepdim: boolean;

  constructor(...args: Arguments<PairwiseDistanceOptions, ['p', 'eps', 'keepdim']>) {
    super();
    const options = bindLayer<PairwiseDistanceOptions>(new.target, args, { p: 2, eps: 1e-6, keepdim: false });
    this.norm = options.p;
    this.eps = options.eps;
    this.keepdim = options.keepdim;
  }

  override forward(x1: Tensor, x2: Tensor): Tensor {
    return F.pairwiseDistance(x1, x2, this.norm, this.eps, this.keepdim);
  }
}

/** Arguments of {@link CosineSimilarity}. */
export interface CosineSimilarityOptions {
  dim?: number;
  eps?: number;
}

/** The cosine of the angle between `x1` and `x2` along `dim`. */
export class CosineSimilarity extends Module {
  dim: number;
  eps: number;

  constructor(...args: Arguments<CosineSimilarityOptions, ['dim', 'eps']>) {
    super();
    const options = bindLayer<CosineSimilarityOptions>(new.target, args, { dim: 1, eps: 1e-8 });
    this.dim = options.dim;
    this.eps = options.eps;
  }

  override forward(x1: Tensor, x2: Tensor): Tensor {
    return F.cosineSimilarity(x1, x2, this.dim, this.eps);
  }
}
