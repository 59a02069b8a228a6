// Mean errors of real-valued predictions. Sums are held in float64, so long epochs lose no precision.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { sameShape } from '../common/shapes';
import { getDefaultDtype, zeros, type Tensor } from '../tensor';
import { Metric, type MetricOptions } from './metric';
import { checkTensors, shapeError } from './task';

/** The options of {@link MeanAbsoluteError}. */
export interface MeanErrorOptions extends MetricOptions {
  /** With more than one, the inputs are `[N, numOutputs]` and each column has its own mean. */
  numOutputs?: number;
}

/** The options of {@link MeanSquaredError}. */
export interface MeanSquaredErrorOptions extends MeanErrorOptions {
  /** With `false`, the root of the mean. */
  squared?: boolean;
}

const DEFAULTS: Required<MeanErrorOptions> = { numOutputs: 1, syncOnCompute: true };

/** A mean of float64 sums, in the default dtype. */
export function meanOf(sum: Tensor, count: Tensor): Tensor {
  return sum.div(count).to(getDefaultDtype());
}

/** The mean of an error of each element. */
export abstract class MeanError extends Metric {
  static override readonly fullStateUpdate: boolean = false;
  readonly numOutputs: number;
  protected sum: Tensor;
  protected total = this.addState('total', zeros([], { dtype: 'int64' }), 'sum');

  constructor(options: Required<MeanErrorOptions>) {
    super(options);
    this.numOutputs = checkWhole(new.target.name, 'numOutputs', options.numOutputs, 1);
    this.sum = this.addState('sum', zeros([this.numOutputs], { dtype: 'float64' }), 'sum');
  }

  /** Adds predictions and the true values, which have the same shape. */
  update(preds: Tensor, target: Tensor): void {
    const call = `${this.constructor.name}.update`;
    const { numOutputs } = this;
    checkTensors(call, preds, target);
    if (!sameShape(preds.shape, target.shape) || (numOutputs > 1 && preds.shape.at(-1) !== numOutputs)) {
      throw shapeError(call, preds, target, `the same shape${numOutputs > 1 ? `, [N, ${numOutputs}]` : ''}`);
    }
    const errors = this.errorOf(preds.double().sub(target.double()), target).reshape(-1, numOutputs);
    this.sum.add_(errors.sum(0));
    this.total.add_(errors.size(0));
  }

  compute(): Tensor {
    return meanOf(this.sum, this.total).squeeze();
  }

  protected abstract errorOf(difference: Tensor, target: Tensor): Tensor;
}

/** The mean of `(preds − target)²`. */
export class MeanSquaredError extends MeanError {
  readonly squared: boolean;

  constructor(...args: Arguments<MeanSquaredErrorOptions, ['squared', 'numOutputs']>) {
    const options = bindArguments<MeanSquaredErrorOptions>(new.target.name, args, {
      squared: true,
      ...DEFAULTS,
    });
    super(options);
    this.squared = options.squared;
  }

  override compute(): Tensor {
    return this.squared ? super.compute() : super.compute().sqrt();
  }

  protected errorOf(difference: Tensor): Tensor {
    return difference.square();
  }
}

/** The mean of `|preds − target|`. */
export class MeanAbsoluteError extends MeanError {
  constructor(...args: Arguments<MeanErrorOptions, ['numOutputs']>) {
    super(bindArguments<MeanErrorOptions>(new.target.name, args, DEFAULTS));
  }

  protected errorOf(difference: Tensor): Tensor {
    return difference.abs();
  }
}
