// Distributed data parallel with the optimizer state and the gradients divided among the ranks: ZeRO stage 2.
import type { ChosenSettings } from './sharding/settings';
import { ShardedStrategy } from './sharding/sharded-strategy';

/** `strategy: 'ddp_sharded'`. */
export class DDPShardedStrategy extends ShardedStrategy {
  static override distributedBackend = 'ddp_sharded';

  protected get sharding(): ChosenSettings {
    return { stage: 2 };
  }
}

/** `strategy: 'ddp_sharded_spawn'`: the same, with ranks started as `ddp_spawn` starts them. */
export class DDPSpawnShardedPlugin extends DDPShardedStrategy {
  static override distributedBackend = 'ddp_sharded_spawn';
  protected static override spawns = true;
}
