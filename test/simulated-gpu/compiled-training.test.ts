// A Trainer whose steps are compiled, on simulated GPUs.
import { nn, Predictor, torch, type Tensor, type TrainerOptions } from 'fulmen';
import { addon } from '#lib/tensor/cuda/addon';
import { startCounting, startTrace, type Counters } from '../cuda-simulator';
import { range } from '../support/data';
import { callback, quietTrainer } from '../support/training';
import { families, Trainee, type Family } from '../gpu/fixtures/families';

const STEPS = 24;

/**
 * Fits, and gives what the cheapest update asked of CUDA. Which steps fit their graphs in so short a run depends on
 * when garbage is collected.
 */
async function fit(family: Family, options: TrainerOptions = {}) {
  torch.manualSeed(0);
  let counted = startCounting();
  const steps: Counters[] = [];
  let state = '';
  const callbacks = callback({
    onTrainBatchStart: () => void (counted = startCounting()),
    onTrainBatchEnd: () => void steps.push(counted()),
    onTrainEnd: () => void (state = torch.cuda.getRngState().toBytes().join()),
  });
  const trainer = quietTrainer({ accelerator: 'cuda', devices: 1, compile: true, callbacks, ...options });
  await trainer.fit(new Trainee({ family }), range(STEPS).map(families[family].batch));
  const [best] = steps
    .filter((_, index) => index % 2 === 1)
    .sort((a, b) => a.launches - b.launches || a.syncs - b.syncs);
  return { best, state, ...trainer.compileStats };
}

describe.each<[Family, TrainerOptions]>([
  ['transformer', {}],
  ['transformer', { precision: '16-mixed', gradientClipVal: 1 }],
  ['transformer', { precision: 'bf16-mixed' }],
  ['transformer', { accumulateGradBatches: 2 }],
  ['convolutional', {}],
  ['convolutional', { precision: '16-mixed' }],
])('a %s model with %j', (family, options) => {
  let compiled: Awaited<ReturnType<typeof fit>>;
  let eager: typeof compiled;
  beforeAll(async () => {
    compiled = await fit(family, options);
    eager = await fit(family, { ...options, compile: false });
  });

  test('is replayed', () => {
    expect([compiled.reasons, compiled.replayed >= STEPS - 8]).toEqual([[], true]);
  });

  test('launches graphs in place of most kernels', () => {
    expect(compiled.best.graphLaunches).toBeGreaterThan(0);
    expect(compiled.best.launches).toBeLessThan(eager.best.launches / 2);
  });

  test('does not wait for the GPU', () => {
    expect(compiled.best.syncs).toBe(0);
  });

  test('leaves the generator where an eager run does', () => {
    expect(compiled.state).toBe(eager.state);
  });
});

test("cuDNN's recurrent layers are replayed, and draw as in an eager run", async () => {
  // This leaves a state for dropout behind, which libtorch then hands to every recurrent layer.
  new nn.GRU(2, 2, { numLayers: 2, dropout: 0.5 })
    .to('cuda')
    .forward(torch.ones([1, 1, 2], { device: 'cuda' }));
  const [compiled, eager] = [await fit('recurrent'), await fit('recurrent', { compile: false })];
  expect(compiled).toMatchObject({ reasons: [], state: eager.state, best: { syncs: 0 } });
});

test('under DDP the gradients of a graph are reduced in every step', async () => {
  const options = { accelerator: 'cuda', devices: 2, strategy: 'ddp_spawn', compile: true } as const;
  const [trainer, traced] = [quietTrainer(options), startTrace()];
  await trainer.fit(new Trainee({ family: 'transformer' }), range(STEPS).map(families.transformer.batch));
  const order = traced().flatMap((event) =>
    event.kind === 'graph' ? ['graph'] : event.kind === 'collective' && event.count > 1000 ? ['reduce'] : [],
  );
  expect(trainer.compileStats.reasons).toEqual([]);
  // The weight of the loss changes, which splits the passes into three graphs.
  expect(order.slice(-8).join()).toBe('graph,graph,graph,reduce,graph,graph,graph,reduce');
});

test('a Predictor launches a graph for a batch of a size that it knows', async () => {
  const model = torch.compile(new Trainee({ family: 'convolutional' }));
  const predictor = await Predictor.create(model, { device: 'cuda' });
  const predict = () => predictor.predict([torch.ones([3, 8, 8])]);
  for (let i = 0; i < 8; i++) await predict();
  const counted = startCounting();
  await predict();
  await predictor.close();
  expect(counted()).toMatchObject({ graphLaunches: 1, launches: 0 });
});

test("the graphs' memory is free after the run", async () => {
  const bytes = 2 ** 30;
  const model = Object.assign(new Trainee({ family: 'convolutional' }), {
    trainingStep([x]: Tensor[]) {
      torch.zeros([bytes / 4], { device: x.device }).dispose();
      return model.net.forward(x).sum();
    },
  });
  // Unlike `torch.cuda.emptyCache`, the addon's releases no graphs itself.
  const reserved = (): number => (addon().emptyCache(), torch.cuda.memoryReserved());
  let atEnd = 0;
  const callbacks = callback({ onTrainEnd: () => void (atEnd = reserved()) });
  const trainer = quietTrainer({ accelerator: 'cuda', devices: 1, compile: true, callbacks });
  await trainer.fit(model, range(12).map(families.convolutional.batch));
  expect(atEnd - reserved()).toBeGreaterThanOrEqual(bytes);
});
