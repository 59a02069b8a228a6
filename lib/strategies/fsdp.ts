// Fully sharded data parallel: parameters, gradients and optimizer state are all divided among the ranks.
import { checkChoice, checkFlag } from '../common/arguments';
import { checkPolicy, type ChosenSettings, type ModulePolicy } from './sharding/settings';
import { ShardedStrategy, type ShardedOptions } from './sharding/sharded-strategy';

/** Options of {@link DDPFullyShardedStrategy}. */
export interface FSDPOptions extends ShardedOptions {
  /** Keep the shards, their gradients and the optimizer in host memory. */
  cpuOffload?: boolean;
  /** The modules whose parameters are gathered together. By default, as many neighbours as fit `bucketSize`. */
  autoWrapPolicy?: ModulePolicy;
  /** The modules that run again in the backward pass, in place of keeping their activations. */
  activationCheckpointingPolicy?: ModulePolicy;
  /** `'SHARD_GRAD_OP'` leaves the parameters whole. Default: `'FULL_SHARD'`. */
  shardingStrategy?: 'FULL_SHARD' | 'SHARD_GRAD_OP';
}

/** `strategy: 'fsdp'`. */
export class DDPFullyShardedStrategy extends ShardedStrategy<FSDPOptions> {
  static override distributedBackend = 'fsdp';
  protected static override optionNames = [
    ...ShardedStrategy.optionNames,
    'cpuOffload',
    'autoWrapPolicy',
    'activationCheckpointingPolicy',
    'shardingStrategy',
  ];

  constructor(options?: FSDPOptions) {
    super(options);
    const call = `new ${new.target.name}`;
    const { cpuOffload, autoWrapPolicy, activationCheckpointingPolicy, shardingStrategy } = this.options;
    if (cpuOffload !== undefined) checkFlag(call, 'cpuOffload', cpuOffload);
    checkPolicy(call, 'autoWrapPolicy', autoWrapPolicy);
    checkPolicy(call, 'activationCheckpointingPolicy', activationCheckpointingPolicy);
    checkChoice(call, 'shardingStrategy', shardingStrategy ?? 'FULL_SHARD', ['FULL_SHARD', 'SHARD_GRAD_OP']);
  }

  protected get sharding(): ChosenSettings {
    const {
      cpuOffload = false,
      autoWrapPolicy,
      activationCheckpointingPolicy,
      shardingStrategy,
    } = this.options;
    return {
      stage: shardingStrategy === 'SHARD_GRAD_OP' ? 2 : 3,
      offload: cpuOffload,
      wrapPolicy: autoWrapPolicy,
      checkpointingPolicy: activationCheckpointingPolicy,
    };
  }
}
