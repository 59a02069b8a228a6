// The count and pace of one pass over the data, and the line of text that shows them.
import type * as CliProgress from 'cli-progress';
import { createRequire } from 'node:module';
import { formatClock } from '../../common/duration';
import { printable } from '../../common/table';

const MIN_BAR = 10;
const MAX_BAR = 40;

let library: typeof CliProgress | undefined;

/** What stands after the bar, by name. */
export type ProgressMetrics = Record<string, number | string>;

/** One pass. Times are in milliseconds. */
export class Meter {
  /** Batches so far, those before a resume included. */
  done: number;
  #start = performance.now();

  /** `total` is `Infinity` for data with no length. */
  constructor(
    readonly label: string,
    readonly total: number,
    private readonly resumedAt = 0,
  ) {
    this.done = resumedAt;
  }

  /** Leaves out the time of a pass that ran inside this one, which would spoil its rate. */
  exclude(inner: Meter): void {
    this.#start += performance.now() - inner.#start;
  }

  /** The line. With `columns` it has a bar where there is room for one, and is cut so that it never wraps. */
  describe(metrics: ProgressMetrics, columns?: number): string {
    const { label, done, total } = this;
    const seconds = (performance.now() - this.#start) / 1000;
    const rate = (done - this.resumedAt) / seconds;
    const isKnown = total < Infinity;
    const fraction = Math.min(1, done / total);
    const left = isKnown && rate > 0 ? `<${formatClock(Math.max(0, total - done) / rate)}` : '';
    const values = Object.entries(metrics).map(([name, value]) => `${name}=${formatValue(value)}`);
    const details = [formatClock(seconds) + left, formatRate(rate), ...values].join(', ');

    const head = isKnown ? `${label}: ${String(Math.floor(fraction * 100)).padStart(3)}%` : `${label}:`;
    const tail = printable(`${isKnown ? `${done}/${total}` : done} [${details}]`);
    if (columns === undefined) return `${head} ${tail}`;
    // In steps of five, so that the bar does not jitter as the numbers change their length.
    const room = Math.min(MAX_BAR, 5 * Math.floor((columns - head.length - tail.length - 3) / 5));
    const parts = isKnown && room >= MIN_BAR ? [head, bar(fraction, room), tail] : [head, tail];
    return parts.join(' ').slice(0, columns - 1);
  }
}

function bar(fraction: number, barsize: number): string {
  library ??= createRequire(__filename)('cli-progress') as typeof CliProgress;
  const [barCompleteString, barIncompleteString] = ['█', '░'].map((character) => character.repeat(barsize));
  return library.Format.BarFormat(fraction, { barsize, barCompleteString, barIncompleteString, barGlue: '' });
}

function formatRate(rate: number): string {
  if (!(rate > 0)) return '?it/s';
  return rate >= 1 ? `${rate.toFixed(rate >= 100 ? 0 : 2)}it/s` : `${(1 / rate).toFixed(2)}s/it`;
}

function formatValue(value: number | string): string {
  if (typeof value !== 'number' || Number.isInteger(value)) return String(value);
  const size = Math.abs(value);
  if (size < 1e-3 || size >= 1e6) return value.toExponential(2);
  return size >= 100 ? value.toFixed(0) : value.toPrecision(3);
}
