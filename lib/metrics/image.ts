// How close images are to the true ones.
import { bindArguments, checkChoice, required, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { warn } from '../common/warn';
import { perDimension } from '../nn/functional/checks';
import { arange, conv2d, conv3d, getDefaultDtype, kernels, scope, zeros, type Tensor } from '../tensor';
import { Metric, type MetricOptions } from './metric';
import { dimZeroCat } from './state';
import { checkSameShape, shapeError } from './task';

/** The options that the metrics of images share. */
export interface ImageOptions extends MetricOptions {
  /** The distance from the darkest value to the brightest, or those two, to which the images are then clamped. */
  dataRange?: number | readonly [number, number] | null;
  /** How the scores of the images combine. With `'none'` or `null`, each is kept. By default, their mean. */
  reduction?: 'elementwise_mean' | 'sum' | 'none' | null;
}

abstract class ImageMetric extends Metric {
  static override readonly isDifferentiable: boolean = true;
  static override readonly fullStateUpdate: boolean = false;
  readonly dataRange: number | null;
  readonly reduction: 'elementwise_mean' | 'sum' | 'none';
  private readonly bounds: readonly [number, number] | null;
  /** @internal */
  protected sum = this.addState('sum', zeros([], { dtype: 'float64' }), 'sum');
  /** @internal */
  protected total = this.addState('total', this.sum, 'sum');
  /** @internal */
  protected scores = this.addState('scores', [], 'cat');

  constructor(options: Required<ImageOptions>) {
    super(options);
    const [call, { dataRange }] = [new.target.name, options];
    this.bounds = isArray(dataRange) ? dataRange : null;
    const width = isArray(dataRange) && dataRange.length === 2 ? dataRange[1] - dataRange[0] : dataRange;
    this.dataRange = width === null ? null : checkRange(call, 'dataRange', width, Number.MIN_VALUE);
    this.reduction = checkChoice(call, 'reduction', options.reduction ?? 'none', [
      'elementwise_mean',
      'sum',
      'none',
    ]);
  }

  compute(): Tensor {
    if (this.reduction === 'none') return dimZeroCat(this.scores).squeeze();
    return (this.reduction === 'sum' ? this.sum : this.sum.div(this.total)).to(getDefaultDtype());
  }

  /** @internal The inputs, checked, clamped, and in float32 at least. */
  protected imagesOf(preds: Tensor, target: Tensor): Tensor[] {
    checkSameShape(`${this.constructor.name}.update`, preds, target);
    const images = [preds, target].map((each) => each.to(preds.dtype === 'float64' ? 'float64' : 'float32'));
    return images.map((each) => (this.bounds ? each.clamp(...this.bounds) : each));
  }

  /** @internal Adds a score for each image. */
  protected record(scores: Tensor): void {
    if (this.reduction === 'none') this.scores.push(scores.reshape(-1));
    this.sum.add_(scores.double().sum());
    this.total.add_(scores.numel());
  }
}

/** The options of {@link PeakSignalNoiseRatio}. */
export interface PeakSignalNoiseRatioOptions extends ImageOptions {
  dataRange: number | readonly [number, number];
  /** The base of the logarithm. Default 10. */
  base?: number;
  /** The dimensions of one image, which then has a score of its own. With `null`, all pixels share one error. */
  dim?: number | readonly number[] | null;
}

/** `10·log(dataRange² / MSE)`, in decibels. */
export class PeakSignalNoiseRatio extends ImageMetric {
  readonly base: number;
  readonly dim: number | readonly number[] | null;

  constructor(...args: Arguments<PeakSignalNoiseRatioOptions, ['dataRange', 'base', 'reduction', 'dim']>) {
    const call = new.target.name;
    const options = bindArguments<PeakSignalNoiseRatioOptions>(call, args, {
      dataRange: required,
      base: 10,
      reduction: 'elementwise_mean',
      dim: null,
      syncOnCompute: true,
    });
    super(options);
    checkRange(call, 'dataRange', this.dataRange);
    this.base = checkRange(call, 'base', options.base, Number.MIN_VALUE);
    this.dim = options.dim;
    if (this.dim === null && this.reduction !== 'elementwise_mean')
      warn(`${call}: reduction does nothing without dim.`);
  }

  /** Adds images and the true ones, of any one shape. */
  update(preds: Tensor, target: Tensor): void {
    const [x, y] = this.imagesOf(preds, target);
    const errors = x.sub(y).square();
    if (this.dim !== null) return this.record(this.decibels(errors.mean(this.dim)));
    this.sum.add_(errors.sum({ dtype: 'float64' }));
    this.total.add_(errors.numel());
  }

  override compute(): Tensor {
    return this.dim === null
      ? this.decibels(this.sum.div(this.total)).to(getDefaultDtype())
      : super.compute();
  }

  private decibels(meanSquare: Tensor): Tensor {
    return meanSquare
      .div(this.dataRange! ** 2)
      .log()
      .mul(-10 / Math.log(this.base));
  }
}

/** The options of {@link StructuralSimilarityIndexMeasure}. With no `dataRange`, each batch's own is used. */
export interface StructuralSimilarityOptions extends ImageOptions {
  /** Whether the window is a Gaussian, which reaches `3.5·sigma` each way, or a box of `kernelSize`. Default `true`. */
  gaussianKernel?: boolean;
  /** The Gaussian's standard deviation, or one for each axis. Default 1.5. */
  sigma?: number | readonly number[];
  /** The box's side, which is odd, or one for each axis. Default 11. */
  kernelSize?: number | readonly number[];
  /** Times `dataRange`, what steadies the comparison of brightness. Default 0.01. */
  k1?: number;
  /** Times `dataRange`, what steadies the comparison of contrast. Default 0.03. */
  k2?: number;
}

type Order = ['gaussianKernel', 'sigma', 'kernelSize', 'reduction', 'dataRange', 'k1', 'k2'];

/** SSIM (Wang et al., 2004): how alike brightness, contrast and structure are in each window. It is 1 for equal images. */
export class StructuralSimilarityIndexMeasure extends ImageMetric {
  readonly gaussianKernel: boolean;
  readonly sigma: number | readonly number[];
  readonly kernelSize: number | readonly number[];
  readonly k1: number;
  readonly k2: number;

  constructor(...args: Arguments<StructuralSimilarityOptions, Order>) {
    const call = new.target.name;
    const options = bindArguments<StructuralSimilarityOptions>(call, args, {
      gaussianKernel: true,
      sigma: 1.5,
      kernelSize: 11,
      reduction: 'elementwise_mean',
      dataRange: null,
      k1: 0.01,
      k2: 0.03,
      syncOnCompute: true,
    });
    super(options);
    for (const sigma of [options.sigma].flat()) checkRange(call, 'sigma', sigma, Number.MIN_VALUE, 1e4);
    if ([options.kernelSize].flat().some((size) => checkWhole(call, 'kernelSize', size, 1) % 2 === 0)) {
      throw new RangeError(`${call}: kernelSize must be odd, received ${describe(options.kernelSize)}.`);
    }
    if (options.gaussianKernel && options.kernelSize !== 11 && options.sigma === 1.5) {
      warn(
        `${call}: the Gaussian window takes its size from sigma. For kernelSize, set gaussianKernel: false.`,
      );
    }
    this.gaussianKernel = options.gaussianKernel;
    this.sigma = options.sigma;
    this.kernelSize = options.kernelSize;
    this.k1 = checkRange(call, 'k1', options.k1);
    this.k2 = checkRange(call, 'k2', options.k2);
  }

  /** Adds images `[N, C, H, W]` or volumes `[N, C, D, H, W]`, and the true ones. */
  update(preds: Tensor, target: Tensor): void {
    const [x, y] = this.imagesOf(preds, target);
    if (x.dim() !== 4 && x.dim() !== 5) {
      throw shapeError(`${this.constructor.name}.update`, preds, target, '[N, C, H, W] or [N, C, D, H, W]');
    }
    this.record(scope(() => this.similarity(x, y).flatten(1).mean(1)));
  }

  private similarity(x: Tensor, y: Tensor): Tensor {
    const extent = (images: Tensor): Tensor => images.max().sub(images.min());
    const range = this.dataRange === null ? extent(x).maximum(extent(y)) : x.newFull([], this.dataRange);
    const [c1, c2] = [this.k1, this.k2].map((k) => range.mul(k).square());
    const [mx, my, xx, yy, xy] = [x, y, x.square(), y.square(), x.mul(y)].map((each) =>
      this.localMeans(each),
    );
    const variances = xx.sub(mx.square()).clamp(0).add(yy.sub(my.square()).clamp(0));
    const brightness = mx.mul(my).mul(2).add(c1).div(mx.square().add(my.square()).add(c1));
    return brightness.mul(xy.sub(mx.mul(my)).mul(2).add(c2)).div(variances.add(c2));
  }

  /** The mean in the window around each pixel. The window is a product of one for each axis, applied in turn. */
  private localMeans(images: Tensor): Tensor {
    const [call, channels] = [this.constructor.name, images.size(1)];
    const axes = images.dim() - 2;
    const sizes = perDimension(call, 'kernelSize', this.kernelSize, axes);
    return perDimension(call, 'sigma', this.sigma, axes).reduce((means, sigma, axis) => {
      const reach = this.gaussianKernel ? Math.floor(3.5 * sigma + 0.5) : (sizes[axis] - 1) / 2;
      if (reach >= images.size(axis + 2)) {
        throw new RangeError(
          `${call}.update: ${describe(images)} is too small for a window of ${2 * reach + 1}.`,
        );
      }
      const offsets = arange(-reach, reach + 1, { dtype: images.dtype, device: images.device });
      const weights = offsets
        .square()
        .mul(this.gaussianKernel ? -0.5 / sigma ** 2 : 0)
        .softmax(0);
      const along = sizes.map((_, d) => (d === axis ? reach : 0));
      const window = weights
        .view(along.map((each) => 2 * each + 1))
        .expand([channels, 1, ...along.map(() => -1)]);
      const padded = kernels.pad(
        means,
        along.toReversed().flatMap((each) => [each, each]),
        'reflect',
      );
      return (axes === 2 ? conv2d : conv3d)(padded, window, { groups: channels });
    }, images);
  }
}
