// Where a rank keeps its shards: on its device, or with offload on the host. Beside a GPU that host memory is
// pinned, so copies to and from it queue behind the kernels and the host goes on.
import { empty, type Device, type DType, type Tensor } from '../../tensor';
import { backendOf } from '../../tensor/device-backends';
import type { ShardingSettings } from './settings';

/** The memory of one rank's shards and their gradients. */
export class ShardMemory {
  readonly device: Device;
  /** Whether the shards are elsewhere than on the compute device. */
  readonly isOffloaded: boolean;
  readonly #isPinned: boolean;

  constructor(
    readonly computeDevice: Device,
    { offload, parametersInFiles }: ShardingSettings,
  ) {
    this.device = offload ? 'cpu' : computeDevice;
    this.isOffloaded = this.device !== computeDevice;
    this.#isPinned = offload && !parametersInFiles && backendOf(computeDevice).hasStreams;
  }

  /** An uninitialised shard. */
  empty(numel: number, dtype: DType): Tensor {
    return empty([numel], { dtype, device: this.device, pinMemory: this.#isPinned });
  }

  /** Copies to or from a shard. Call {@link wait} before the host reads or writes that shard. */
  copy(target: Tensor, source: Tensor): void {
    target.copy_(source, this.#isPinned);
  }

  /** Adds `values`, which are on the compute device and may be overwritten, to a shard. It is a {@link copy} too. */
  add(shard: Tensor, values: Tensor): void {
    if (!this.#isPinned) return void shard.add_(values.to(shard.device));
    this.copy(shard, values.add_(shard.to({ device: values.device, nonBlocking: true })));
  }

  /** Blocks until the copies have arrived. */
  wait(): void {
    if (this.#isPinned) backendOf(this.computeDevice).synchronize(this.computeDevice);
  }
}
