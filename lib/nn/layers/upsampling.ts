// Layers that resize the spatial dimensions.
import { type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { pythonFloat, settings } from '../printing';
import { bindLayer, type Size } from './common';

/** Arguments of {@link Upsample}. */
export interface UpsampleOptions {
  size?: Size | null;
  scaleFactor?: Size | null;
  mode?: F.InterpolationMode;
  alignCorners?: boolean | null;
  recomputeScaleFactor?: boolean | null;
}

/** Resizes `[N, C, …]` to `size`, or by `scaleFactor`, as `F.interpolate` does. */
export class Upsample extends Module {
  size: Size | null;
  scaleFactor: Size | null;
  mode: F.InterpolationMode;
  alignCorners: boolean | null;
  recomputeScaleFactor: boolean | null;

  constructor(
    ...args: Arguments<
      UpsampleOptions,
      ['size', 'scaleFactor', 'mode', 'alignCorners', 'recomputeScaleFactor']
    >
  ) {
    super();
    const options = bindLayer<UpsampleOptions>(new.target, args, {
      size: null,
      scaleFactor: null,
      mode: 'nearest',
      alignCorners: null,
      recomputeScaleFactor: null,
    });
    this.size = options.size;
    this.scaleFactor = options.scaleFactor;
    this.mode = options.mode;
    this.alignCorners = options.alignCorners;
    this.recomputeScaleFactor = options.recomputeScaleFactor;
  }

  override forward(input: Tensor): Tensor {
    return F.interpolate(
      input,
      this.size,
      this.scaleFactor,
      this.mode,
      this.alignCorners,
      this.recomputeScaleFactor,
    );
  }

  override extraRepr(): string {
    const { size, scaleFactor: scale, mode } = this;
    const floats = (value: Size) => (typeof value === 'number' ? pythonFloat(value) : value.map(pythonFloat));
    return settings([], {
      ...(scale === null ? { size } : { scaleFactor: floats(scale) }),
      mode: `'${mode}'`,
    });
  }
}

type Resizing = Pick<UpsampleOptions, 'size' | 'scaleFactor'>;

/** {@link Upsample} of images, to the nearest pixel. */
export class UpsamplingNearest2d extends Upsample {
  constructor(...args: Arguments<Resizing, ['size', 'scaleFactor']>) {
    super({ ...bindLayer<Resizing>(new.target, args, { size: null, scaleFactor: null }), mode: 'nearest' });
  }
}

/** {@link Upsample} of images, bilinear, with the corners aligned. */
export class UpsamplingBilinear2d extends Upsample {
  constructor(...args: Arguments<Resizing, ['size', 'scaleFactor']>) {
    super({
      ...bindLayer<Resizing>(new.target, args, { size: null, scaleFactor: null }),
      mode: 'bilinear',
      alignCorners: true,
    });
  }
}
