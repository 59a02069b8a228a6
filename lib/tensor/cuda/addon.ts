// The cuda addon, typed and loaded on first use, and the rule for naming a GPU.
import { describe } from '../../common/values';
import { cudaObstacle, loadAddon } from '../../runtime';
import { isDevice, type Device } from '../dtype';
import { TorchError } from '../errors';
import { host, native, type Opaque } from '../native';

/** A GPU, as an index or a device. `'cuda'`, `null` and `undefined` mean the current one. */
export type Gpu = number | Device | null;

/** What CUDA reports about a GPU. */
export interface DeviceProperties {
  name: string;
  /** With `minor`, the compute capability. */
  major: number;
  minor: number;
  /** In bytes. */
  totalMemory: number;
  multiProcessorCount: number;
  maxThreadsPerMultiProcessor: number;
  warpSize: number;
}

interface CudaAddon {
  attach(host: object): void;
  versions(): { cuda: number; cudnn: number } | null;

  currentDevice(): number;
  setDevice(gpu: number): void;
  exchangeDevice(gpu: number): number;
  synchronize(gpu: number): void;
  deviceProperties(gpu: number): DeviceProperties;

  memoryStats(gpu: number): Record<string, number>;
  resetPeakMemoryStats(gpu: number): void;
  resetAccumulatedMemoryStats(gpu: number): void;
  emptyCache(): void;
  setMemoryFraction(fraction: number, gpu: number): void;
  memoryInfo(gpu: number): [free: number, total: number];

  newStream(gpu: number, highPriority: boolean): Opaque<'stream'>;
  defaultStream(gpu: number): Opaque<'stream'>;
  currentStream(gpu: number): Opaque<'stream'>;
  setStream(stream: Opaque<'stream'>): void;
  streamId(stream: Opaque<'stream'>): number | bigint;
  queryStream(stream: Opaque<'stream'>): boolean;
  synchronizeStream(stream: Opaque<'stream'>): void;

  ncclGroup(
    store: Opaque<'store'>,
    rank: number,
    size: number,
    timeout: number,
    deterministic: boolean,
  ): Opaque<'group'>;

  graphs(): Opaque<'graphs'>;

  newEvent(timing: boolean): Opaque<'event'>;
  recordEvent(event: Opaque<'event'>, stream: Opaque<'stream'>): void;
  waitEvent(event: Opaque<'event'>, stream: Opaque<'stream'>): void;
  queryEvent(event: Opaque<'event'>): boolean;
  synchronizeEvent(event: Opaque<'event'>): void;
  elapsedTime(start: Opaque<'event'>, end: Opaque<'event'>): number;
}

/** These move or wait for the work that is queued, so what a compiled step has put off must be queued first. */
const ORDERED = [
  'setDevice',
  'exchangeDevice',
  'synchronize',
  'setStream',
  'queryStream',
  'synchronizeStream',
  'recordEvent',
  'waitEvent',
] as const;

function load(): CudaAddon {
  const loaded = loadAddon('cuda') as CudaAddon;
  loaded.attach(host);
  for (const name of ORDERED) {
    const call = loaded[name].bind(loaded) as (...args: unknown[]) => never;
    loaded[name] = (...args: unknown[]) => {
      native.settle(name);
      return call(...args);
    };
  }
  return loaded;
}

let instance: CudaAddon | undefined;

/** This evaluation's own instance of the addon. Throws when the CUDA libraries are not loaded. */
export function addon(): CudaAddon {
  return (instance ??= load());
}

/** Whether there is a real GPU, whatever `deviceCount` has been told to say. */
export function hasGpu(): boolean {
  return native.cudaDeviceCount() > 0;
}

/** Why there is no GPU to use, and what to do about it; `undefined` when there is one. */
export function unavailableReason(): string | undefined {
  if (hasGpu()) return undefined;
  return cudaObstacle() ?? 'CUDA sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.';
}

/** Throws, with the reason, unless there is a GPU. `call` opens the message. */
export function requireGpu(call: string): void {
  const reason = unavailableReason();
  if (reason) throw new TorchError(`${call}: CUDA is not available. ${reason}`);
}

function parseGpu(call: string, gpu: unknown): number | undefined {
  if (gpu == null || gpu === 'cuda') return undefined;
  if (typeof gpu === 'number' && Number.isInteger(gpu) && gpu >= 0) return gpu;
  if (isDevice(gpu) && gpu.startsWith('cuda:')) return Number(gpu.slice('cuda:'.length));
  throw new TypeError(
    `${call}: expected a GPU's index or a device such as 'cuda:0', received ${describe(gpu)}.`,
  );
}

/** The index of `gpu`. Throws unless that GPU exists. */
export function indexOf(call: string, gpu: Gpu | undefined): number {
  const index = parseGpu(call, gpu);
  requireGpu(call);
  const count = native.cudaDeviceCount();
  if (index === undefined || index < count) return index ?? addon().currentDevice();
  throw new RangeError(`${call}: there is no cuda:${index}. The last GPU is cuda:${count - 1}.`);
}
