// The schedules that are loaded with Fulmen.
export { ChainedScheduler, SequentialLR, type SequentialLROptions } from './composite';
export * from './cosine';
export * from './decay';
export * from './lambda';
export * from './one-cycle';
export * from './plateau';
export { LRScheduler, type PerGroup, type SchedulerOptions, type SchedulerStateDict } from './scheduler';
