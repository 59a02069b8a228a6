// The affine layer of GPT-2 and its relatives.
import type { Arguments } from '../common/arguments';
import { normal_, zeros_ } from '../nn/init';
import { emptyParameter } from '../nn/layers/common';
import { bindLinear, type LinearOptions } from '../nn/layers/linear';
import { Module } from '../nn/module';
import { settings } from '../nn/printing';
import { kernels, scope, type Parameter, type Tensor } from '../tensor';

/**
 * `y = x W + b`: a Linear whose weight is stored as `[inFeatures, outFeatures]`, like the `Conv1D` of
 * `transformers`, so that such checkpoints load and save unchanged. `W` starts from N(0, 0.02²) and `b` from 0.
 */
export class TransposedLinear extends Module {
  inFeatures: number;
  outFeatures: number;
  weight: Parameter;
  bias: Parameter | null;

  constructor(...args: Arguments<LinearOptions, ['inFeatures', 'outFeatures', 'bias', 'device', 'dtype']>) {
    super();
    const options = bindLinear(new.target, args);
    this.inFeatures = options.inFeatures;
    this.outFeatures = options.outFeatures;
    this.weight = normal_(emptyParameter([this.inFeatures, this.outFeatures], options), 0, 0.02);
    this.bias = options.bias ? zeros_(emptyParameter([this.outFeatures], options)) : null;
  }

  override forward(input: Tensor): Tensor {
    return scope(() => kernels.linear(input, this.weight.t(), this.bias));
  }

  override extraRepr(): string {
    return settings([], { inFeatures: this.inFeatures, outFeatures: this.outFeatures });
  }
}
