// Layers that pad the last one, two or three dimensions. Amounts run from the last dimension backwards:
// `[left, right, top, bottom, front, back]`. One number pads every side alike.
import { required, type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { Module } from '../module';
import { python, pythonFloat, settings } from '../printing';
import { bindLayer, expandSize, type Size } from './common';

type Mode = 'constant' | 'reflect' | 'replicate' | 'circular';

abstract class Pad extends Module {
  static readonly dims: number;
  static readonly mode: Mode;
  /** A negative amount crops. */
  padding: number[];

  constructor(...args: Arguments<{ padding: Size }, ['padding']>) {
    super();
    const { padding } = bindLayer<{ padding: Size }>(new.target, args, { padding: required });
    this.padding = expandSize(new.target, 'padding', padding, 2 * new.target.dims, -Infinity);
  }

  override forward(input: Tensor): Tensor {
    return F.pad(input, this.padding, (this.constructor as typeof Pad).mode);
  }

  override extraRepr(): string {
    return python(this.padding);
  }
}

/** Arguments of the `ConstantPad` layers. */
export interface ConstantPadOptions {
  padding: Size;
  value: number;
}

abstract class ConstantPad extends Pad {
  value: number;

  constructor(...args: Arguments<ConstantPadOptions, ['padding', 'value']>) {
    const { padding, value } = bindLayer<ConstantPadOptions>(new.target, args, {
      padding: required,
      value: required,
    });
    super(padding);
    this.value = value;
  }

  override forward(input: Tensor): Tensor {
    return F.pad(input, this.padding, 'constant', this.value);
  }

  override extraRepr(): string {
    return settings([], { padding: this.padding, value: pythonFloat(this.value) });
  }
}

/** Pads the last dimension with `value`. */
export class ConstantPad1d extends ConstantPad {
  static override readonly dims = 1;
}

/** Pads the last two dimensions with `value`. */
export class ConstantPad2d extends ConstantPad {
  static override readonly dims = 2;
}

/** Pads the last three dimensions with `value`. */
export class ConstantPad3d extends ConstantPad {
  static override readonly dims = 3;
}

/** Pads the last dimension with zeros. */
export class ZeroPad1d extends Pad {
  static override readonly dims = 1;
  static override readonly mode = 'constant';
}

/** Pads the last two dimensions with zeros. */
export class ZeroPad2d extends Pad {
  static override readonly dims = 2;
  static override readonly mode = 'constant';
}

/** Pads the last three dimensions with zeros. */
export class ZeroPad3d extends Pad {
  static override readonly dims = 3;
  static override readonly mode = 'constant';
}

/** Pads the last dimension with its mirror image. */
export class ReflectionPad1d extends Pad {
  static override readonly dims = 1;
  static override readonly mode = 'reflect';
}

/** Pads the last two dimensions with their mirror image. */
export class ReflectionPad2d extends Pad {
  static override readonly dims = 2;
  static override readonly mode = 'reflect';
}

/** Pads the last three dimensions with their mirror image. */
export class ReflectionPad3d extends Pad {
  static override readonly dims = 3;
  static override readonly mode = 'reflect';
}

/** Pads the last dimension by repeating the edge. */
export class ReplicationPad1d extends Pad {
  static override readonly dims = 1;
  static override readonly mode = 'replicate';
}

/** Pads the last two dimensions by repeating the edge. */
export class ReplicationPad2d extends Pad {
  static override readonly dims = 2;
  static override readonly mode = 'replicate';
}

/** Pads the last three dimensions by repeating the edge. */
export class ReplicationPad3d extends Pad {
  static override readonly dims = 3;
  static override readonly mode = 'replicate';
}

/** Pads the last dimension by wrapping around. */
export class CircularPad1d extends Pad {
  static override readonly dims = 1;
  static override readonly mode = 'circular';
}

/** Pads the last two dimensions by wrapping around. */
export class CircularPad2d extends Pad {
  static override readonly dims = 2;
  static override readonly mode = 'circular';
}

/** Pads the last three dimensions by wrapping around. */
export class CircularPad3d extends Pad {
  static override readonly dims = 3;
  static override readonly mode = 'circular';
}
