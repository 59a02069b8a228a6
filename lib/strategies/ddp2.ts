// Replicas within a machine, and distributed data parallel across machines.
import { DDPStrategy } from './ddp';

/** `strategy: 'ddp2'`: one process on each machine splits its batch over that machine's devices. */
export class DDP2Strategy extends DDPStrategy {
  static override distributedBackend = 'ddp2';

  override get numProcesses(): number {
    return 1;
  }
}
