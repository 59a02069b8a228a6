// Normalisation of each sample by its own statistics, alike in training and evaluation.
import { required, type Arguments } from '../../common/arguments';
import { isArray } from '../../common/values';
import type { Parameter, Tensor } from '../../tensor';
import * as F from '../functional';
import { ones_, zeros_ } from '../init';
import { Module } from '../module';
import { pythonFloat, settings } from '../printing';
import {
  bindLayer,
  checkCount,
  checkDivisible,
  emptyParameter,
  expandSize,
  FACTORY,
  type FactoryOptions,
  type Size,
} from './common';

/** Makes the learned part of a normalisation the identity. */
export function resetScaleAndShift(weight: Parameter | null, bias: Parameter | null): void {
  if (weight) ones_(weight);
  if (bias) zeros_(bias);
}

function trailingShape(type: { name: string }, shape: Size): number[] {
  return expandSize(type, 'normalizedShape', shape, isArray(shape) ? shape.length : 1);
}

/** Arguments of {@link LayerNorm}. */
export interface LayerNormOptions extends FactoryOptions {
  /** The sizes of the last dimensions, which are normalised together. */
  normalizedShape: Size;
  eps?: number;
  elementwiseAffine?: boolean;
  bias?: boolean;
}

/** `(x − mean) / √(variance + eps) · weight + bias` over the last dimensions. */
export class LayerNorm extends Module {
  normalizedShape: number[];
  eps: number;
  elementwiseAffine: boolean;
  weight: Parameter | null;
  bias: Parameter | null;

  constructor(
    ...args: Arguments<
      LayerNormOptions,
      ['normalizedShape', 'eps', 'elementwiseAffine', 'bias', 'device', 'dtype']
    >
  ) {
    super();
    const defaults = {
      normalizedShape: required,
      eps: 1e-5,
      elementwiseAffine: true,
      bias: true,
      ...FACTORY,
    };
    const options = bindLayer<LayerNormOptions>(new.target, args, defaults);
    this.normalizedShape = trailingShape(new.target, options.normalizedShape);
    this.eps = options.eps;
    this.elementwiseAffine = options.elementwiseAffine;
    this.weight = this.elementwiseAffine ? emptyParameter(this.normalizedShape, options) : null;
    this.bias = this.elementwiseAffine && options.bias ? emptyParameter(this.normalizedShape, options) : null;
    this.resetParameters();
  }

  /** Sets the scale to 1 and the shift to 0. */
  resetParameters(): void {
    resetScaleAndShift(this.weight, this.bias);
  }

  override forward(input: Tensor): Tensor {
    return F.layerNorm(input, this.normalizedShape, this.weight, this.bias, this.eps);
  }

  override extraRepr(): string {
    return settings([this.normalizedShape], {
      eps: this.eps,
      elementwiseAffine: this.elementwiseAffine,
      bias: this.bias !== null,
    });
  }
}

/** Arguments of {@link RMSNorm}. */
export interface RMSNormOptions extends FactoryOptions {
  /** The sizes of the last dimensions, which are normalised together. */
  normalizedShape: Size;
  /** By default, the epsilon of the dtype that the input is computed in. */
  eps?: number | null;
  elementwiseAffine?: boolean;
}

/** `x / √(mean(x²) + eps) · weight` over the last dimensions. */
export class RMSNorm extends Module {
  normalizedShape: number[];
  eps: number | null;
  elementwiseAffine: boolean;
  weight: Parameter | null;

  constructor(
    ...args: Arguments<RMSNormOptions, ['normalizedShape', 'eps', 'elementwiseAffine', 'device', 'dtype']>
  ) {
    super();
    const defaults = { normalizedShape: required, eps: null, elementwiseAffine: true, ...FACTORY };
    const options = bindLayer<RMSNormOptions>(new.target, args, defaults);
    this.normalizedShape = trailingShape(new.target, options.normalizedShape);
    this.eps = options.eps;
    this.elementwiseAffine = options.elementwiseAffine;
    this.weight = this.elementwiseAffine ? emptyParameter(this.normalizedShape, options) : null;
    this.resetParameters();
  }

  /** Sets the scale to 1. */
  resetParameters(): void {
    resetScaleAndShift(this.weight, null);
  }

  override forward(input: Tensor): Tensor {
    return F.rmsNorm(input, this.normalizedShape, this.weight, this.eps);
  }

  override extraRepr(): string {
    return settings([this.normalizedShape], { eps: this.eps, elementwiseAffine: this.elementwiseAffine });
  }
}

/** Arguments of {@link GroupNorm}. */
export interface GroupNormOptions extends FactoryOptions {
  numGroups: number;
  numChannels: number;
  eps?: number;
  affine?: boolean;
  bias?: boolean;
}

/** Normalises each group of channels of `[N, C, …]`, then scales and shifts each channel. */
export class GroupNorm extends Module {
  numGroups: number;
  numChannels: number;
  eps: number;
  affine: boolean;
  weight: Parameter | null;
  bias: Parameter | null;

  constructor(
    ...args: Arguments<GroupNormOptions, ['numGroups', 'numChannels', 'eps', 'affine', 'device', 'dtype']>
  ) {
    super();
    const defaults = {
      numGroups: required,
      numChannels: required,
      eps: 1e-5,
      affine: true,
      ...FACTORY,
      bias: true,
    };
    const options = bindLayer<GroupNormOptions>(new.target, args, defaults);
    this.numGroups = checkCount(new.target, 'numGroups', options.numGroups, 1);
    this.numChannels = checkCount(new.target, 'numChannels', options.numChannels);
    checkDivisible(new.target, ['numChannels', this.numChannels], ['numGroups', this.numGroups]);
    this.eps = options.eps;
    this.affine = options.affine;
    this.weight = this.affine ? emptyParameter([this.numChannels], options) : null;
    this.bias = this.affine && options.bias ? emptyParameter([this.numChannels], options) : null;
    this.resetParameters();
  }

  /** Sets the scale to 1 and the shift to 0. */
  resetParameters(): void {
    resetScaleAndShift(this.weight, this.bias);
  }

  override forward(input: Tensor): Tensor {
    return F.groupNorm(input, this.numGroups, this.weight, this.bias, this.eps);
  }

  override extraRepr(): string {
    return settings([this.numGroups, this.numChannels], {
      eps: this.eps,
      affine: this.affine,
      bias: this.bias !== null,
    });
  }
}

/** Arguments of {@link LocalResponseNorm}. */
export interface LocalResponseNormOptions {
  size: number;
  alpha?: number;
  beta?: number;
  k?: number;
}

/** Divides by `(k + alpha · mean(x²))^beta`, with the mean over `size` neighbouring channels. */
export class LocalResponseNorm extends Module {
  size: number;
  alpha: number;
  beta: number;
  k: number;

  constructor(...args: Arguments<LocalResponseNormOptions, ['size', 'alpha', 'beta', 'k']>) {
    super();
    const options = bindLayer<LocalResponseNormOptions>(new.target, args, {
      size: required,
      alpha: 1e-4,
      beta: 0.75,
      k: 1,
    });
    this.size = checkCount(new.target, 'size', options.size, 1);
    this.alpha = options.alpha;
    this.beta = options.beta;
    this.k = options.k;
  }

  override forward(input: Tensor): Tensor {
    return F.localResponseNorm(input, this.size, this.alpha, this.beta, this.k);
  }

  override extraRepr(): string {
    return settings([this.size], { alpha: this.alpha, beta: this.beta, k: pythonFloat(this.k) });
  }
}
