// The simulated CUDA runtime, as the process that runs on it sees it. Device memory is the host's and kernels
// compute nothing, so it shows control flow and host cost, and never numbers.
import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';

/** How often this process has called CUDA. */
export interface Counters {
  /** Kernels, with each call of cuBLAS or cuDNN as one. */
  launches: number;
  /** Captures of a graph that were begun. */
  captures: number;
  graphLaunches: number;
  /** The host's waits for a stream, an event or a device. */
  syncs: number;
  copiesToDevice: number;
  copiesToHost: number;
  /** Within one GPU or between two. */
  copiesOnDevice: number;
  /** Calls of `cudaMalloc`, which the caching allocator makes rarely. */
  allocations: number;
  pinnedAllocations: number;
  collectives: number;
  /** How often cuDNN has seeded the dropout of a recurrent layer. */
  dropoutInits: number;
}

/** Where memory is. `'host'` is pageable. */
export type Place = 'host' | 'pinned' | `cuda:${number}`;

interface OnStream {
  device: number;
  /** 0 is the device's default stream. */
  stream: number;
  /** Set if it went into a graph, and did not run. */
  captured?: true;
}

/** A call of CUDA or NCCL. A `communicator` has the same name on all of its ranks. */
export type TraceEvent =
  | { kind: 'context'; device: number }
  | (OnStream & { kind: 'kernel'; name: string })
  | (OnStream & { kind: 'copy'; from: Place; to: Place; bytes: number })
  | (OnStream & { kind: 'wait'; forDevice: number; forStream: number })
  | (OnStream & { kind: 'sync' })
  | (OnStream & { kind: 'graph'; nodes: number })
  | (OnStream & { kind: 'collective'; name: string; count: number; dtype: string; communicator: string })
  | {
      kind: 'communicator';
      action: 'init' | 'abort' | 'destroy';
      communicator: string;
      rank: number;
      /** With `algorithms`, the value of `NCCL_ALGO`, it is given for `'init'`. */
      device?: number;
      algorithms?: string;
    };

/**
 * - `outOfMemory`: `cudaMalloc` fails until the fault is withdrawn. What libtorch has cached still serves.
 * - `deviceAssert`: the next sync or query fails, and so does every later call that needs a GPU. There is no way
 *   back, so inject it in a process of its own.
 * - `refusedCapture`: the next work that is captured is refused, which spoils its capture.
 * - `ncclError`: the next collective never ends, and its communicator reports an error.
 * - `ncclHang`: the next collective never ends, and nothing is reported.
 * - `killedInNcclInit`: the process is killed as it next makes a communicator, so its peers wait for good.
 */
export type Fault =
  'outOfMemory' | 'deviceAssert' | 'refusedCapture' | 'ncclError' | 'ncclHang' | 'killedInNcclInit';

interface Addon {
  counters(): string;
  startTrace(): void;
  stopTrace(): string;
  inject(fault: Fault): void;
  withdraw(fault: Fault): void;
}

function load(): Addon {
  const file = process.env.CUDA_SIMULATOR;
  if (!file)
    throw new Error('This process is not on the CUDA simulator. Start it with test/cuda-simulator/main.ts.');
  const module = { exports: {} as Addon };
  process.dlopen(module, file);
  return module.exports;
}

const addon = load();

/** The totals since this process started, and the GPUs on which it has made a context. */
export function counters(): Counters & { contexts: number[] } {
  return JSON.parse(addon.counters()) as Counters & { contexts: number[] };
}

/** Starts counting. The function that it gives says what has been added since. */
export function startCounting(): () => Counters {
  const { contexts: _, ...before } = counters();
  return () => {
    const [added, now] = [{ ...before }, counters()];
    for (const name of Object.keys(added) as (keyof Counters)[]) added[name] = now[name] - before[name];
    return added;
  };
}

/** Starts the process's one trace. The function that it gives ends it, and gives its events in order. */
export function startTrace(): () => TraceEvent[] {
  addon.startTrace();
  return () => JSON.parse(addon.stopTrace()) as TraceEvent[];
}

/** The events of one kind. */
export function only<Kind extends TraceEvent['kind']>(kind: Kind, events: readonly TraceEvent[]) {
  return events.filter((event): event is Extract<TraceEvent, { kind: Kind }> => event.kind === kind);
}

/** Makes `fault` happen in this process. The function that it gives withdraws a fault that has yet to. */
export function inject(fault: Fault): () => void {
  addon.inject(fault);
  return () => addon.withdraw(fault);
}

/** The contexts, communicators and collectives of each process that had `folder` as its `CUDA_SIMULATOR_LOG`. */
export function readLogs(folder: string): TraceEvent[][] {
  return readdirSync(folder).map((name) =>
    readFileSync(path.join(folder, name), 'utf8')
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line) as TraceEvent),
  );
}
