// Rates over a moving window, from running totals.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import type { Metrics } from '../core';
import { registerBuiltIns } from '../serialization/built-ins';

/** Options of {@link Throughput}. */
export interface ThroughputOptions {
  /** One device's peak in floating-point operations a second. With it, `device/mfu` is the share that is used. */
  availableFlops?: number | null;
  /** The number of devices. With several, there are also rates of all together. Default: 1. */
  worldSize?: number;
  /** The number of updates that a rate is taken over. Default: 100. */
  windowSize?: number;
  /** What stands after `device` in a name. Default: `'/'`. */
  separator?: string;
}

/** One device's totals so far. Each must be above that of the update before. */
export interface ThroughputUpdate {
  /** In seconds. */
  time: number;
  batches: number;
  samples: number;
  /** The items in those samples, such as tokens. */
  lengths?: number | null;
  /** The floating-point operations since the last update, which alone is no total. */
  flops?: number | null;
}

const TOTALS = ['time', 'batches', 'samples', 'lengths'] as const;

/** Computes batches, samples, items and operations a second. It gives no rate until its window is full. */
export class Throughput {
  /** See {@link ThroughputOptions}. */
  readonly availableFlops: number | null;
  /** See {@link ThroughputOptions}. */
  readonly worldSize: number;
  /** See {@link ThroughputOptions}. */
  readonly separator: string;
  private readonly windowSize: number;
  private window: Required<ThroughputUpdate>[] = [];

  constructor(
    ...args: Arguments<ThroughputOptions, ['availableFlops', 'worldSize', 'windowSize', 'separator']>
  ) {
    const call = `new ${new.target.name}`;
    const defaults = { availableFlops: null, worldSize: 1, windowSize: 100, separator: '/' };
    const { availableFlops, worldSize, windowSize, separator } = bindArguments<ThroughputOptions>(
      call,
      args,
      defaults,
    );
    this.availableFlops = availableFlops === null ? null : checkRange(call, 'availableFlops', availableFlops);
    this.worldSize = checkWhole(call, 'worldSize', worldSize, 1);
    this.windowSize = checkWhole(call, 'windowSize', windowSize, 2);
    this.separator = separator;
  }

  /** Adds the totals after a step. On a GPU, wait for it before you read the time. */
  update(totals: ThroughputUpdate): void {
    const call = `${this.constructor.name}.update`;
    const defaults = { time: required, batches: required, samples: required, lengths: null, flops: null };
    const update = bindArguments<ThroughputUpdate>(call, [totals], defaults);
    const last = this.window.at(-1);
    checkRange(call, 'time', update.time);
    checkRange(call, 'samples', update.samples, checkRange(call, 'batches', update.batches));
    if (update.lengths !== null) checkRange(call, 'lengths', update.lengths, update.samples);
    if (update.flops !== null) checkRange(call, 'flops', update.flops);
    if (last && (last.lengths === null) !== (update.lengths === null))
      throw new TypeError(`${call}: give lengths in every update, or in none.`);
    const stale = TOTALS.find((name) => last?.[name] != null && update[name]! <= last[name]);
    if (stale)
      throw new RangeError(
        `${call}: ${stale} is a total and must grow, but went from ${last![stale]} to ${update[stale]}.`,
      );
    if (this.window.push(update) > this.windowSize) this.window.shift();
  }

  /** The latest totals, and once the window is full the rates over it. */
  compute(): Metrics {
    const { window, worldSize, separator, availableFlops } = this;
    const [first, last] = [window[0], window.at(-1)];
    if (!last) return {};
    const { time, batches, samples, lengths } = last;
    const metrics: Metrics = { time, batches, samples, ...(lengths !== null && { lengths }) };
    if (window.length < this.windowSize) return metrics;

    const addRate = (name: string, amount: number): number => {
      const rate = (metrics[`device${separator}${name}_per_sec`] = amount / (time - first.time));
      if (worldSize > 1) metrics[`${name}_per_sec`] = rate * worldSize;
      return rate;
    };
    addRate('batches', batches - first.batches);
    addRate('samples', samples - first.samples);
    if (lengths !== null) addRate('items', lengths - first.lengths!);
    if (window.some(({ flops }) => flops === null)) return metrics;
    const rate = addRate(
      'flops',
      window.slice(1).reduce((sum, { flops }) => sum + flops!, 0),
    );
    if (availableFlops) metrics[`device${separator}mfu`] = rate / availableFlops;
    return metrics;
  }

  /** Empties the window. */
  reset(): void {
    this.window = [];
  }
}

registerBuiltIns('utilities', { Throughput });
