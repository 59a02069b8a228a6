// Every hook as a slice on a time line, in the Trace Event Format that Perfetto and chrome://tracing open.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { warn } from '../common/warn';
import type { Awaitable, ProfilerContext } from '../core';
import { TimingProfiler, type ReportOptions } from './timing-profiler';
import { traceFile } from './trace-file';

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

  private pieces(): Generator<Uint8Array> {
    const rank = this.context?.localRank ?? 0;
    const microseconds = (time: number): number => Math.round((performance.timeOrigin + time) * 1000);
    return traceFile(
      rank,
      `${this.context?.stage}, rank ${rank}`,
      this.events.splice(0),
      ([name, start, duration]) => {
        const ts = microseconds(start);
        const cat = /^\[(\w+)\]/.exec(name)?.[1] ?? 'Trainer';
        return { name, cat, ts, dur: microseconds(start + duration) - ts, tid: 0 };
      },
    );
  }
}
