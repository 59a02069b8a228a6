// The operators of a few steps of a run, as libtorch's profiler records them.
import { bindArguments, checkFunction, checkPlaceholders, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import type { Awaitable, ProfilerContext } from '../core';
import type { Module } from '../nn';
import { registerBuiltIns } from '../serialization/built-ins';
import { chromeTrace, type FunctionEvent } from './operators/events';
import {
  checkRecording,
  openRange,
  RECORDING_DEFAULTS,
  startRecording,
  type RecordingOptions,
} from './operators/profile';
import { schedule, type ProfilerAction, type Schedule } from './operators/schedule';
import { averagesOf, checkSortKey, type SortKey } from './operators/summary';
import { TimingProfiler, type ReportOptions } from './timing-profiler';

/** Options of {@link PyTorchProfiler}. With neither `dirpath` nor `filename`, the table is printed. */
export interface PyTorchProfilerOptions extends ReportOptions, RecordingOptions {
  /** Gives each list of shapes its own row. Default: false. */
  groupByInputShapes?: boolean;
  /** Only `false`. */
  emitNvtx?: false;
  /** Also writes `<stage>-trace.json`. Default: true. */
  exportToChrome?: boolean;
  /** The rows in the table; `-1` for all. Default: 20. */
  rowLimit?: number;
  /** Default: `'cuda_time_total'` on a GPU, and otherwise `'cpu_time_total'`. */
  sortByKey?: SortKey | null;
  /** Puts each submodule's operators under its name. Default: true. */
  recordModuleNames?: boolean;
  /** The steps of each loop to record, for one cycle. Default: the third to the fifth. */
  schedule?: Schedule | null;
}

type Order = [
  'dirpath',
  'filename',
  'groupByInputShapes',
  'emitNvtx',
  'exportToChrome',
  'rowLimit',
  'sortByKey',
  'recordModuleNames',
];

/** The actions that are one step of a loop. All are synchronous, so no other code's operators get into a recording. */
const STEP = /^runTrainingBatch$|\.(validation|test|predict)Step$/;

const DEFAULT_SCHEDULE = schedule({ wait: 0, warmup: 2, active: 3 });

/** What has been recorded of one loop. */
interface Loop {
  steps: number;
  isDone: boolean;
  events: FunctionEvent[];
  /** Those of the warm-up, which stand in if the loop ends before any other. */
  warmup: FunctionEvent[];
}

/** Opens a range around each call of a submodule. Gives the function that undoes it. */
function nameModules(root: Module): () => void {
  const handles = root.namedModules().flatMap(([name, module]) => {
    const closers: (() => void)[] = [];
    const open = (): void => void closers.push(openRange(`[module]${module.constructor.name}: ${name}`));
    if (module === root) return [];
    return [
      module.registerForwardPreHook(open, { prepend: true }),
      module.registerForwardHook(() => closers.pop()?.(), { alwaysCall: true }),
    ];
  });
  return () => handles.forEach((handle) => handle.remove());
}

/** Reports the operators of a few steps of each loop, as a table and a Chrome trace. It is what `profiler: 'pytorch'` gives. */
export class PyTorchProfiler extends TimingProfiler {
  /** The trace that was written last. */
  tracePath: string | undefined;
  private readonly options: Required<PyTorchProfilerOptions>;
  private module: Module | undefined;
  private loops = new Map<string, Loop>();
  /** While a step is recorded: a function for each open action, innermost last, that closes its range. */
  private closers: (() => void)[] = [];

  constructor(...args: Arguments<PyTorchProfilerOptions, Order>) {
    const call = `new ${new.target.name}`;
    const options = bindArguments<PyTorchProfilerOptions>(call, args, {
      dirpath: null,
      filename: null,
      groupByInputShapes: false,
      emitNvtx: false,
      exportToChrome: true,
      rowLimit: 20,
      sortByKey: null,
      recordModuleNames: true,
      schedule: null,
      ...RECORDING_DEFAULTS,
    });
    super({ dirpath: options.dirpath, filename: options.filename });
    checkPlaceholders(call, options, { emitNvtx: false });
    checkRecording(call, options);
    checkWhole(call, 'rowLimit', options.rowLimit, -1);
    checkSortKey(call, 'sortByKey', options.sortByKey ?? 'count');
    if (options.schedule !== null) checkFunction(call, 'schedule', options.schedule);
    this.options = { ...options, recordShapes: options.recordShapes || options.groupByInputShapes };
  }

  /** The events of the current run, or of the last. */
  get functionEvents(): FunctionEvent[] {
    return [...this.loops.values()].flatMap(({ events, warmup }) => (events.length > 0 ? events : warmup));
  }

  override setup(context: ProfilerContext): Awaitable<void> {
    this.loops = new Map();
    return super.setup(context);
  }

  /** @internal */
  protected override get writesFile(): boolean {
    return this.hasLocation || this.options.exportToChrome;
  }

  /** @internal */
  override watchModule(module: Module): void {
    if (this.options.recordModuleNames) this.module = module;
  }

  override start(action: string): void {
    super.start(action);
    if (this.closers.length > 0) this.closers.push(openRange(action));
    else if (STEP.test(action)) this.startStep(action);
  }

  /** The table. */
  summary(): string {
    const { groupByInputShapes, sortByKey, rowLimit } = this.options;
    const events = this.functionEvents;
    const sortBy =
      sortByKey ?? (events.some(({ kind }) => kind === 'kernel') ? 'cuda_time_total' : 'cpu_time_total');
    return this.titled(averagesOf(events, groupByInputShapes).table({ sortBy, rowLimit }));
  }

  override async describe(): Promise<void> {
    await this.showReport(this.summary());
  }

  /** The trace is written also after an error, which may have left a recording open. */
  override async teardown(): Promise<void> {
    while (this.closers.length > 0) this.record();
    this.module = undefined;
    if (!this.options.exportToChrome) return;
    const [file, rank] = [this.reportPath('trace', '.json'), this.context?.localRank ?? 0];
    const trace = chromeTrace(rank, `${this.context?.stage}, rank ${rank}`, this.functionEvents);
    if (await this.writeReport(file, trace)) this.tracePath = file;
  }

  protected record(): void {
    this.closers.pop()?.();
  }

  private startStep(name: string): void {
    const loop = this.loops.get(name) ?? { steps: 0, isDone: false, events: [], warmup: [] };
    this.loops.set(name, loop);
    const action: ProfilerAction = loop.isDone
      ? 'none'
      : (this.options.schedule ?? DEFAULT_SCHEDULE)(loop.steps++);
    if (action === 'none') return;
    loop.isDone = action === 'record_and_save';
    const stopRecording = startRecording(this.options);
    const forgetNames = this.module && nameModules(this.module);
    const close = openRange(name);
    this.closers.push(() => {
      close();
      forgetNames?.();
      const events = stopRecording();
      if (action === 'warmup') loop.warmup = events;
      else loop.events = loop.events.concat(events);
    });
  }
}

registerBuiltIns('profilers', { PyTorchProfiler });
