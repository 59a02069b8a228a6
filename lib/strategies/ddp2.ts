// Replicas within a machine, and distributed data parallel across machines.
import type { Device } from '../tensor';
import { DDPStrategy } from './ddp';

/** `strategy: 'ddp2'`: one process on each machine splits its batch over that machine's devices. */
export class DDP2Strategy extends DDPStrategy {
  static override distributedBackend = 'ddp2';
  /** @internal */
  protected static override usesReplicas = true;

  override get numProcesses(): number {
    return 1;
  }

  override get rootDevice(): Device {
    return this.modelPlacement.replicas?.running?.device ?? this.parallelDevices[0];
  }
}
