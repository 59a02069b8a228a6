// Distributed data parallel with the optimizer state and the gradients divided among the ranks.
import { DDPStrategy } from './ddp';
import type { RunRequest } from './strategy';
import { unavailable } from './unavailable';

/** `strategy: 'ddp_sharded'`. */
export class DDPShardedStrategy extends DDPStrategy {
  static override distributedBackend = 'ddp_sharded';

  override setupEnvironment(_request: RunRequest): Promise<void> {
    throw unavailable(this);
  }
}

/** `strategy: 'ddp_sharded_spawn'`: the same, with ranks started as `ddp_spawn` starts them. */
export class DDPSpawnShardedPlugin extends DDPShardedStrategy {
  static override distributedBackend = 'ddp_sharded_spawn';
}
