// Several metrics that take the same inputs.
import { bindArguments, type Arguments } from '../common/arguments';
import { describe, isArray, isPlainObject } from '../common/values';
import type { Tensor } from '../tensor';
import { Metric } from './metric';

/** The options of {@link MetricCollection}. */
export interface MetricCollectionOptions {
  /** Put before each name, as in `'val_'`. */
  prefix?: string;
  /** Put after each name. */
  postfix?: string;
}

/** Named metrics that are updated, computed and reset together. Those in an array are named after their classes. */
export class MetricCollection {
  private readonly members = new Map<string, Metric>();

  constructor(
    metrics: readonly Metric[] | Record<string, Metric>,
    ...args: Arguments<MetricCollectionOptions, []>
  ) {
    const call = 'MetricCollection';
    const { prefix, postfix } = bindArguments<MetricCollectionOptions>(call, args, {
      prefix: '',
      postfix: '',
    });
    const isCollection = isArray(metrics) || isPlainObject(metrics);
    if (!isCollection || !Object.values(metrics).every((metric) => metric instanceof Metric)) {
      throw new TypeError(
        `${call}: expected an array or an object of metrics, received ${describe(metrics)}.`,
      );
    }
    for (const [key, metric] of Object.entries<Metric>(metrics)) {
      const name = prefix + (isArray(metrics) ? metric.constructor.name : key) + postfix;
      if (this.members.has(name)) {
        throw new TypeError(`${call}: two metrics are named '${name}'. Pass an object that names each.`);
      }
      this.members.set(name, metric);
    }
  }

  /** Each metric with its full name. */
  entries(): [string, Metric][] {
    return [...this.members];
  }

  /** Adds a batch to every metric. */
  update(...inputs: unknown[]): void {
    for (const metric of this.members.values()) metric.update(...inputs);
  }

  /** Adds a batch to every metric, and returns their values for that batch alone. */
  forward(...inputs: unknown[]): Record<string, Tensor> {
    return Object.fromEntries(this.entries().map(([name, metric]) => [name, metric.forward(...inputs)]));
  }

  /** Every metric's value since the last reset. */
  compute(): Record<string, Tensor> {
    return Object.fromEntries(this.entries().map(([name, metric]) => [name, metric.compute()]));
  }

  /** Resets every metric. */
  reset(): void {
    for (const metric of this.members.values()) metric.reset();
  }
}
