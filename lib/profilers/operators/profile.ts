// A recording of this thread's operators, from `start` to `stop` or by a schedule of steps.
import { bindArguments, checkChoice, checkFunction, type Arguments } from '../../common/arguments';
import { run, wait, type Task } from '../../common/task';
import { describe, isArray, isThenable } from '../../common/values';
import { warn } from '../../common/warn';
import type { Awaitable } from '../../core';
import { writeAtomically } from '../../serialization';
import { cuda } from '../../tensor';
import { profiling } from '../../tensor/profiling';
import { chromeTrace, readEvents, type FunctionEvent } from './events';
import { ProfilerAction, type Schedule } from './schedule';
import { averagesOf, type EventList } from './summary';

/** What can be recorded: operators on the host, and kernels on a GPU. */
export const ProfilerActivity = { CPU: 'cpu', CUDA: 'cuda' } as const;

/** One of the values of {@link ProfilerActivity}. */
export type ProfilerActivity = (typeof ProfilerActivity)[keyof typeof ProfilerActivity];

/** What a recording holds. */
export interface RecordingOptions {
  /** Operators on the host are always recorded. Default: also kernels, if there is a GPU. */
  activities?: readonly ProfilerActivity[] | null;
  /** Records the shapes of each operator's arguments. */
  recordShapes?: boolean;
  /** Records the tensor memory that each operator allocates and frees. */
  profileMemory?: boolean;
  /** Has libtorch estimate the floating-point operations of matrix products and convolutions. */
  withFlops?: boolean;
}

/** Options of {@link profile}. */
export interface ProfileOptions extends RecordingOptions {
  /** Says what to do in each step, as {@link Profile.step} counts them. Default: record them all. */
  schedule?: Schedule | null;
  /** Called at the end of each cycle of the schedule, and at `stop`. The next cycle replaces the events. */
  onTraceReady?: ((profile: Profile) => unknown) | null;
}

/** The defaults of {@link RecordingOptions}. */
export const RECORDING_DEFAULTS = {
  activities: null,
  recordShapes: false,
  profileMemory: false,
  withFlops: false,
};

/** Throws unless the options make sense. */
export function checkRecording(call: string, { activities }: RecordingOptions): void {
  if (activities != null && !isArray(activities))
    throw new TypeError(`${call}: activities must be an array, received ${describe(activities)}.`);
  for (const each of activities ?? []) checkChoice(call, 'activity', each, Object.values(ProfilerActivity));
  if (activities?.includes('cuda') && !cuda.isAvailable())
    warn(`${call}: activities has 'cuda', but there is no GPU, so only the host is recorded.`);
}

/** Starts libtorch's profiler. The function that it returns stops it and gives the events. */
export function startRecording(options: Required<RecordingOptions>): () => FunctionEvent[] {
  const { activities, recordShapes, profileMemory, withFlops } = options;
  const hasKernels = (activities?.includes('cuda') ?? true) && cuda.isAvailable();
  profiling.startProfiler(
    hasKernels,
    Boolean(recordShapes || withFlops),
    Boolean(profileMemory),
    Boolean(withFlops),
  );
  return () => {
    let recorded;
    try {
      if (hasKernels) cuda.synchronize();
    } finally {
      recorded = profiling.stopProfiler();
    }
    return readEvents(recorded);
  };
}

/** Opens a named range of the recording, if there is one. Gives the function that closes it. */
export function openRange(name: string): () => void {
  const range = profiling.openRange(name);
  return () => void (range !== null && profiling.closeRange(range));
}

/** Runs `body` under a name of its own in the table and the trace, until its promise settles if it gives one. */
export function recordFunction<T>(name: string, body: () => T): T {
  checkFunction('torch.profiler.recordFunction', 'body', body);
  const close = openRange(name);
  let result: T | undefined;
  try {
    return (result = body());
  } finally {
    if (isThenable(result)) result.then(close, close);
    else close();
  }
}

/** What {@link profile} gives. One records at a time in a process, and sees the operators of its own thread. */
export class Profile {
  /** The number of calls of {@link step} so far. */
  stepNum = 0;
  readonly #options: Required<ProfileOptions>;
  #events: FunctionEvent[] = [];
  /** What is being done in this step. It is absent outside `start` and `stop`. */
  #action: ProfilerAction | undefined;
  #stopRecording: (() => FunctionEvent[]) | undefined;

  constructor(options: ProfileOptions = {}) {
    const call = 'torch.profiler.profile';
    this.#options = bindArguments<ProfileOptions>(call, [options], {
      ...RECORDING_DEFAULTS,
      schedule: null,
      onTraceReady: null,
    });
    checkRecording(call, this.#options);
    for (const name of ['schedule', 'onTraceReady'] as const)
      if (this.#options[name] !== null) checkFunction(call, name, this.#options[name]);
  }

  /** Begins the first step. */
  start(): void {
    if (this.#action) throw new Error('Profile.start: it has started already.');
    this.#moveTo(this.#scheduled());
  }

  /** Ends one step of the schedule, and begins the next. */
  step(): void {
    this.stepNum++;
    if (this.#action) this.#moveTo(this.#scheduled());
  }

  /** Ends the last step. */
  stop(): void {
    this.#moveTo(undefined);
  }

  /** The events of the last recording, in the order in which they began. */
  events(): FunctionEvent[] {
    return this.#events;
  }

  /** Those events, added up by name. */
  keyAverages(...args: Arguments<{ groupByInputShape?: boolean }, ['groupByInputShape']>): EventList {
    const { groupByInputShape } = bindArguments('keyAverages', args, { groupByInputShape: false });
    return averagesOf(this.#events, groupByInputShape);
  }

  /** Writes those events as a file that Perfetto and chrome://tracing open. */
  exportChromeTrace(path: string): Promise<void> {
    return writeAtomically('exportChromeTrace', path, chromeTrace(process.pid, process.title, this.#events));
  }

  #scheduled(): ProfilerAction {
    const { schedule } = this.#options;
    return schedule
      ? checkChoice('schedule', 'action', schedule(this.stepNum), Object.values(ProfilerAction))
      : 'record';
  }

  #moveTo(next: ProfilerAction | undefined): void {
    const [last, stopRecording] = [this.#action, this.#stopRecording];
    if (last === 'record' && next?.startsWith('record')) return void (this.#action = next);
    const events = stopRecording?.();
    this.#action = this.#stopRecording = undefined;
    if (events && last !== 'warmup') {
      this.#events = events;
      this.#options.onTraceReady?.(this);
    }
    if (next && next !== 'none') this.#stopRecording = startRecording(this.#options);
    this.#action = next;
  }
}

function* record(recording: Profile, body: (profile: Profile) => unknown): Task<Profile> {
  recording.start();
  try {
    yield* wait(body(recording));
    return recording;
  } finally {
    recording.stop();
  }
}

/** The profile, or a promise of it where the function gives one. */
export type Profiled<Result> = Result extends PromiseLike<unknown> ? Promise<Profile> : Profile;

/**
 * Records the operators that `body` runs. With no `body`, it gives a profile to `start` and `stop`.
 *
 * @example
 * const profile = torch.profiler.profile({ recordShapes: true }, () => model.forward(x));
 * console.log(profile.keyAverages().table({ sortBy: 'self_cpu_time_total', rowLimit: 10 }));
 */
export function profile<Result>(
  body: (profile: Profile) => Result,
  options?: ProfileOptions,
): Profiled<Result>;
export function profile<Result>(
  options: ProfileOptions,
  body: (profile: Profile) => Result,
): Profiled<Result>;
export function profile(options?: ProfileOptions): Profile;
export function profile(first?: unknown, second?: unknown): Awaitable<Profile> {
  const [options, body] = typeof first === 'function' ? [second, first] : [first, second];
  const recording = new Profile(options as ProfileOptions | undefined);
  if (body === undefined) return recording;
  checkFunction('torch.profiler.profile', 'body', body);
  return run(record(recording, body as (profile: Profile) => unknown));
}
