// The time of each hook, as a table. It keeps sums, so its memory does not grow with the run.
import { bindArguments, type Arguments } from '../common/arguments';
import { formatTable } from '../common/table';
import type { Awaitable, ProfilerContext } from '../core';
import { TimingProfiler, type ReportOptions } from './timing-profiler';

/** Options of {@link SimpleProfiler}. With neither `dirpath` nor `filename`, the table is printed. */
export interface SimpleProfilerOptions extends ReportOptions {
  /** Also show the number of calls and the share of the run. Default: true. */
  extended?: boolean;
}

/** What is known of one action. */
export interface ActionTime {
  calls: number;
  seconds: number;
}

/** Reports each action's calls and time after a run, the slowest first. It is what `profiler: 'simple'` gives. */
export class SimpleProfiler extends TimingProfiler {
  /** The actions of the current run, or of the last. An action's time includes that of those inside it. */
  readonly actions = new Map<string, ActionTime>();
  private readonly extended: boolean;
  private endedAt: number | undefined;

  constructor(...args: Arguments<SimpleProfilerOptions, ['dirpath', 'filename', 'extended']>) {
    const defaults = { dirpath: null, filename: null, extended: true };
    const { extended, ...location } = bindArguments<SimpleProfilerOptions>(
      `new ${new.target.name}`,
      args,
      defaults,
    );
    super(location);
    this.extended = extended;
  }

  override setup(context: ProfilerContext): Awaitable<void> {
    this.actions.clear();
    this.endedAt = undefined;
    return super.setup(context);
  }

  /** @internal */
  protected override get writesFile(): boolean {
    return this.hasLocation;
  }

  /** The table. */
  summary(): string {
    const total = ((this.endedAt ?? performance.now()) - this.startedAt) / 1000;
    const actions = [...this.actions].sort(([, a], [, b]) => b.seconds - a.seconds);
    const row = (action: string, mean: string, calls: number, seconds: number): string[] =>
      this.extended
        ? [action, mean, `${calls}`, seconds.toFixed(6), ((100 * seconds) / total).toFixed(2)]
        : [action, mean, seconds.toFixed(6)];
    const columns = this.extended
      ? ['Mean duration (s)', 'Num calls', 'Total time (s)', 'Percentage %']
      : ['Mean duration (s)', 'Total time (s)'];
    const allCalls = actions.reduce((sum, [, { calls }]) => sum + calls, 0);
    const rows = actions.map(([action, { calls, seconds }]) =>
      row(action, (seconds / calls).toFixed(6), calls, seconds),
    );
    const table = formatTable(['Action', ...columns], [row('Total', '-', allCalls, total), ...rows], columns);
    return this.titled(table);
  }

  override async describe(): Promise<void> {
    this.endedAt = performance.now();
    await this.showReport(this.summary());
  }

  protected record(action: string, _start: number, duration: number): void {
    let time = this.actions.get(action);
    if (!time) this.actions.set(action, (time = { calls: 0, seconds: 0 }));
    time.calls++;
    time.seconds += duration / 1000;
  }
}
