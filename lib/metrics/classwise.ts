// Names for the values of a metric that has one for each class.
import { bindArguments, type Arguments } from '../common/arguments';
import { describe, isArray } from '../common/values';
import { Tensor, type Device } from '../tensor';
import { Metric } from './metric';
import type { MetricState } from './state';

/** The options of {@link ClasswiseWrapper}. */
export interface ClasswiseOptions {
  /** The name of each class. By default they are numbered. */
  labels?: readonly string[] | null;
  /** Put before each name. With neither this nor `postfix`, it is the metric's class in lower case, and `_`. */
  prefix?: string | null;
  /** Put after each name. */
  postfix?: string | null;
}

type ByClass = Record<string, Tensor>;

/** Gives the values of a metric with `average: 'none'` by name, ready for `logDict`. The state is that metric's. */
export class ClasswiseWrapper extends Metric<ByClass> {
  readonly labels: readonly string[] | null;
  readonly prefix: string;
  readonly postfix: string;

  constructor(
    readonly metric: Metric,
    ...args: Arguments<ClasswiseOptions, ['labels', 'prefix', 'postfix']>
  ) {
    super();
    const call = new.target.name;
    const defaults = { labels: null, prefix: null, postfix: null };
    const { labels, prefix, postfix } = bindArguments<ClasswiseOptions>(call, args, defaults);
    if (!(metric instanceof Metric))
      throw new TypeError(`${call}: expected a metric, received ${describe(metric)}.`);
    if (labels !== null && (!isArray(labels) || new Set(labels).size < labels.length)) {
      throw new TypeError(
        `${call}: labels must be an array of different names, received ${describe(labels)}.`,
      );
    }
    this.labels = labels;
    this.prefix = prefix || (postfix ? '' : `${metric.constructor.name.toLowerCase()}_`);
    this.postfix = postfix ?? '';
  }

  /** Adds a batch to the metric. */
  update(...inputs: unknown[]): void {
    this.metric.update(...inputs);
  }

  compute(): ByClass {
    return this.named(this.metric.compute());
  }

  override forward(...inputs: unknown[]): ByClass {
    return this.named(this.metric.forward(...inputs));
  }

  override get updateCount(): number {
    return this.metric.updateCount;
  }

  override reset(): void {
    super.reset();
    this.metric.reset();
  }

  override to(device: Device): this {
    this.metric.to(device);
    return super.to(device);
  }

  override exportState(): MetricState {
    return this.metric.exportState();
  }

  override mergeState(other: Metric<ByClass> | MetricState): void {
    this.metric.mergeState(other instanceof Metric ? other.exportState() : other);
  }

  override computeMerged(states: readonly MetricState[]): ByClass {
    return this.named(this.metric.computeMerged(states));
  }

  private named(values: unknown): ByClass {
    const { labels, prefix, postfix } = this;
    if (
      values instanceof Tensor &&
      values.dim() > 0 &&
      values.size(0) === (labels?.length ?? values.size(0))
    ) {
      return Object.fromEntries(
        values.unbind(0).map((value, i) => [`${prefix}${labels?.[i] ?? i}${postfix}`, value]),
      );
    }
    throw new RangeError(
      `${this.constructor.name}: expected a value for each of ${labels?.length ?? 'the'} classes, and ` +
        `${this.metric.constructor.name} gave ${describe(values)}. Give it average: 'none'.`,
    );
  }
}
