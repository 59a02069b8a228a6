// Max pooling and its inverse. Each also takes an input without the batch dimension.
import { required, type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { settings } from '../printing';
import { bindLayer, expandSize, type Size } from './common';

/** What a max-pooling layer returns: the maxima, and with `returnIndices` where they were. */
export type Pooled<Indices extends boolean> = Indices extends true ? F.PooledWithIndices : Tensor;

/** A constructor's arguments, from which a named `returnIndices` is inferred as `Indices`. */
type PoolArguments<Options, Order extends PropertyKey[], Indices> =
  | Arguments<Options & { returnIndices?: false }, Order>
  | [
      ...positional: (F.OutputSize | boolean | null)[],
      options: Partial<Options> & { returnIndices: Indices },
    ];

type Indexed<Options> = Options & { returnIndices?: boolean };
type MaxPoolOrder = ['kernelSize', 'stride', 'padding', 'dilation', 'returnIndices', 'ceilMode'];

abstract class MaxPool<Indices extends boolean> extends Module {
  static readonly pool: typeof F.maxPool1d;
  kernelSize: Size;
  stride: Size;
  padding: Size;
  dilation: Size;
  returnIndices: boolean;
  ceilMode: boolean;

  constructor(...args: PoolArguments<F.MaxPoolOptions, MaxPoolOrder, Indices>) {
    super();
    const options = bindLayer<Indexed<F.MaxPoolOptions>>(new.target, args, {
      kernelSize: required,
      stride: null,
      padding: 0,
      dilation: 1,
      returnIndices: false,
      ceilMode: false,
    });
    this.kernelSize = options.kernelSize;
    this.stride = options.stride ?? options.kernelSize;
    this.padding = options.padding;
    this.dilation = options.dilation;
    this.returnIndices = options.returnIndices;
    this.ceilMode = options.ceilMode;
  }

  override forward(input: Tensor): Pooled<Indices> {
    const { pool } = this.constructor as typeof MaxPool;
    const { kernelSize, stride, padding, dilation, ceilMode, returnIndices } = this;
    return pool(input, kernelSize, stride, padding, dilation, ceilMode, returnIndices) as Pooled<Indices>;
  }

  override extraRepr(): string {
    const { kernelSize, stride, padding, dilation, ceilMode } = this;
    return settings([], { kernelSize, stride, padding, dilation, ceilMode });
  }
}

/** The maximum of each window of `[N, C, L]`. */
export class MaxPool1d<Indices extends boolean = false> extends MaxPool<Indices> {
  static override readonly pool = F.maxPool1d;
}

/** The maximum of each window of `[N, C, H, W]`. */
export class MaxPool2d<Indices extends boolean = false> extends MaxPool<Indices> {
  static override readonly pool = F.maxPool2d;
}

/** The maximum of each window of `[N, C, D, H, W]`. */
export class MaxPool3d<Indices extends boolean = false> extends MaxPool<Indices> {
  static override readonly pool = F.maxPool3d;
}

abstract class AdaptiveMaxPool<Indices extends boolean> extends Module {
  static readonly pool: typeof F.adaptiveMaxPool1d;
  /** A `null` keeps the input's size in that dimension. */
  outputSize: F.OutputSize;
  returnIndices: boolean;

  constructor(...args: PoolArguments<F.AdaptivePoolOptions, ['outputSize', 'returnIndices'], Indices>) {
    super();
    const options = bindLayer<Indexed<F.AdaptivePoolOptions>>(new.target, args, {
      outputSize: required,
      returnIndices: false,
    });
    this.outputSize = options.outputSize;
    this.returnIndices = options.returnIndices;
  }

  override forward(input: Tensor): Pooled<Indices> {
    const { pool } = this.constructor as typeof AdaptiveMaxPool;
    return pool(input, this.outputSize, this.returnIndices) as Pooled<Indices>;
  }

  override extraRepr(): string {
    return settings([], { outputSize: this.outputSize });
  }
}

/** Max-pools `[N, C, L]` down to `outputSize`, whatever its own size. */
export class AdaptiveMaxPool1d<Indices extends boolean = false> extends AdaptiveMaxPool<Indices> {
  static override readonly pool = F.adaptiveMaxPool1d;
}

/** Max-pools `[N, C, H, W]` down to `outputSize`, whatever its own size. */
export class AdaptiveMaxPool2d<Indices extends boolean = false> extends AdaptiveMaxPool<Indices> {
  static override readonly pool = F.adaptiveMaxPool2d;
}

/** Max-pools `[N, C, D, H, W]` down to `outputSize`, whatever its own size. */
export class AdaptiveMaxPool3d<Indices extends boolean = false> extends AdaptiveMaxPool<Indices> {
  static override readonly pool = F.adaptiveMaxPool3d;
}

type FractionalOptions = Omit<F.FractionalMaxPoolOptions, '_randomSamples'>;
type FractionalOrder = ['kernelSize', 'outputSize', 'outputRatio', 'returnIndices'];

abstract class FractionalMaxPool<Indices extends boolean> extends Module {
  static readonly pool: typeof F.fractionalMaxPool2d;
  kernelSize: Size;
  outputSize: Size | null;
  outputRatio: Size | null;
  returnIndices: boolean;

  constructor(...args: PoolArguments<FractionalOptions, FractionalOrder, Indices>) {
    super();
    const options = bindLayer<Indexed<FractionalOptions>>(new.target, args, {
      kernelSize: required,
      outputSize: null,
      outputRatio: null,
      returnIndices: false,
    });
    if ((options.outputSize === null) === (options.outputRatio === null)) {
      throw new TypeError(`${new.target.name}: give exactly one of outputSize and outputRatio.`);
    }
    this.kernelSize = options.kernelSize;
    this.outputSize = options.outputSize;
    this.outputRatio = options.outputRatio;
    this.returnIndices = options.returnIndices;
  }

  override forward(input: Tensor): Pooled<Indices> {
    const { pool } = this.constructor as typeof FractionalMaxPool;
    return pool(
      input,
      this.kernelSize,
      this.outputSize,
      this.outputRatio,
      this.returnIndices,
    ) as Pooled<Indices>;
  }
}

/** Max-pools `[N, C, H, W]` at random steps, to `outputSize` or by `outputRatio`. */
export class FractionalMaxPool2d<Indices extends boolean = false> extends FractionalMaxPool<Indices> {
  static override readonly pool = F.fractionalMaxPool2d;
}

/** Max-pools `[N, C, D, H, W]` at random steps, to `outputSize` or by `outputRatio`. */
export class FractionalMaxPool3d<Indices extends boolean = false> extends FractionalMaxPool<Indices> {
  static override readonly pool = F.fractionalMaxPool3d;
}

/** Arguments of the `MaxUnpool` layers: those of the pooling to undo. */
export type MaxUnpoolOptions = Pick<F.MaxPoolOptions, 'kernelSize' | 'stride' | 'padding'>;

type Unpooling = { outputSize?: readonly number[] | null };

abstract class MaxUnpool extends Module {
  static readonly dims: 1 | 2 | 3;
  kernelSize: number[];
  stride: number[];
  padding: number[];

  constructor(...args: Arguments<MaxUnpoolOptions, ['kernelSize', 'stride', 'padding']>) {
    super();
    const { dims } = new.target;
    const options = bindLayer<MaxUnpoolOptions>(new.target, args, {
      kernelSize: required,
      stride: null,
      padding: 0,
    });
    this.kernelSize = expandSize(new.target, 'kernelSize', options.kernelSize, dims, 1);
    this.stride = expandSize(new.target, 'stride', options.stride ?? options.kernelSize, dims, 1);
    this.padding = expandSize(new.target, 'padding', options.padding, dims);
  }

  override forward(input: Tensor, indices: Tensor, ...args: Arguments<Unpooling, ['outputSize']>): Tensor {
    const { outputSize } = bindLayer<Unpooling>(this.constructor, args, { outputSize: null });
    const unpool = F[`maxUnpool${(this.constructor as typeof MaxUnpool).dims}d`];
    return unpool(input, indices, this.kernelSize, this.stride, this.padding, outputSize);
  }

  override extraRepr(): string {
    return settings([], { kernelSize: this.kernelSize, stride: this.stride, padding: this.padding });
  }
}

/** Puts the maxima of a {@link MaxPool1d} back in their places, among zeros. */
export class MaxUnpool1d extends MaxUnpool {
  static override readonly dims = 1;
}

/** Puts the maxima of a {@link MaxPool2d} back in their places, among zeros. */
export class MaxUnpool2d extends MaxUnpool {
  static override readonly dims = 2;
}

/** Puts the maxima of a {@link MaxPool3d} back in their places, among zeros. */
export class MaxUnpool3d extends MaxUnpool {
  static override readonly dims = 3;
}
