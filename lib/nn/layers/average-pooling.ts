// Average and power-average pooling. Each also takes an input without the batch dimension.
import { required, type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { settings } from '../printing';
import { bindLayer, expandSize, type Size } from './common';

/** Arguments of the `AvgPool` layers. */
export interface AvgPoolOptions {
  kernelSize: Size;
  /** Default `kernelSize`. */
  stride?: Size | null;
  padding?: Size;
  /** Keeps a last window that overhangs the input. */
  ceilMode?: boolean;
  /** Whether padding counts towards a window's size. Default `true`. */
  countIncludePad?: boolean;
  /** Divides by this in place of the window's size. Not for `AvgPool1d`. */
  divisorOverride?: number | null;
}

type AvgPoolOrder = ['kernelSize', 'stride', 'padding', 'ceilMode', 'countIncludePad', 'divisorOverride'];

abstract class AvgPool extends Module {
  kernelSize: Size;
  stride: Size;
  padding: Size;
  ceilMode: boolean;
  countIncludePad: boolean;
  divisorOverride: number | null;

  constructor(...args: Arguments<AvgPoolOptions, AvgPoolOrder>) {
    super();
    const options = bindLayer<AvgPoolOptions>(new.target, args, {
      kernelSize: required,
      stride: null,
      padding: 0,
      ceilMode: false,
      countIncludePad: true,
      divisorOverride: null,
    });
    this.kernelSize = options.kernelSize;
    this.stride = options.stride ?? options.kernelSize;
    this.padding = options.padding;
    this.ceilMode = options.ceilMode;
    this.countIncludePad = options.countIncludePad;
    this.divisorOverride = options.divisorOverride;
  }

  protected window(): [
    kernelSize: Size,
    stride: Size,
    padding: Size,
    ceilMode: boolean,
    countIncludePad: boolean,
  ] {
    return [this.kernelSize, this.stride, this.padding, this.ceilMode, this.countIncludePad];
  }

  override extraRepr(): string {
    return settings([], { kernelSize: this.kernelSize, stride: this.stride, padding: this.padding });
  }
}

/** The mean of each window of `[N, C, L]`. */
export class AvgPool1d extends AvgPool {
  constructor(...args: Arguments<Omit<AvgPoolOptions, 'divisorOverride'>, AvgPoolOrder>) {
    super(...args);
    if (this.divisorOverride !== null)
      throw new TypeError('AvgPool1d: only AvgPool2d and AvgPool3d take divisorOverride.');
    this.kernelSize = expandSize(new.target, 'kernelSize', this.kernelSize, 1, 1);
    this.stride = expandSize(new.target, 'stride', this.stride, 1, 1);
    this.padding = expandSize(new.target, 'padding', this.padding, 1);
  }

  override forward(input: Tensor): Tensor {
    return F.avgPool1d(input, ...this.window());
  }
}

/** The mean of each window of `[N, C, H, W]`. */
export class AvgPool2d extends AvgPool {
  override forward(input: Tensor): Tensor {
    return F.avgPool2d(input, ...this.window(), this.divisorOverride);
  }
}

/** The mean of each window of `[N, C, D, H, W]`. */
export class AvgPool3d extends AvgPool {
  override forward(input: Tensor): Tensor {
    return F.avgPool3d(input, ...this.window(), this.divisorOverride);
  }
}

abstract class AdaptiveAvgPool extends Module {
  /** A `null` keeps the input's size in that dimension. */
  outputSize: F.OutputSize;

  constructor(...args: Arguments<F.AdaptivePoolOptions, ['outputSize']>) {
    super();
    this.outputSize = bindLayer<F.AdaptivePoolOptions>(new.target, args, { outputSize: required }).outputSize;
  }

  override extraRepr(): string {
    return settings([], { outputSize: this.outputSize });
  }
}

/** Averages `[N, C, L]` down to `outputSize`, whatever its own size. */
export class AdaptiveAvgPool1d extends AdaptiveAvgPool {
  override forward(input: Tensor): Tensor {
    return F.adaptiveAvgPool1d(input, this.outputSize as Size);
  }
}

/** Averages `[N, C, H, W]` down to `outputSize`, whatever its own size. */
export class AdaptiveAvgPool2d extends AdaptiveAvgPool {
  override forward(input: Tensor): Tensor {
    return F.adaptiveAvgPool2d(input, this.outputSize);
  }
}

/** Averages `[N, C, D, H, W]` down to `outputSize`, whatever its own size. */
export class AdaptiveAvgPool3d extends AdaptiveAvgPool {
  override forward(input: Tensor): Tensor {
    return F.adaptiveAvgPool3d(input, this.outputSize);
  }
}

abstract class LPPool extends Module {
  normType: number;
  kernelSize: Size;
  stride: Size | null;
  ceilMode: boolean;

  constructor(...args: Arguments<F.LpPoolOptions, ['normType', 'kernelSize', 'stride', 'ceilMode']>) {
    super();
    const options = bindLayer<F.LpPoolOptions>(new.target, args, {
      normType: required,
      kernelSize: required,
      stride: null,
      ceilMode: false,
    });
    this.normType = options.normType;
    this.kernelSize = options.kernelSize;
    this.stride = options.stride;
    this.ceilMode = options.ceilMode;
  }

  override extraRepr(): string {
    const { normType, kernelSize, stride, ceilMode } = this;
    return settings([], { normType, kernelSize, stride, ceilMode });
  }
}

/** `sum(xᵖ)^(1/p)` over each window of `[N, C, L]`, with `normType` as p. */
export class LPPool1d extends LPPool {
  override forward(input: Tensor): Tensor {
    return F.lpPool1d(input, this.normType, this.kernelSize, this.stride, this.ceilMode);
  }
}

/** `sum(xᵖ)^(1/p)` over each window of `[N, C, H, W]`, with `normType` as p. */
export class LPPool2d extends LPPool {
  override forward(input: Tensor): Tensor {
    return F.lpPool2d(input, this.normType, this.kernelSize, this.stride, this.ceilMode);
  }
}

/** `sum(xᵖ)^(1/p)` over each window of `[N, C, D, H, W]`, with `normType` as p. */
export class LPPool3d extends LPPool {
  override forward(input: Tensor): Tensor {
    return F.lpPool3d(input, this.normType, this.kernelSize, this.stride, this.ceilMode);
  }
}
