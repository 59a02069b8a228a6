// What the built-in profilers share: matching each stop to its start, and naming the report's file.
import { messageOf } from '../common/errors';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import { Profiler, type Awaitable, type ProfilerContext } from '../core';
import { writeAtomically, type Contents } from '../serialization/atomic-write';
import { checkLogFolder, isOutOfRoom } from '../serialization/folders';
import { expandHome, joinLocation } from '../storage';

/** Where a profiler writes. */
export interface ReportOptions {
  /** Default: the Trainer's `logDir`. */
  dirpath?: string | null;
  /** The middle of the name `<stage>-<filename>-<rank>`, whose last part is there with several processes. */
  filename?: string | null;
}

/** A profiler that measures wall-clock time, in milliseconds. Each run starts it afresh. */
export abstract class TimingProfiler extends Profiler {
  protected context: ProfilerContext | undefined;
  protected startedAt = performance.now();
  /** When each action that is under way began. One may run inside another of its name. */
  private open = new Map<string, number[]>();

  constructor(protected readonly location: Required<ReportOptions>) {
    super();
    for (const [name, value] of Object.entries(location)) {
      if (value === null || typeof value === 'string') continue;
      throw new TypeError(`new ${new.target.name}: ${name} must be a string, received ${describe(value)}.`);
    }
  }

  /** Takes an action that has ended. */
  protected abstract record(action: string, start: number, duration: number): void;

  override setup(context: ProfilerContext): Awaitable<void> {
    this.context = context;
    this.startedAt = performance.now();
    this.open = new Map();
    if (this.writesFile) return checkLogFolder(this.constructor.name, this.folder);
  }

  /** @internal Whether the report goes to a file. */
  protected get writesFile(): boolean {
    return true;
  }

  start(action: string): void {
    let starts = this.open.get(action);
    if (!starts) this.open.set(action, (starts = []));
    starts.push(performance.now());
  }

  stop(action: string): void {
    const now = performance.now();
    const start = this.open.get(action)?.pop();
    if (start === undefined)
      throw new Error(`${this.constructor.name}.stop: ${describe(action)} was not started.`);
    this.record(action, start, now - start);
  }

  /** @internal Whether a table goes to a file. */
  protected get hasLocation(): boolean {
    return this.location.dirpath !== null || this.location.filename !== null;
  }

  /** @internal `table` under the run's heading. */
  protected titled(table: string): string {
    return `${this.context ? `${this.context.stage.toUpperCase()} ` : ''}Profiler Report\n${table}`;
  }

  /** @internal Writes `report` to its file, or else prints it on the first process of each machine. */
  protected async showReport(report: string): Promise<void> {
    if (this.hasLocation) await this.writeReport(this.reportPath('profile', '.txt'), `${report}\n`);
    else if (!this.context?.localRank) console.log(report);
  }

  /** @internal Writes a report, and says whether it could. A full disk costs the report, never the run. */
  protected async writeReport(file: string, contents: Contents): Promise<boolean> {
    try {
      await writeAtomically(this.constructor.name, file, contents);
      return true;
    } catch (error) {
      if (!isOutOfRoom(error)) throw error;
      warn(messageOf(error));
      return false;
    }
  }

  /** The path of this run's report. */
  protected reportPath(defaultName: string, extension: string): string {
    const { stage, localRank } = this.context ?? {};
    const parts = [stage, this.location.filename ?? defaultName, localRank].filter(
      (part) => part !== undefined,
    );
    return joinLocation(this.folder, parts.join('-') + extension);
  }

  private get folder(): string {
    return expandHome(this.location.dirpath ?? this.context?.logDir ?? '');
  }
}
