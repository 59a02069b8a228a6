// Every schedule that Fulmen supplies.
export { ChainedScheduler, SequentialLR, type SequentialLROptions } from './composite';
export * from './cosine';
export { CyclicLR, type CyclicLROptions } from './cyclic';
export * from './decay';
export * from './lambda';
export * from './one-cycle';
export * from './plateau';
export { LRScheduler, type PerGroup, type SchedulerOptions, type SchedulerStateDict } from './scheduler';
