// Compiled steps: see docs/compile.md.
export { StepCompiler, unlessTurnedOff, type CompileMode, type CompileStats } from './compiler';
export { aside, finishReads, isCompiling, readLater, refuseLater } from './step';
