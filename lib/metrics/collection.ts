// Several metrics that take the same inputs.
import { bindArguments, type Arguments } from '../common/arguments';
import { describe, isArray, isPlainObject } from '../common/values';
import { blankCopy, blankLike, copyOf } from '../nn/deep-copy';
import type { Device, Tensor } from '../tensor';
import { Metric } from './metric';

/** The options of {@link MetricCollection}. */
export interface MetricCollectionOptions {
  /** Put before each name, as in `'val_'`. */
  prefix?: string;
  /** Put after each name. */
  postfix?: string;
}

/** A metric that gives one tensor, or several by name as a `ClasswiseWrapper` does. */
type Member = Metric<Tensor | Record<string, Tensor>>;

/** Named metrics that are updated, computed and reset together. Those in an array are named after their classes. */
export class MetricCollection {
  /** Put before each name. */
  readonly prefix: string;
  /** Put after each name. */
  readonly postfix: string;
  private readonly members = new Map<string, Member>();

  constructor(
    metrics: readonly Member[] | Record<string, Member>,
    ...args: Arguments<MetricCollectionOptions, []>
  ) {
    const call = 'MetricCollection';
    const options = bindArguments<MetricCollectionOptions>(call, args, { prefix: '', postfix: '' });
    const isCollection = isArray(metrics) || isPlainObject(metrics);
    if (!isCollection || !Object.values(metrics).every((metric) => metric instanceof Metric)) {
      throw new TypeError(
        `${call}: expected an array or an object of metrics, received ${describe(metrics)}.`,
      );
    }
    this.prefix = options.prefix;
    this.postfix = options.postfix;
    for (const [key, metric] of Object.entries<Member>(metrics)) {
      const name = isArray(metrics) ? metric.constructor.name : key;
      if (this.members.has(name)) {
        throw new TypeError(
          `${call}: two metrics are named '${this.fullName(name)}'. Pass an object that names each.`,
        );
      }
      this.members.set(name, metric);
    }
  }

  /** Each metric with its full name. */
  entries(): [string, Metric][] {
    return Array.from(this.members, ([name, metric]) => [this.fullName(name), metric as Metric]);
  }

  /** An independent collection of copies of the metrics, with another prefix or postfix if one is given. */
  clone(...args: Arguments<MetricCollectionOptions, ['prefix', 'postfix']>): this {
    const { prefix, postfix } = this;
    return Object.assign(copyOf(this), bindArguments('MetricCollection.clone', args, { prefix, postfix }));
  }

  /** Adds a batch to every metric. */
  update(...inputs: unknown[]): void {
    for (const metric of this.members.values()) metric.update(...inputs);
  }

  /** Adds a batch to every metric, and returns their values for that batch alone. */
  forward(...inputs: unknown[]): Record<string, Tensor> {
    return this.valuesBy((metric) => metric.forward(...inputs));
  }

  /** Every metric's value since the last reset. */
  compute(): Record<string, Tensor> {
    return this.valuesBy((metric) => metric.compute());
  }

  /** Resets every metric. */
  reset(): void {
    for (const metric of this.members.values()) metric.reset();
  }

  /** Moves every metric's state to `device`. */
  to(device: Device): this {
    for (const metric of this.members.values()) metric.to(device);
    return this;
  }

  /** @internal */
  [blankCopy](): object {
    return blankLike(this);
  }

  private fullName(name: string): string {
    return this.prefix + name + this.postfix;
  }

  /** A metric that names its own values keeps those names, unless two clash: then each starts with its metric's. */
  private valuesBy(valueOf: (metric: Member) => Tensor | Record<string, Tensor>): Record<string, Tensor> {
    const values = [...this.members].flatMap(([name, metric]): [string, string, Tensor][] => {
      const value = valueOf(metric);
      if (!isPlainObject(value)) return [[name, name, value]];
      return Object.entries(value).map(([key, part]) => [key, `${name}_${key}`, part]);
    });
    const clash = new Set(values.map(([short]) => short)).size < values.length;
    return Object.fromEntries(
      values.map(([short, long, value]) => [this.fullName(clash ? long : short), value]),
    );
  }
}
