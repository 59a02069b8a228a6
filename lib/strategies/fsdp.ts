// Fully sharded data parallel: parameters, gradients and optimizer state are all divided among the ranks.
import { DDPStrategy, type DDPOptions } from './ddp';
import type { RunRequest } from './strategy';
import { unavailable } from './unavailable';

/** Options of {@link DDPFullyShardedStrategy}. */
export interface FSDPOptions extends DDPOptions {
  /** Keep the shards in host memory. */
  cpuOffload?: boolean;
}

/** `strategy: 'fsdp'`. */
export class DDPFullyShardedStrategy extends DDPStrategy<FSDPOptions> {
  static override distributedBackend = 'fsdp';
  protected static override optionNames = [...DDPStrategy.optionNames, 'cpuOffload'];

  override setupEnvironment(_request: RunRequest): Promise<void> {
    throw unavailable(this);
  }
}
