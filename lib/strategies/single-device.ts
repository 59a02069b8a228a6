// One process on one device.
import { MisconfigurationError } from '../common/errors';
import type { Device } from '../tensor';
import { Strategy, type StrategyOptions, type StrategySetup } from './strategy';

/** Options of {@link SingleDeviceStrategy}. */
export interface SingleDeviceOptions extends StrategyOptions {
  /** Default: the one that the Trainer's `accelerator` and `devices` select. */
  device?: Device;
}

/** Trains in the calling process. It is the default when there is one device. */
export class SingleDeviceStrategy extends Strategy<SingleDeviceOptions> {
  static override distributedBackend = 'single_device';
  protected static override optionNames = [...Strategy.optionNames, 'device'];

  constructor(options: SingleDeviceOptions = {}) {
    super(options?.device ? { ...options, parallelDevices: [options.device] } : options);
  }

  override configure(setup: StrategySetup): void {
    const count = setup.parallelDevices.length * setup.numNodes;
    if (count > 1) {
      throw new MisconfigurationError(
        `new Trainer: strategy 'single_device' cannot use ${count} devices. Set devices: 1, or strategy: 'ddp'.`,
      );
    }
    super.configure(setup);
  }
}
