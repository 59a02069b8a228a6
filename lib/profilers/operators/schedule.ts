// Which steps of a long loop a profiler records.
import { bindArguments, required } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';

/** What a profiler does in one step. In a warm-up it records, and drops what it has recorded. */
export const ProfilerAction = {
  NONE: 'none',
  WARMUP: 'warmup',
  RECORD: 'record',
  RECORD_AND_SAVE: 'record_and_save',
} as const;

/** One of the values of {@link ProfilerAction}. */
export type ProfilerAction = (typeof ProfilerAction)[keyof typeof ProfilerAction];

/** Gives the action for each step, counted from 0. */
export type Schedule = (step: number) => ProfilerAction;

/** The arguments of {@link schedule}, each a number of steps but for `repeat`. */
export interface ScheduleOptions {
  /** At the start of a cycle, with nothing recorded. */
  wait: number;
  /** After those, which are recorded and dropped. */
  warmup: number;
  /** At the end of a cycle, which are kept. */
  active: number;
  /** The number of cycles. Default: 0, for no end. */
  repeat?: number;
  /** Before the first cycle. Default: 0. */
  skipFirst?: number;
}

/** A schedule of cycles: `wait` steps, then `warmup` ones, then `active` ones. */
export function schedule(options: ScheduleOptions): Schedule {
  const call = 'torch.profiler.schedule';
  const defaults = { wait: required, warmup: required, active: required, repeat: 0, skipFirst: 0 };
  const counts = bindArguments<ScheduleOptions>(call, [options], defaults);
  for (const [name, count] of Object.entries(counts))
    checkWhole(call, name, count, name === 'active' ? 1 : 0);
  const { wait, warmup, active, repeat, skipFirst } = counts;
  const length = wait + warmup + active;
  return (step) => {
    const [cycle, place] = [Math.floor((step - skipFirst) / length), (step - skipFirst) % length];
    if (cycle < 0 || cycle >= (repeat || Infinity) || place < wait) return 'none';
    if (place < wait + warmup) return 'warmup';
    return place < length - 1 ? 'record' : 'record_and_save';
  };
}
