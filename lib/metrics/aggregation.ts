// Running means, sums and extremes of any values, such as a loss.
import { readLater, refuseLater } from '../capture';
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import { full, getDefaultDtype, Tensor } from '../tensor';
import { Metric, type MetricOptions } from './metric';
import { meanOf } from './regression';

/** The options of the aggregating metrics. */
export interface AggregationOptions extends MetricOptions {
  /** What a NaN does: throws, is left out with or without a warning, or with `'disable'` is not looked for. */
  nanStrategy?: 'error' | 'warn' | 'ignore' | 'disable';
}

const scalar = (value: number): Tensor => full([], value, { dtype: 'float64' });

abstract class Aggregator extends Metric {
  static override readonly fullStateUpdate: boolean = false;
  readonly nanStrategy: Required<AggregationOptions>['nanStrategy'];
  protected abstract value: Tensor;

  constructor(...args: Arguments<AggregationOptions, ['nanStrategy']>) {
    const call = new.target.name;
    const options = bindArguments<AggregationOptions>(call, args, {
      nanStrategy: 'warn',
      syncOnCompute: true,
    });
    super(options);
    this.nanStrategy = checkChoice(call, 'nanStrategy', options.nanStrategy, [
      'error',
      'warn',
      'ignore',
      'disable',
    ]);
  }

  compute(): Tensor {
    return this.value.to(getDefaultDtype());
  }

  /** `input` in float64. */
  protected widen(input: number | Tensor): Tensor {
    if (input instanceof Tensor) return input.double();
    if (typeof input === 'number') return scalar(input).to(this.device);
    throw new TypeError(
      `${this.constructor.name}.update: expected a number or a tensor, received ${describe(input)}.`,
    );
  }

  /** `input` in float64, with `neutral` in place of each NaN that is to be left out. */
  protected screen(input: number | Tensor, neutral: number): Tensor {
    const values = this.widen(input);
    if (this.nanStrategy === 'disable') return values;
    const nans = values.isnan();
    const message = `${this.constructor.name}.update: received NaN`;
    if (this.nanStrategy === 'warn') {
      readLater(nans.any(), (found) => found && warn(`${message}, which is left out.`));
    } else if (this.nanStrategy === 'error') {
      const refusal = `${message}. To leave it out, set nanStrategy: 'ignore'.`;
      if (!refuseLater(nans, () => nans, refusal) && nans.any().item()) throw new RangeError(refusal);
    }
    return values.maskedFill(nans, neutral);
  }
}

/** The weighted mean of all values. */
export class MeanMetric extends Aggregator {
  protected value = this.addState('value', scalar(0), 'sum');
  protected weight = this.addState('weight', scalar(0), 'sum');

  /** Adds values, with weights that broadcast to their shape. */
  update(value: number | Tensor, weight: number | Tensor = 1): void {
    const values = this.widen(value);
    let weights = this.screen(weight, 0).expandAs(values);
    if (this.nanStrategy !== 'disable') weights = weights.maskedFill(values.isnan(), 0);
    this.value.add_(this.screen(values, 0).mul(weights).sum());
    this.weight.add_(weights.sum());
  }

  override compute(): Tensor {
    return meanOf(this.value, this.weight);
  }
}

/** The sum of all values. */
export class SumMetric extends Aggregator {
  protected value = this.addState('value', scalar(0), 'sum');

  /** Adds values. */
  update(value: number | Tensor): void {
    this.value.add_(this.screen(value, 0).sum());
  }
}

/** The largest of all values. */
export class MaxMetric extends Aggregator {
  protected value = this.addState('value', scalar(-Infinity), 'max');

  /** Adds values. */
  update(value: number | Tensor): void {
    const values = this.screen(value, -Infinity);
    if (values.numel() > 0) this.value = this.value.maximum(values.max());
  }
}

/** The smallest of all values. */
export class MinMetric extends Aggregator {
  protected value = this.addState('value', scalar(Infinity), 'min');

  /** Adds values. */
  update(value: number | Tensor): void {
    const values = this.screen(value, Infinity);
    if (values.numel() > 0) this.value = this.value.minimum(values.min());
  }
}
