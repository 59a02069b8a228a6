// Every hook as a slice on a time line, in the Trace Event Format that Perfetto and chrome://tracing open.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { warn } from '../common/warn';
import type { Awaitable, ProfilerContext } from '../core';
import { TimingProfiler, type ReportOptions } from './timing-profiler';

const EVENTS_PER_WRITE = 4096;

/** Options of {@link ChromeTraceProfiler}. */
export interface ChromeTraceProfilerOptions extends ReportOptions {
  /** Actions after this many are left out, with a warning. Default: 1,000,000. */
  maxEvents?: number;
}

/** Writes `<stage>-trace.json` as a run ends, also after an error. It is what `profiler: 'trace'` gives. */
export class ChromeTraceProfiler extends TimingProfiler {
  /** The file that was written last. */
  tracePath: string | undefined;
  private readonly maxEvents: number;
  private events: [action: string, start: number, duration: number][] = [];
  private dropped = 0;

  constructor(...args: Arguments<ChromeTraceProfilerOptions, ['dirpath', 'filename']>) {
    const call = `new ${new.target.name}`;
    const defaults = { dirpath: null, filename: null, maxEvents: 1_000_000 };
    const { maxEvents, ...location } = bindArguments<ChromeTraceProfilerOptions>(call, args, defaults);
    super(location);
    this.maxEvents = checkWhole(call, 'maxEvents', maxEvents, 1);
  }

  override setup(context: ProfilerContext): Awaitable<void> {
    this.events = [];
    this.dropped = 0;
    return super.setup(context);
  }

  override async teardown(): Promise<void> {
    const call = this.constructor.name;
    const file = this.reportPath('trace', '.json');
    if (!(await this.writeReport(file, this.pieces()))) return;
    this.tracePath = file;
    if (this.dropped > 0)
      warn(`${call}: '${file}' lacks the last ${this.dropped} actions. Raise maxEvents, or run fewer steps.`);
  }

  protected record(action: string, start: number, duration: number): void {
    if (this.events.length < this.maxEvents) this.events.push([action, start, duration]);
    else this.dropped++;
  }

  /** Times are microseconds since 1970, so that the traces of several ranks line up. */
  private *pieces(): Generator<Uint8Array> {
    const [pid, events] = [this.context?.localRank ?? 0, this.events];
    const microseconds = (time: number): number => Math.round((performance.timeOrigin + time) * 1000);
    const title = {
      name: 'process_name',
      ph: 'M',
      pid,
      args: { name: `${this.context?.stage}, rank ${pid}` },
    };
    this.events = [];
    yield Buffer.from(`{"displayTimeUnit":"ms","traceEvents":[\n${JSON.stringify(title)}`);
    for (let i = 0; i < events.length; i += EVENTS_PER_WRITE) {
      const lines = events.slice(i, i + EVENTS_PER_WRITE).map(([name, start, duration]) => {
        const ts = microseconds(start);
        const cat = /^\[(\w+)\]/.exec(name)?.[1] ?? 'Trainer';
        return `,\n${JSON.stringify({ name, cat, ph: 'X', ts, dur: microseconds(start + duration) - ts, pid, tid: 0 })}`;
      });
      yield Buffer.from(lines.join(''));
    }
    yield Buffer.from('\n]}\n');
  }
}
