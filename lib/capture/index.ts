// Compiled steps: see docs/compile.md.
export {
  releaseGraphs,
  StepCompiler,
  unlessTurnedOff,
  withOwnKernels,
  type CompileMode,
  type CompileStats,
} from './compiler';
export {
  aside,
  deferStepsTo,
  finishReads,
  isCompiling,
  isDeferredStep,
  leadsTo,
  readLater,
  refuseLater,
} from './step';
export type { DeferredSteps } from './step';
