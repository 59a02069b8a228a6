// Layers that zero part of their input at random in training, and pass it through otherwise.
import { type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { pythonFloat, settings } from '../printing';
import { bindLayer, checkProbability } from './common';

/** Arguments of the dropout layers. */
export interface DropoutOptions {
  /** The probability of dropping. Default 0.5. */
  p?: number;
  inplace?: boolean;
}

abstract class DropoutBase extends Module {
  p: number;
  inplace: boolean;

  constructor(...args: Arguments<DropoutOptions, ['p', 'inplace']>) {
    super();
    const { p, inplace } = bindLayer<DropoutOptions>(new.target, args, { p: 0.5, inplace: false });
    this.p = checkProbability(new.target, 'p', p);
    this.inplace = inplace;
  }

  override extraRepr(): string {
    return settings([], { p: pythonFloat(this.p), inplace: this.inplace });
  }
}

/** Zeroes each element with probability `p`, and scales the rest by `1 / (1 − p)`. */
export class Dropout extends DropoutBase {
  override forward(input: Tensor): Tensor {
    return F.dropout(input, this.p, this.training, this.inplace);
  }
}

/** Zeroes whole channels of `[N, C, L]`. */
export class Dropout1d extends DropoutBase {
  override forward(input: Tensor): Tensor {
    return F.dropout1d(input, this.p, this.training, this.inplace);
  }
}

/** Zeroes whole channels of `[N, C, H, W]`. */
export class Dropout2d extends DropoutBase {
  override forward(input: Tensor): Tensor {
    return F.dropout2d(input, this.p, this.training, this.inplace);
  }
}

/** Zeroes whole channels of `[N, C, D, H, W]`. */
export class Dropout3d extends DropoutBase {
  override forward(input: Tensor): Tensor {
    return F.dropout3d(input, this.p, this.training, this.inplace);
  }
}

/** Dropout that keeps the mean and variance of activations, to follow a SELU. */
export class AlphaDropout extends DropoutBase {
  override forward(input: Tensor): Tensor {
    return F.alphaDropout(input, this.p, this.training);
  }
}

/** {@link AlphaDropout} of whole channels. */
export class FeatureAlphaDropout extends DropoutBase {
  override forward(input: Tensor): Tensor {
    return F.featureAlphaDropout(input, this.p, this.training);
  }
}
