// How a run is spread over devices and processes.
import { registerBuiltIns } from '../serialization';
import { DataParallelStrategy } from './data-parallel';
import { DDPStrategy } from './ddp';
import { DDPSpawnStrategy } from './ddp-spawn';
import { DDP2Strategy } from './ddp2';
import { DeepSpeedStrategy } from './deepspeed';
import { DistributedStrategy } from './distributed';
import { DDPFullyShardedStrategy } from './fsdp';
import './names';
import { ParallelStrategy } from './parallel';
import { DDPShardedStrategy, DDPSpawnShardedPlugin } from './sharded';
import { ShardedStrategy } from './sharding/sharded-strategy';
import { SingleDeviceStrategy } from './single-device';
import { Strategy } from './strategy';
import { SingleDeviceXLAStrategy, TPUSpawnStrategy } from './tpu';

export * from './data-parallel';
export * from './ddp';
export * from './ddp-spawn';
export * from './ddp2';
export * from './deepspeed';
export * from './distributed';
export * from './fsdp';
export type { InitModuleOptions } from './init-module';
export * from './parallel';
export * from './registry';
export * from './sharded';
export type { OffloadDevice } from './sharding/deepspeed-config';
export type { ModuleClass, ModulePolicy } from './sharding/settings';
export * from './sharding/sharded-strategy';
export * from './single-device';
export * from './tpu';
export { Strategy, type StepHook, type StrategyOptions, type StrategySetup } from './strategy';
export { StrategyRegistry as TrainingTypePluginsRegistry } from './registry';
export {
  DDPFullyShardedStrategy as FSDPStrategy,
  DDPSpawnShardedPlugin as DDPSpawnShardedStrategy,
  TPUSpawnStrategy as XLAStrategy,
};

registerBuiltIns('strategies', {
  DataParallelStrategy,
  DDP2Strategy,
  DDPFullyShardedStrategy,
  DDPShardedStrategy,
  DDPSpawnShardedPlugin,
  DDPSpawnStrategy,
  DDPStrategy,
  DeepSpeedStrategy,
  DistributedStrategy,
  ParallelStrategy,
  ShardedStrategy,
  SingleDeviceStrategy,
  SingleDeviceXLAStrategy,
  Strategy,
  TPUSpawnStrategy,
});
