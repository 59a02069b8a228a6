// What differs between the kinds of device. Code outside this folder asks the table, and never reads a device's name.
import { indexOf } from './cuda/addon';
import { isContextLost, setDevice, synchronize } from './cuda/devices';
import { memoryStats } from './cuda/memory';
import { deviceTypeOf, type Device, type DType } from './dtype';

/** One kind of device. */
export interface DeviceBackend {
  /** Whether it is the CPU, whose tensors can be read without a copy or a wait. */
  readonly isHost: boolean;
  /** Whether work queues on streams, so that a copy from pinned memory can overlap with kernels. */
  readonly hasStreams: boolean;
  /** Whether libtorch has a kernel for each stage of batch norm, between which ranks can exchange their sums. */
  readonly hasBatchNormStages: boolean;
  /** The kind whose autocast rules apply to it. */
  readonly autocastType: 'cpu' | 'cuda';
  /** What carries its tensors between ranks. */
  readonly collectives: 'gloo' | 'nccl';
  /** The widest real dtype that it computes in, for running totals. */
  readonly accumulatorDtype: DType;
  /** `device` with its index filled in from the thread's current device. Throws unless it exists. */
  resolve(call: string, device: Device): Device;
  /** Makes `device` the one that the kind's bare name means on this thread. */
  select(device: Device): void;
  /** Blocks until the work queued on `device` is done, and throws if any of it failed. */
  synchronize(device: Device): void;
  /** Whether a failure has made `device` unusable for the rest of this process. Ask after a call has failed. */
  isLost(device: Device): boolean;
  /** The counters of the allocator of `device`. */
  memoryStats(device: Device): Record<string, number>;
}

const cpu: DeviceBackend = {
  isHost: true,
  hasStreams: false,
  hasBatchNormStages: false,
  autocastType: 'cpu',
  collectives: 'gloo',
  accumulatorDtype: 'float64',
  resolve: (_call, device) => device,
  select() {},
  synchronize() {},
  isLost: () => false,
  memoryStats: () => ({}),
};

const cuda: DeviceBackend = {
  isHost: false,
  hasStreams: true,
  hasBatchNormStages: true,
  autocastType: 'cuda',
  collectives: 'nccl',
  accumulatorDtype: 'float64',
  resolve: (call, device) => `cuda:${indexOf(call, device)}`,
  select: setDevice,
  synchronize,
  isLost: isContextLost,
  memoryStats,
};

/** `meta`, and a kind that another addon registers: it holds tensors, and has none of the services above. */
const plain: DeviceBackend = { ...cpu, isHost: false };

const backends: Partial<Record<string, DeviceBackend>> = { cpu, cuda };

/** The back end of the kind that `device` belongs to. */
export function backendOf(device: Device): DeviceBackend {
  return backends[device] ?? backends[deviceTypeOf(device)] ?? plain;
}
