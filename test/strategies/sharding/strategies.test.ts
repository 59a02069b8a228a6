import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import {
  Callback,
  DeepSpeedStrategy,
  FSDPStrategy,
  LearningRateFinder,
  nn,
  optim,
  torch,
  Trainer,
  TorchCheckpointIO,
} from 'fulmen';
import type { Checkpoint, LightningModule, NativeAMPPlugin, Tensor, TrainerOptions } from 'fulmen';
import { eventually } from '../../support/eventually';
import { watchListeners } from '../../support/listeners';
import { useScratch } from '../../support/scratch';
import { useWarnings } from '../../support/warnings';
import { Interrupted } from './fixtures/awkward';
import { distance, Language, sentences, small, trainerOf, type Batch } from './fixtures/models';

const inScratch = useScratch();
const warnings = useWarnings();

async function train(options: TrainerOptions, make = () => new Language(), batchSize = 2) {
  const trainer = trainerOf(options);
  const model = make();
  await trainer.fit(model, sentences(12, batchSize));
  return { trainer, model };
}

function during(
  name: 'onBeforeOptimizerStep' | 'onTrainEnd',
  run: (trainer: Trainer, model: LightningModule) => unknown,
): Callback {
  return Object.assign(new Callback(), { [name]: run });
}

test.each([
  ['ddp_sharded_spawn', 2],
  ['ddp_sharded_spawn', 3],
  ['deepspeed_stage_3', 2],
])(
  '%s over %i spawned ranks leaves the caller a whole model and a whole optimizer',
  async (name, devices) => {
    const expected = await train({}, undefined, 2 * devices);
    const { trainer, model } = await train({ strategy: small(name), devices });
    await trainer.saveCheckpoint(inScratch('after.ckpt'));
    const saved = await torch.load<Checkpoint>(inScratch('after.ckpt'));
    const { state } = saved.optimizer_states![0] as { state: Record<string, Tensor>[] };

    expect(distance(model.stateDict(), expected.model.stateDict())).toBeLessThan(1e-9);
    expect(distance(state[0], expected.trainer.optimizers[0].stateDict().state[0])).toBeLessThan(1e-9);
  },
);

test('a run that fails with messages under way leaves no socket open', async () => {
  const opened = watchListeners();
  await expect(train({ strategy: small('fsdp'), devices: 2 }, () => new Interrupted())).rejects.toThrow(
    'Out of luck',
  );
  await eventually('no socket is open', () => opened().length === 0, 3000);
});

test('an optimizer of a foreign parameter is refused, and the Trainer can go on', async () => {
  class Foreign extends Language {
    override configureOptimizers() {
      return new optim.SGD([...this.parameters(), new nn.Parameter(torch.ones([2]))]);
    }
  }
  const trainer = trainerOf({ strategy: small('fsdp') });
  await expect(trainer.fit(new Foreign(), sentences(4))).rejects.toThrow('was not a parameter of the module');
  expect(torch.distributed.isInitialized()).toBe(false);
  await expect(trainer.fit(new Language(), sentences(4))).resolves.toMatchObject({ status: 'finished' });
});

describe('at stage 3', () => {
  test('checkpoints go through the CheckpointIO, and keep tied weights tied', async () => {
    const saved: Checkpoint[] = [];
    const checkpointIo = Object.assign(new TorchCheckpointIO(), {
      saveCheckpoint: (c: Checkpoint) => saved.push(c),
    });
    const callbacks = during('onTrainEnd', (trainer) => trainer.saveCheckpoint('nowhere'));
    const { model } = await train({ strategy: small('fsdp', { checkpointIo }), callbacks });
    const [{ state_dict: state }] = saved;
    expect(distance(state, model.stateDict())).toBe(0);
    expect(state['head.weight'].storageId).toBe(state['tokens.weight'].storageId);
  });

  test('under autocast a linear layer is gathered in the lower dtype, and its master stays float32', async () => {
    const seen = new Set<string>();
    class Watched extends Language {
      override loss(batch: Batch): Tensor {
        seen.add([this.blocks[0].linear1.weight, this.head.weight].map(({ dtype }) => dtype).join());
        return super.loss(batch);
      }
    }
    const { model } = await train({ strategy: small('fsdp'), precision: 'bf16-mixed' }, () => new Watched());
    expect([...seen]).toEqual(['bfloat16,float32']);
    expect(model.blocks[0].linear1.weight.dtype).toBe('float32');
  });

  test('a view that outlives its parameter is an error, not a crash', async () => {
    let view: Tensor | undefined;
    const callbacks = during('onTrainEnd', (_, model) => (view = model.parameters()[1].t().keep()));
    await train({ strategy: small('fsdp'), callbacks });
    expect(() => view?.sum()).toThrow(/view of a sharded parameter/);
    await expect(torch.save(view, inScratch('view.pt'))).rejects.toThrow(/view of a sharded parameter/);
  });

  test('a lone rank keeps its weights when the run fails', async () => {
    const callbacks = during('onBeforeOptimizerStep', () => {
      throw new Error('Out of luck');
    });
    const trainer = trainerOf({ strategy: small('fsdp'), callbacks });
    const model = new Language().double();
    const before = nn.utils.parametersToVector(model.parameters());
    await expect(trainer.fit(model, sentences(4))).rejects.toThrow('Out of luck');
    expect(nn.utils.parametersToVector(model.parameters()).equal(before)).toBe(true);
  });

  test('nvme offload maps files in nvmePath, and leaves none there', async () => {
    class Wide extends Language {
      wide = new nn.Linear(23, 400);
      override forward(ids: Tensor): Tensor {
        return this.wide.forward(super.forward(ids));
      }
    }
    let mapped = 0;
    const callbacks = during('onTrainEnd', () => {
      mapped = readFileSync('/proc/self/maps', 'utf8').split(inScratch('offload')).length - 1;
    });
    const expected = await train({}, () => new Wide());
    const strategy = small('deepspeed_stage_3_offload_nvme', { nvmePath: inScratch('offload') });
    const { model } = await train({ strategy, callbacks }, () => new Wide());
    expect(distance(model.stateDict(), expected.model.stateDict())).toBeLessThan(1e-9);
    // The wide weight's shard, and its two moments.
    expect(mapped).toBe(3);
    expect(readdirSync(inScratch('offload'))).toEqual([]);
  });

  test('a folder that cannot be written is named', async () => {
    writeFileSync(inScratch('file'), '');
    const strategy = small('deepspeed_stage_3_offload_nvme', { nvmePath: inScratch('file') });
    const make = () => Object.assign(new Language(), { wide: new nn.Linear(40, 40) });
    await expect(train({ strategy }, make)).rejects.toThrow(/could not be offloaded to '.*file'/);
  });

  test('a search for a learning rate puts the weights and the optimizer back', async () => {
    const finder = () => new LearningRateFinder({ numTrainingSteps: 3, updateAttr: false });
    const expected = await train({ callbacks: finder() });
    const { model } = await train({ strategy: small('fsdp'), callbacks: finder() });
    expect(distance(model.stateDict(), expected.model.stateDict())).toBeLessThan(1e-9);
  });

  test('steps leak no tensors', async () => {
    const counts: number[] = [];
    const callbacks = during('onBeforeOptimizerStep', () => counts.push(torch.liveTensors()));
    await train({ strategy: small('fsdp'), callbacks, maxEpochs: 2 });
    expect(counts[5]).toBeLessThanOrEqual(counts[2]);
  });
});

test('a sharded gradient cannot be read, but its norm can', async () => {
  const norms: number[] = [];
  const plain = during('onBeforeOptimizerStep', (_, model) => {
    norms.push(nn.utils.getTotalNorm(model.parameters().flatMap(({ grad }) => grad ?? [])).item());
  });
  await train({ callbacks: plain, maxSteps: 1 });
  const strategy = new DeepSpeedStrategy();
  const sharded = during('onBeforeOptimizerStep', (trainer, model) => {
    norms.push(strategy.gradientNorm(trainer.optimizers[0]));
    expect(() => nn.utils.clipGradNorm_(model.parameters(), 1)).toThrow(/gradient is sharded.*clipGradients/);
  });
  await train({ strategy, callbacks: sharded, maxSteps: 1 });
  expect(norms).toEqual([norms[0], expect.closeTo(norms[0], 12)]);
});

test.each(['LBFGS', 'Muon', 'Adafactor'] as const)('%s is refused', async (name) => {
  class NotElementwise extends Language {
    override configureOptimizers() {
      return new optim[name](this.parameters().filter((parameter) => parameter.dim() === 2));
    }
  }
  await expect(train({ strategy: 'ddp_sharded' }, () => new NotElementwise())).rejects.toThrow(
    new RegExp(`${name}.*cannot be sharded`),
  );
});

describe('a DeepSpeed config', () => {
  test('sets the precision and the scaler, from a file with a BOM', () => {
    const fp16 = { enabled: true, initial_scale_power: 10, loss_scale_window: 50 };
    writeFileSync(inScratch('ds.json'), `\uFEFF${JSON.stringify({ fp16, gradient_clipping: 'auto' })}`);
    const trainer = new Trainer({ strategy: new DeepSpeedStrategy({ config: inScratch('ds.json') }) });
    const { precision, scaler } = trainer.precisionPlugin as NativeAMPPlugin;
    expect([precision, scaler?.getScale(), scaler?.getGrowthInterval()]).toEqual(['16-mixed', 1024, 50]);
    expect(warnings).toEqual([]);
  });

  test('has each key that it cannot honour named', () => {
    new DeepSpeedStrategy({
      config: { zero_optimization: { stage: 2, overlap_comm: false }, aio: { block_size: 8 } },
    });
    expect(warnings).toEqual([expect.stringContaining('zero_optimization.overlap_comm, aio.')]);
  });

  test('with two folders for offload is told which one is used', () => {
    const [offload_optimizer, offload_param] = ['a', 'b'].map((nvme_path) => ({ device: 'nvme', nvme_path }));
    new DeepSpeedStrategy({ config: { zero_optimization: { stage: 3, offload_optimizer, offload_param } } });
    expect(warnings).toEqual([expect.stringMatching(/offload_param.nvme_path has no effect.*'a'/)]);
  });

  test('may not contradict the Trainer', async () => {
    const strategyOf = (config: Record<string, unknown>) => new DeepSpeedStrategy({ config });
    expect(() => trainerOf({ strategy: strategyOf({ bf16: { enabled: true } }) })).toThrow(
      /'bf16-mixed', but .* '64-true'/,
    );
    await expect(train({ strategy: strategyOf({ gradient_clipping: 2 }) })).rejects.toThrow(
      /gradientClipVal is 0.5/,
    );
    await expect(train({ strategy: strategyOf({ gradient_accumulation_steps: 3 }) })).rejects.toThrow(
      /accumulateGradBatches is 2/,
    );
  });
});

test.each([
  [DeepSpeedStrategy, { stage: 4 }, /stage must be a whole number from 1 to 3/],
  [DeepSpeedStrategy, { offloadParameters: true }, /use stage 3/],
  [DeepSpeedStrategy, { offloadOptimizerDevice: 'disk' }, /offloadOptimizerDevice/],
  [DeepSpeedStrategy, { config: 'missing.json' }, /'missing.json' cannot be read/],
  [DeepSpeedStrategy, { config: { optimizer: { type: 'Adam' } } }, /'optimizer' cannot be honoured/],
  [DeepSpeedStrategy, { config: { zero_optimization: { stage: 0 } } }, /stage 0 shards nothing/],
  [DeepSpeedStrategy, { config: { gradient_clipping: '1' } }, /gradient_clipping must be a number/],
  [FSDPStrategy, { bucketSize: 0 }, /bucketSize/],
  [FSDPStrategy, { autoWrapPolicy: nn.Linear }, /array of module classes/],
  [FSDPStrategy, { cpuOffload: 'yes' }, /true or false/],
])('%p refuses %j', (Strategy, options, message) => {
  expect(() => new Strategy(options as never)).toThrow(message);
});
