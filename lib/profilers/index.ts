// The built-in profilers.
import { deferExports } from '../common/lazy';
import { registerBuiltIns } from '../serialization/built-ins';
import { ChromeTraceProfiler } from './chrome-trace-profiler';
import { SimpleProfiler } from './simple-profiler';

export { ChromeTraceProfiler, SimpleProfiler };
export type { ChromeTraceProfilerOptions } from './chrome-trace-profiler';
export type { PyTorchProfilerOptions } from './pytorch-profiler';
export type { ActionTime, SimpleProfilerOptions } from './simple-profiler';

registerBuiltIns('profilers', { ChromeTraceProfiler, SimpleProfiler });

deferExports(module);
export { PyTorchProfiler } from './pytorch-profiler';
