// `torch.profiler`: the time and memory of each operator, as libtorch's profiler records them.
export type { FunctionEvent, Usage } from './events';
export {
  profile,
  Profile,
  ProfilerActivity,
  recordFunction,
  type Profiled,
  type ProfileOptions,
  type RecordingOptions,
} from './profile';
export { ProfilerAction, schedule, type Schedule, type ScheduleOptions } from './schedule';
export type { EventList, FunctionEventAvg, SortKey, TableOptions } from './summary';
