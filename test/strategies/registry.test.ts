import * as fulmen from 'fulmen';
import { CheckpointIO, DDPStrategy, StrategyRegistry, Trainer, TrainingTypePluginsRegistry } from 'fulmen';

test('a class of any kind can be registered with its parameters, built and removed', () => {
  class Custom {
    static distributedBackend = 'custom_backend';
    constructor(readonly params: { param1: string; param2: number }) {}
  }
  const initParams = { param1: 'abc', param2: 123 };
  TrainingTypePluginsRegistry.register('custom', Custom, { description: 'A custom one', initParams });

  expect(StrategyRegistry.has('custom')).toBe(true);
  expect(StrategyRegistry.availableStrategies()).toContain('custom');
  expect(StrategyRegistry.entry('custom')).toEqual({
    plugin: Custom,
    description: 'A custom one',
    initParams,
    distributedBackend: 'custom_backend',
  });
  expect(StrategyRegistry.get('custom')).toStrictEqual(new Custom(initParams));
  expect(() => StrategyRegistry.register('custom', Custom)).toThrow(/override: true/);
  expect(() => new Trainer({ strategy: 'custom' })).toThrow(/must extend Strategy/);

  StrategyRegistry.remove('custom');
  expect(StrategyRegistry.has('custom')).toBe(false);
});

const unused = { findUnusedParameters: false };

test.each([
  ['deepspeed', fulmen.DeepSpeedStrategy, {}],
  ['deepspeed_stage_1', fulmen.DeepSpeedStrategy, { stage: 1 }],
  ['deepspeed_stage_2', fulmen.DeepSpeedStrategy, { stage: 2 }],
  ['deepspeed_stage_2_offload', fulmen.DeepSpeedStrategy, { stage: 2, offloadOptimizer: true }],
  ['deepspeed_stage_3', fulmen.DeepSpeedStrategy, { stage: 3 }],
  [
    'deepspeed_stage_3_offload',
    fulmen.DeepSpeedStrategy,
    { stage: 3, offloadParameters: true, offloadOptimizer: true },
  ],
  ['tpu_spawn_debug', fulmen.TPUSpawnStrategy, { debug: true }],
  ['fsdp', fulmen.DDPFullyShardedStrategy, {}],
  ['ddp_find_unused_parameters_false', DDPStrategy, unused],
  ['ddp_spawn_find_unused_parameters_false', fulmen.DDPSpawnStrategy, unused],
  ['ddp_sharded_find_unused_parameters_false', fulmen.DDPShardedStrategy, unused],
  ['ddp_sharded_spawn_find_unused_parameters_false', fulmen.DDPSpawnShardedPlugin, unused],
])(
  '%s names its class and parameters, and a Trainer selects it on any machine',
  (strategy, plugin, initParams) => {
    expect(StrategyRegistry.entry(strategy).plugin).toBe(plugin);
    expect(StrategyRegistry.entry(strategy).initParams).toEqual(initParams);
    expect(new Trainer({ strategy, precision: 16 }).trainingTypePlugin).toBeInstanceOf(plugin);
  },
);

test('every built-in name constructs', () => {
  for (const strategy of StrategyRegistry.availableStrategies()) {
    expect(new Trainer({ strategy }).strategy).toBeInstanceOf(StrategyRegistry.entry(strategy).plugin);
  }
});

test('a registered strategy keeps its own CheckpointIO', () => {
  class Nowhere extends CheckpointIO {
    saveCheckpoint(): void {}
    loadCheckpoint(): void {}
    removeCheckpoint(): void {}
  }
  const checkpointIo = new Nowhere();
  StrategyRegistry.register('ddp_nowhere', DDPStrategy, { initParams: { checkpointIo } });
  const { strategy } = new Trainer({ strategy: 'ddp_nowhere', accelerator: 'cpu', devices: 2 });
  StrategyRegistry.remove('ddp_nowhere');

  expect(strategy).toBeInstanceOf(DDPStrategy);
  expect(strategy.checkpointIo).toBe(checkpointIo);
  expect(strategy.worldSize).toBe(2);
});

test('a misspelt name suggests the nearest', () => {
  expect(() => new Trainer({ strategy: 'ddp_spwan' })).toThrow(/not a valid strategy.*'ddp_spawn'/);
});
