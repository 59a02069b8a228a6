// ZeRO sharding under DeepSpeed's names.
import { DDPStrategy, type DDPOptions } from './ddp';
import type { RunRequest } from './strategy';
import { unavailable } from './unavailable';

/** Options of {@link DeepSpeedStrategy}. */
export interface DeepSpeedOptions extends DDPOptions {
  /** 1 shards optimizer state, 2 also gradients, 3 also parameters. Default: 2. */
  stage?: 1 | 2 | 3;
  /** Keep optimizer state off the device. */
  offloadOptimizer?: boolean;
  /** Keep parameters off the device. */
  offloadParameters?: boolean;
  /** Where the model is built. */
  remoteDevice?: 'cpu' | 'nvme';
  /** Where offloaded parameters go. */
  offloadParamsDevice?: 'cpu' | 'nvme';
  /** Where offloaded optimizer state goes. */
  offloadOptimizerDevice?: 'cpu' | 'nvme';
}

/** The `deepspeed*` strategies. */
export class DeepSpeedStrategy extends DDPStrategy<DeepSpeedOptions> {
  static override distributedBackend = 'deepspeed';
  protected static override optionNames = [
    ...DDPStrategy.optionNames,
    'stage',
    'offloadOptimizer',
    'offloadParameters',
    'remoteDevice',
    'offloadParamsDevice',
    'offloadOptimizerDevice',
  ];

  override setupEnvironment(_request: RunRequest): Promise<void> {
    throw unavailable(this);
  }
}
