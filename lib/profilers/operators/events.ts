// Turns libtorch's flat list of events into calls that know what ran inside them.
import type { NativeEvent } from '../../tensor/profiling';
import { traceFile } from '../trace-file';

/** What an event, or a set of them, has used. Times are in microseconds. A `self` one leaves out the calls inside it. */
export interface Usage {
  cpuTimeTotal: number;
  selfCpuTimeTotal: number;
  /** The time of the kernels that were launched on a GPU. */
  deviceTimeTotal: number;
  selfDeviceTimeTotal: number;
  /** The bytes that were allocated and not freed, under `profileMemory`. */
  cpuMemoryUsage: number;
  selfCpuMemoryUsage: number;
  deviceMemoryUsage: number;
  selfDeviceMemoryUsage: number;
  /** The floating-point operations of a matrix product or a convolution, under `withFlops`. */
  flops: number;
}

/** One call of an operator, one named range, or one kernel on a GPU. */
export interface FunctionEvent extends Usage {
  /** Such as `aten::addmm`. */
  name: string;
  /** Its category in a trace. */
  kind: 'cpu_op' | 'user_annotation' | 'kernel';
  /** When it began, in microseconds since 1970. */
  start: number;
  /** Its thread, or a kernel's stream. */
  thread: number;
  /** The shape of each argument, under `recordShapes`. */
  inputShapes: number[][];
}

/** The usage of nothing. */
export const NO_USAGE: Readonly<Usage> = {
  cpuTimeTotal: 0,
  selfCpuTimeTotal: 0,
  deviceTimeTotal: 0,
  selfDeviceTimeTotal: 0,
  cpuMemoryUsage: 0,
  selfCpuMemoryUsage: 0,
  deviceMemoryUsage: 0,
  selfDeviceMemoryUsage: 0,
  flops: 0,
};

const MEMORY = '[memory]';

/** A call that has begun. */
interface Frame {
  event: FunctionEvent;
  end: number;
}

function eventOf(native: NativeEvent, origin: number): FunctionEvent {
  const { name, start, duration, isOnHost, isRange, lane, shapes, flops } = native;
  const time = duration / 1000;
  return {
    ...NO_USAGE,
    ...(isOnHost
      ? { cpuTimeTotal: time, selfCpuTimeTotal: time }
      : { deviceTimeTotal: time, selfDeviceTimeTotal: time }),
    name,
    kind: !isOnHost ? 'kernel' : isRange ? 'user_annotation' : 'cpu_op',
    start: origin + start / 1000,
    thread: lane,
    // Copied, because the addon's arrays belong to another realm under jest.
    inputShapes: Array.from(shapes, (shape) => [...shape]),
    flops,
  };
}

/** Adds `amount` to every call that is open, and to the innermost one's own. */
function charge(open: readonly Frame[], total: keyof Usage, own: keyof Usage, amount: number): void {
  for (const { event } of open) event[total] += amount;
  if (open.length > 0) open[open.length - 1].event[own] += amount;
}

/** The events of one recording, in the order in which they began. */
export function readEvents({
  origin,
  events,
}: {
  origin: bigint;
  events: readonly NativeEvent[];
}): FunctionEvent[] {
  const kernelTimes = new Map<number, number>();
  for (const { name, isOnHost, isRange, cause, duration } of events) {
    if (!isOnHost && !isRange && name !== MEMORY)
      kernelTimes.set(cause, (kernelTimes.get(cause) ?? 0) + duration / 1000);
  }
  const stacks = new Map<number, Frame[]>();
  const read: FunctionEvent[] = [];
  for (const native of [...events].sort((a, b) => a.start - b.start || b.duration - a.duration)) {
    const { name, start, duration, isOnHost, lane, bytes } = native;
    const open = (stacks.get(lane) ?? []).filter(({ end }) => start < end && start + duration <= end);
    if (name === MEMORY) {
      if (isOnHost) charge(open, 'cpuMemoryUsage', 'selfCpuMemoryUsage', bytes);
      else charge(open, 'deviceMemoryUsage', 'selfDeviceMemoryUsage', bytes);
      continue;
    }
    // A range is repeated on the GPU's time line, where it would count its kernels twice.
    if (!isOnHost && native.isRange) continue;
    const event = eventOf(native, Number(origin / 1000n));
    read.push(event);
    if (!isOnHost || native.isAsync) continue;
    if (open.length > 0) open[open.length - 1].event.selfCpuTimeTotal -= event.cpuTimeTotal;
    stacks.set(lane, open);
    open.push({ event, end: start + duration });
    // A call of the CUDA runtime has a cause itself, and its `id` is of another series.
    if (native.cause === 0)
      charge(open, 'deviceTimeTotal', 'selfDeviceTimeTotal', kernelTimes.get(native.id) ?? 0);
  }
  return read;
}

/** The pieces of a Chrome trace of `events`. */
export function chromeTrace(
  pid: number,
  title: string,
  events: readonly FunctionEvent[],
): Generator<Uint8Array> {
  return traceFile(pid, title, events, ({ name, kind, start, thread, inputShapes, ...usage }) => ({
    name,
    cat: kind,
    ts: start,
    dur: kind === 'kernel' ? usage.deviceTimeTotal : usage.cpuTimeTotal,
    tid: kind === 'kernel' ? `stream ${thread}` : thread,
    ...(inputShapes.length > 0 && { args: { 'Input Dims': inputShapes } }),
  }));
}
