// Compiled steps: see docs/compile.md.
export {
  releaseGraphs,
  StepCompiler,
  unlessTurnedOff,
  type CompileMode,
  type CompileStats,
} from './compiler';
export { aside, finishReads, isCompiling, leadsTo, readLater, refuseLater } from './step';
