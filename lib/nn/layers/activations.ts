// Activations that squash, shrink, gate or normalise. The ReLU family is in `rectifiers.ts`.
import { type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { python, pythonFloat, settings, unless } from '../printing';
import { bindLayer, checkRank } from './common';
import { InPlaceActivation } from './in-place-activation';

/** `1 / (1 + e⁻ˣ)` */
export class Sigmoid extends Module {
  override forward(input: Tensor): Tensor {
    return input.sigmoid();
  }
}

/** `log(sigmoid(x))`, without overflow. */
export class LogSigmoid extends Module {
  override forward(input: Tensor): Tensor {
    return F.logsigmoid(input);
  }
}

/** `relu6(x + 3) / 6` */
export class Hardsigmoid extends InPlaceActivation {
  override forward(input: Tensor): Tensor {
    return F.hardsigmoid(input, this.inplace);
  }

  override extraRepr(): string {
    return '';
  }
}

/** The hyperbolic tangent. */
export class Tanh extends Module {
  override forward(input: Tensor): Tensor {
    return input.tanh();
  }
}

/** Arguments of {@link Hardtanh}. */
export interface HardtanhOptions {
  minVal?: number;
  maxVal?: number;
  inplace?: boolean;
}

/** Clamps to `[minVal, maxVal]`. */
export class Hardtanh extends Module {
  minVal: number;
  maxVal: number;
  inplace: boolean;

  constructor(...args: Arguments<HardtanhOptions, ['minVal', 'maxVal', 'inplace']>) {
    super();
    const options = bindLayer<HardtanhOptions>(new.target, args, { minVal: -1, maxVal: 1, inplace: false });
    this.minVal = options.minVal;
    this.maxVal = options.maxVal;
    this.inplace = options.inplace;
    if (!(this.minVal < this.maxVal))
      throw new RangeError(`Hardtanh: minVal (${this.minVal}) must be below maxVal (${this.maxVal}).`);
  }

  override forward(input: Tensor): Tensor {
    return F.hardtanh(input, this.minVal, this.maxVal, this.inplace);
  }

  override extraRepr(): string {
    return settings([], {
      minVal: pythonFloat(this.minVal),
      maxVal: pythonFloat(this.maxVal),
      inplace: unless(this.inplace, false),
    });
  }
}

/** `x / (1 + |x|)` */
export class Softsign extends Module {
  override forward(input: Tensor): Tensor {
    return F.softsign(input);
  }
}

/** `x − tanh(x)` */
export class Tanhshrink extends Module {
  override forward(input: Tensor): Tensor {
    return F.tanhshrink(input);
  }
}

/** Arguments of {@link Hardshrink}. */
export interface HardshrinkOptions {
  lambd?: number;
}

/** Zero within `lambd` of zero, and `x` elsewhere. */
export class Hardshrink extends Module {
  lambd: number;

  constructor(...args: Arguments<HardshrinkOptions, ['lambd']>) {
    super();
    const options = bindLayer<HardshrinkOptions>(new.target, args, { lambd: 0.5 });
    this.lambd = options.lambd;
  }

  override forward(input: Tensor): Tensor {
    return F.hardshrink(input, this.lambd);
  }

  override extraRepr(): string {
    return python(this.lambd);
  }
}

/** Arguments of {@link Softshrink}. */
export interface SoftshrinkOptions {
  lambd?: number;
}

/** Moves `x` towards zero by `lambd`, and no further. */
export class Softshrink extends Module {
  lambd: number;

  constructor(...args: Arguments<SoftshrinkOptions, ['lambd']>) {
    super();
    const options = bindLayer<SoftshrinkOptions>(new.target, args, { lambd: 0.5 });
    this.lambd = options.lambd;
  }

  override forward(input: Tensor): Tensor {
    return F.softshrink(input, this.lambd);
  }

  override extraRepr(): string {
    return python(this.lambd);
  }
}

/** Arguments of {@link GLU}. */
export interface GLUOptions {
  dim?: number;
}

/** `a · sigmoid(b)`, where `a` and `b` are the halves of the input along `dim`. */
export class GLU extends Module {
  dim: number;

  constructor(...args: Arguments<GLUOptions, ['dim']>) {
    super();
    const options = bindLayer<GLUOptions>(new.target, args, { dim: -1 });
    this.dim = options.dim;
  }

  override forward(input: Tensor): Tensor {
    return F.glu(input, this.dim);
  }

  override extraRepr(): string {
    return settings([], { dim: this.dim });
  }
}

abstract class AlongDimension extends Module {
  dim: number | null;

  constructor(...args: Arguments<{ dim?: number | null }, ['dim']>) {
    super();
    this.dim = bindLayer<{ dim?: number | null }>(new.target, args, { dim: null }).dim;
  }

  override extraRepr(): string {
    return settings([], { dim: this.dim });
  }
}

/** `eˣ`, scaled to sum to 1 along `dim`. */
export class Softmax extends AlongDimension {
  override forward(input: Tensor): Tensor {
    return F.softmax(input, this.dim);
  }
}

/** The softmax of `−x`. */
export class Softmin extends AlongDimension {
  override forward(input: Tensor): Tensor {
    return F.softmin(input, this.dim);
  }
}

/** The logarithm of the softmax, without overflow. */
export class LogSoftmax extends AlongDimension {
  override forward(input: Tensor): Tensor {
    return F.logSoftmax(input, this.dim);
  }
}

/** The softmax over the channels of `[N, C, H, W]` or `[C, H, W]`. */
export class Softmax2d extends Module {
  override forward(input: Tensor): Tensor {
    checkRank(this, input, [3, 4]);
    return input.softmax(-3);
  }
}
