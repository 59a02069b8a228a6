// Replicas within a machine, and distributed data parallel across machines.
import type { Device } from '../tensor';
import { DDPStrategy } from './ddp';
import { Replicas } from './replicas';
import type { StepHook } from './strategy';

/** `strategy: 'ddp2'`: one process on each machine splits its batch over that machine's devices. */
export class DDP2Strategy extends DDPStrategy {
  static override distributedBackend = 'ddp2';

  private replicas: Replicas | undefined;

  override get numProcesses(): number {
    return 1;
  }

  override get rootDevice(): Device {
    return this.replicas?.running?.device ?? this.parallelDevices[0];
  }

  override get batchShare(): number {
    return this.replicas?.running?.share ?? 1;
  }

  protected override compute(hook: StepHook, args: readonly unknown[]): unknown {
    this.replicas ??= new Replicas();
    return this.replicas.run(this.module, this.parallelDevices, hook, args, (part) =>
      super.compute(hook, part),
    );
  }

  override reduceStepOutput(output: unknown): unknown {
    return this.replicas?.reduce(output);
  }
}
