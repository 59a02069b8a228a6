// Precisions that hold weights and inputs in one dtype other than float32.
import { bindArguments, checkChoice, type Arguments } from '../../common/arguments';
import type { Module } from '../../nn/module';
import { mapTensors, withDefaultDtype, type FloatDType } from '../../tensor';
import { PrecisionPlugin } from './precision-plugin';

/** Converts floating parameters, buffers and inputs, and makes the dtype the default inside the steps. */
abstract class TruePrecisionPlugin extends PrecisionPlugin {
  protected abstract readonly dtype: FloatDType;

  override convertModule(module: Module): void {
    module[this.dtype === 'float64' ? 'double' : this.dtype === 'float16' ? 'half' : 'bfloat16']();
  }

  /** @internal The dtype is the default only until `create` first awaits. */
  override initContext<T>(create: () => T): T {
    return withDefaultDtype(this.dtype, () => [create()])[0];
  }

  override convertInput(batch: unknown): unknown {
    return mapTensors(batch, (tensor) =>
      tensor.isFloatingPoint() && tensor.dtype !== this.dtype ? tensor.to(this.dtype) : tensor,
    );
  }

  override forwardContext<T>(step: () => T): T {
    return withDefaultDtype(this.dtype, step);
  }
}

/** `precision: 64`. Integer and complex tensors stay as they are. */
export class DoublePrecisionPlugin extends TruePrecisionPlugin {
  protected readonly dtype = 'float64';

  constructor() {
    super();
    this.precision = '64-true';
  }
}

/** Options of {@link HalfPrecisionPlugin}. */
export interface HalfPrecisionOptions {
  /** Default: `'16-true'`. */
  precision?: '16-true' | 'bf16-true';
}

/** `precision: '16-true'` or `'bf16-true'`: half the memory, with no float32 copy of the weights. */
export class HalfPrecisionPlugin extends TruePrecisionPlugin {
  protected readonly dtype: FloatDType;

  constructor(...args: Arguments<HalfPrecisionOptions, ['precision']>) {
    super();
    const call = 'new HalfPrecisionPlugin';
    const { precision } = bindArguments<HalfPrecisionOptions>(call, args, { precision: '16-true' });
    this.precision = checkChoice(call, 'precision', precision, ['16-true', 'bf16-true']);
    this.dtype = precision === '16-true' ? 'float16' : 'bfloat16';
  }
}
