// What users subclass, and the view of a Trainer that their hooks get.
export { Logger, type LoggerStatus } from './logger';
export { Profiler, type ProfilerContext } from './profiler';
export type { Awaitable, Metrics, RunningStage, State, TrainerFn } from './types';
