// libtorch's profiler and its observer of operators. `native/core/profiler.cpp` is the other side.
import { native as core } from './native';

/** What libtorch has recorded. Times are in nanoseconds from the recording's origin. */
export interface NativeEvent {
  name: string;
  start: number;
  duration: number;
  isOnHost: boolean;
  isAsync: boolean;
  /** Whether it is a named range, and not an operator. */
  isRange: boolean;
  /** Its thread, or its stream on a device. */
  lane: number;
  id: number;
  /** The `id` of the operator that launched it, or 0. */
  cause: number;
  /** For an event named `[memory]`, the bytes that were allocated, or below 0 freed. */
  bytes: number;
  flops: number;
  shapes: number[][];
}

/** One call of an operator. A tensor is its shape, booleans are ones and zeros, and any other value is empty. */
export interface ObservedCall {
  name: string;
  inputs: number[][];
  outputs: number[][];
}

interface ProfilingAddon {
  startProfiler(cuda: boolean, shapes: boolean, memory: boolean, flops: boolean): void;
  /** `origin` is in nanoseconds since 1970. */
  stopProfiler(): { origin: bigint; events: NativeEvent[] };
  /** Gives `null` while nothing is recorded. */
  openRange(name: string): number | null;
  closeRange(range: number): void;
  /** The calls of these operators that `body` makes, apart from those inside one of them. */
  observeOperators(names: readonly string[], body: () => void): ObservedCall[];
}

/** The part of the core addon that profiles. */
export const profiling = core as unknown as ProfilingAddon;
