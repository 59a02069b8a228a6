// Replicas of the model within one process.
import { MisconfigurationError } from '../common/errors';
import { Strategy, type StrategySetup } from './strategy';

/** `strategy: 'dp'`: each batch is split over the devices, and the outputs are gathered for the step-end hook. */
export class DataParallelStrategy extends Strategy {
  static override distributedBackend = 'dp';
  /** @internal */
  protected static override usesReplicas = true;

  override configure(setup: StrategySetup): void {
    if (setup.numNodes > 1) {
      throw new MisconfigurationError(
        `new Trainer: strategy 'dp' cannot use ${setup.numNodes} machines. Use 'ddp2' or 'ddp'.`,
      );
    }
    super.configure(setup);
  }
}
