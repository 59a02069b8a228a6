// Compiled steps: see docs/compile.md.
export { StepCompiler, unlessTurnedOff, type CompileMode, type CompileStats } from './compiler';
export { aside, finishReads, isCompiling, leadsTo, readLater, refuseLater } from './step';
