// The built-in entries of the registry.
import { DataParallelStrategy } from './data-parallel';
import { DDPStrategy, type DDPOptions } from './ddp';
import { DDPSpawnStrategy } from './ddp-spawn';
import { DDP2Strategy } from './ddp2';
import { DeepSpeedStrategy } from './deepspeed';
import { DDPFullyShardedStrategy } from './fsdp';
import { StrategyRegistry, type StrategyClass } from './registry';
import { DDPShardedStrategy, DDPSpawnShardedPlugin } from './sharded';
import { SingleDeviceStrategy } from './single-device';
import { SingleDeviceXLAStrategy, TPUSpawnStrategy } from './tpu';

function add<Params>(
  name: string,
  plugin: StrategyClass<Params>,
  description: string,
  initParams?: NoInfer<Params>,
): void {
  StrategyRegistry.register(name, plugin, { description, initParams });
}

function addWithVariants(name: string, plugin: StrategyClass<DDPOptions>, description: string): void {
  add(name, plugin, description);
  for (const findUnusedParameters of [false, true]) {
    const variant = `${description}, ${findUnusedParameters ? 'allowing' : 'refusing'} unused parameters`;
    add(`${name}_find_unused_parameters_${findUnusedParameters}`, plugin, variant, { findUnusedParameters });
  }
}

add('single_device', SingleDeviceStrategy, 'One process on one device');
add('dp', DataParallelStrategy, 'Replicas within one process');
add('ddp2', DDP2Strategy, 'Replicas within a machine, DDP across machines');
add('ddp_cpu', DDPSpawnStrategy, 'DDP over spawned CPU processes', { accelerator: 'cpu' });
addWithVariants('ddp', DDPStrategy, 'DDP that runs the script again for each rank');
addWithVariants('ddp_spawn', DDPSpawnStrategy, 'DDP over spawned processes');
// Node cannot fork, and spawning gives what these two are chosen for: the script does not run again.
addWithVariants('ddp_fork', DDPSpawnStrategy, 'The same as ddp_spawn');
addWithVariants('ddp_notebook', DDPSpawnStrategy, 'The same as ddp_spawn');

for (const [name, plugin, description] of [
  ['ddp_sharded', DDPShardedStrategy, 'DDP with sharded optimizer state and gradients'],
  ['ddp_sharded_spawn', DDPSpawnShardedPlugin, 'ddp_sharded over spawned processes'],
] as const) {
  add(name, plugin, description);
  for (const findUnusedParameters of [false, true]) {
    add(`${name}_find_unused_parameters_${findUnusedParameters}`, plugin, `The same as ${name}`, {
      findUnusedParameters,
    });
  }
}

const offloaded = { stage: 3, offloadOptimizer: true, offloadParameters: true } as const;
add('deepspeed', DeepSpeedStrategy, 'ZeRO, at stage 2 by default');
add('deepspeed_stage_1', DeepSpeedStrategy, 'ZeRO stage 1', { stage: 1 });
add('deepspeed_stage_2', DeepSpeedStrategy, 'ZeRO stage 2', { stage: 2 });
add('deepspeed_stage_2_offload', DeepSpeedStrategy, 'ZeRO stage 2, offloaded to host memory', {
  stage: 2,
  offloadOptimizer: true,
});
add('deepspeed_stage_3', DeepSpeedStrategy, 'ZeRO stage 3', { stage: 3 });
add('deepspeed_stage_3_offload', DeepSpeedStrategy, 'ZeRO stage 3, offloaded to host memory', offloaded);
add('deepspeed_stage_3_offload_nvme', DeepSpeedStrategy, 'ZeRO stage 3, offloaded to files', {
  ...offloaded,
  remoteDevice: 'nvme',
  offloadParamsDevice: 'nvme',
  offloadOptimizerDevice: 'nvme',
});

add('fsdp', DDPFullyShardedStrategy, 'Fully sharded data parallel');
add('fsdp_cpu_offload', DDPFullyShardedStrategy, 'fsdp, offloaded to host memory', { cpuOffload: true });

for (const name of ['tpu_spawn', 'xla']) {
  add(name, TPUSpawnStrategy, "One host's TPU devices as replicas, through XLA");
  add(`${name}_debug`, TPUSpawnStrategy, `${name}, reporting compilations and transfers`, { debug: true });
}
add('single_tpu', SingleDeviceXLAStrategy, 'One TPU device, through XLA');
add('single_xla', SingleDeviceXLAStrategy, 'One TPU device, through XLA');
