// The machinery of sharding, which loads when a model is first sharded.
import { deferExports } from '../../common/lazy';

deferExports(module);
export { ShardedPlacement, shardedPlacementOf } from './sharded-placement';
