// Layers that rearrange elements and compute nothing.
import { required, type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { settings } from '../printing';
import { bindLayer, checkCount, type Size } from './common';

/** Arguments of {@link Flatten}. */
export interface FlattenOptions {
  startDim?: number;
  endDim?: number;
}

/** Merges the dimensions from `startDim` to `endDim`: by default, all but the batch. */
export class Flatten extends Module {
  startDim: number;
  endDim: number;

  constructor(...args: Arguments<FlattenOptions, ['startDim', 'endDim']>) {
    super();
    const options = bindLayer<FlattenOptions>(new.target, args, { startDim: 1, endDim: -1 });
    this.startDim = options.startDim;
    this.endDim = options.endDim;
  }

  override forward(input: Tensor): Tensor {
    return input.flatten(this.startDim, this.endDim);
  }

  override extraRepr(): string {
    return settings([], { startDim: this.startDim, endDim: this.endDim });
  }
}

/** Arguments of {@link Unflatten}. */
export interface UnflattenOptions {
  dim: number;
  unflattenedSize: readonly number[];
}

/** Splits the dimension `dim` into `unflattenedSize`, in which one size may be −1. */
export class Unflatten extends Module {
  dim: number;
  unflattenedSize: readonly number[];

  constructor(...args: Arguments<UnflattenOptions, ['dim', 'unflattenedSize']>) {
    super();
    const options = bindLayer<UnflattenOptions>(new.target, args, {
      dim: required,
      unflattenedSize: required,
    });
    this.dim = options.dim;
    this.unflattenedSize = options.unflattenedSize;
  }

  override forward(input: Tensor): Tensor {
    return input.unflatten(this.dim, this.unflattenedSize);
  }

  override extraRepr(): string {
    return settings([], { dim: this.dim, unflattenedSize: this.unflattenedSize });
  }
}

/** Arguments of {@link PixelShuffle}. */
export interface PixelShuffleOptions {
  upscaleFactor: number;
}

/** From `[…, C·r², H, W]` to `[…, C, H·r, W·r]`. */
export class PixelShuffle extends Module {
  upscaleFactor: number;

  constructor(...args: Arguments<PixelShuffleOptions, ['upscaleFactor']>) {
    super();
    const options = bindLayer<PixelShuffleOptions>(new.target, args, { upscaleFactor: required });
    this.upscaleFactor = checkCount(new.target, 'upscaleFactor', options.upscaleFactor, 1);
  }

  override forward(input: Tensor): Tensor {
    return F.pixelShuffle(input, this.upscaleFactor);
  }

  override extraRepr(): string {
    return settings([], { upscaleFactor: this.upscaleFactor });
  }
}

/** Arguments of {@link PixelUnshuffle}. */
export interface PixelUnshuffleOptions {
  downscaleFactor: number;
}

/** From `[…, C, H·r, W·r]` to `[…, C·r², H, W]`. */
export class PixelUnshuffle extends Module {
  downscaleFactor: number;

  constructor(...args: Arguments<PixelUnshuffleOptions, ['downscaleFactor']>) {
    super();
    const options = bindLayer<PixelUnshuffleOptions>(new.target, args, { downscaleFactor: required });
    this.downscaleFactor = checkCount(new.target, 'downscaleFactor', options.downscaleFactor, 1);
  }

  override forward(input: Tensor): Tensor {
    return F.pixelUnshuffle(input, this.downscaleFactor);
  }

  override extraRepr(): string {
    return settings([], { downscaleFactor: this.downscaleFactor });
  }
}

/** Arguments of {@link ChannelShuffle}. */
export interface ChannelShuffleOptions {
  groups: number;
}

/** Splits the channels of `[N, C, …]` into `groups` and interleaves them. */
export class ChannelShuffle extends Module {
  groups: number;

  constructor(...args: Arguments<ChannelShuffleOptions, ['groups']>) {
    super();
    const options = bindLayer<ChannelShuffleOptions>(new.target, args, { groups: required });
    this.groups = checkCount(new.target, 'groups', options.groups, 1);
  }

  override forward(input: Tensor): Tensor {
    return F.channelShuffle(input, this.groups);
  }

  override extraRepr(): string {
    return settings([], { groups: this.groups });
  }
}

/** Arguments of {@link Unfold}. */
export interface UnfoldOptions {
  kernelSize: Size;
  dilation?: Size;
  padding?: Size;
  stride?: Size;
}

/** Lays the sliding blocks of `[N, C, H, W]` out as the columns of `[N, C·∏kernelSize, L]`. */
export class Unfold extends Module {
  kernelSize: Size;
  dilation: Size;
  padding: Size;
  stride: Size;

  constructor(...args: Arguments<UnfoldOptions, ['kernelSize', 'dilation', 'padding', 'stride']>) {
    super();
    const options = bindLayer<UnfoldOptions>(new.target, args, {
      kernelSize: required,
      dilation: 1,
      padding: 0,
      stride: 1,
    });
    this.kernelSize = options.kernelSize;
    this.dilation = options.dilation;
    this.padding = options.padding;
    this.stride = options.stride;
  }

  override forward(input: Tensor): Tensor {
    return F.unfold(input, this.kernelSize, this.dilation, this.padding, this.stride);
  }

  override extraRepr(): string {
    const { kernelSize, dilation, padding, stride } = this;
    return settings([], { kernelSize, dilation, padding, stride });
  }
}

/** Arguments of {@link Fold}. */
export interface FoldOptions {
  outputSize: Size;
  kernelSize: Size;
  dilation?: Size;
  padding?: Size;
  stride?: Size;
}

/** Sums the columns of `[N, C·∏kernelSize, L]` into their blocks of `[N, C, …outputSize]`. */
export class Fold extends Module {
  outputSize: Size;
  kernelSize: Size;
  dilation: Size;
  padding: Size;
  stride: Size;

  constructor(
    ...args: Arguments<FoldOptions, ['outputSize', 'kernelSize', 'dilation', 'padding', 'stride']>
  ) {
    super();
    const options = bindLayer<FoldOptions>(new.target, args, {
      outputSize: required,
      kernelSize: required,
      dilation: 1,
      padding: 0,
      stride: 1,
    });
    this.outputSize = options.outputSize;
    this.kernelSize = options.kernelSize;
    this.dilation = options.dilation;
    this.padding = options.padding;
    this.stride = options.stride;
  }

  override forward(input: Tensor): Tensor {
    return F.fold(input, this.outputSize, this.kernelSize, this.dilation, this.padding, this.stride);
  }

  override extraRepr(): string {
    const { outputSize, kernelSize, dilation, padding, stride } = this;
    return settings([], { outputSize, kernelSize, dilation, padding, stride });
  }
}
