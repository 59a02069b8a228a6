// Replicas of the model within one process.
import { MisconfigurationError } from '../common/errors';
import type { Device } from '../tensor';
import { Replicas } from './replicas';
import { Strategy, type StepHook, type StrategySetup } from './strategy';

/** `strategy: 'dp'`: each batch is split over the devices, and the outputs are gathered for the step-end hook. */
export class DataParallelStrategy extends Strategy {
  static override distributedBackend = 'dp';

  private replicas: Replicas | undefined;

  override get rootDevice(): Device {
    return this.replicas?.running?.device ?? this.parallelDevices[0];
  }

  override get batchShare(): number {
    return this.replicas?.running?.share ?? 1;
  }

  override configure(setup: StrategySetup): void {
    if (setup.numNodes > 1) {
      throw new MisconfigurationError(
        `new Trainer: strategy 'dp' cannot use ${setup.numNodes} machines. Use 'ddp2' or 'ddp'.`,
      );
    }
    super.configure(setup);
  }

  override step(hook: StepHook, args: readonly unknown[]): unknown {
    this.replicas ??= new Replicas();
    return this.replicas.run(this.module, this.parallelDevices, hook, args, (part) => super.step(hook, part));
  }

  override reduceStepOutput(output: unknown): unknown {
    return this.replicas?.reduce(output);
  }
}
