import { setImmediate } from 'node:timers/promises';
import { DataLoader, F, LightningModule, nn, optim, seedEverything, torch, type Tensor } from 'fulmen';
import { startCounting } from '../cuda-simulator';
import { quietTrainer } from '../support/training';

/** Kernels compute nothing here, so a generator's state is all that shows of its draws. */
const stateOf = (generator: torch.Generator): string => generator.getState().toBytes().join();

describe('recurrent dropout', () => {
  class Recurrent extends LightningModule {
    lstm = new nn.LSTM(3, 5, { numLayers: 2, dropout: 0.5 });
    state = '';

    override trainingStep(batch: Tensor): Tensor {
      return this.lstm.forward(batch)[0].sum();
    }

    override onTrainBatchEnd = () => setImmediate();
    override onTrainEnd = () => void (this.state = torch.cuda.getRngState().toBytes().join());
    override configureOptimizers = () => new optim.SGD(this.parameters(), { lr: 0.1 });
  }

  async function train(
    handler: () => unknown,
  ): Promise<{ state: string; dropoutInits: number; syncs: number }> {
    seedEverything(1);
    const [model, data] = [new Recurrent(), new DataLoader(torch.zeros([80, 4, 3]), 2)];
    const counted = startCounting();
    let isRunning = true;
    const running = quietTrainer({ accelerator: 'cuda', devices: 1 }).fit(model, data);
    void running.finally(() => (isRunning = false));
    for (; isRunning; await setImmediate()) if (model.globalStep % 40 > 2) handler();
    const { dropoutInits, syncs } = counted();
    return { state: model.state, dropoutInits, syncs };
  }

  test('is seeded once in a run, so its steps do not wait for the GPU', async () => {
    const { dropoutInits, syncs } = await train(() => undefined);
    expect([dropoutInits, syncs < 20]).toEqual([1, true]);
  });

  test.each<[string, () => unknown]>([
    ['draws on the CPU', () => torch.rand([2])],
    ['draws on the same GPU', () => F.dropout(torch.ones([64], { device: 'cuda:0' }), 0.5)],
    ['seeds', () => torch.manualSeed(7)],
  ])('ends in the same state beside code that %s', async (_, handler) => {
    const { state, dropoutInits } = await train(handler);
    expect({ state, dropoutInits }).toEqual({ state: (await train(() => undefined)).state, dropoutInits: 1 });
  });
});

describe('a generator that stands in for the default', () => {
  const defaults = (): string[] =>
    [torch.getRngState(), ...torch.cuda.getRngStateAll()].map((s) => s.toBytes().join());

  test.each(['cpu', 'cuda:0'] as const)('on %s serves every device, and the default ones stay', (device) => {
    const [generator, before] = [new torch.Generator(device).manualSeed(1), defaults()];
    torch.withGenerator(generator, () => {
      for (const device of ['cpu', 'cuda', 'cuda:1'] as const) torch.randn([2], { device }).uniform_();
    });
    expect(defaults()).toEqual(before);
    expect(stateOf(generator)).not.toBe(stateOf(new torch.Generator(device).manualSeed(1)));
  });

  test('on a GPU repeats its draws on the CPU from its seed', () => {
    const generator = new torch.Generator('cuda');
    const draw = (): number => torch.withGenerator(generator, () => torch.rand([]).item());
    const draws = (seed: number): number[] => (generator.manualSeed(seed), [draw(), draw()]);
    const [first, other, again] = [draws(1), draws(2), draws(1)];
    expect([again, new Set([...first, ...other]).size]).toEqual([first, 4]);
  });

  test('lets a dataset draw on a GPU', () => {
    const before = defaults();
    const [batch] = new DataLoader({ length: 2, get: () => torch.randn([3], { device: 'cuda' }) }, 2);
    expect([batch.device, defaults()]).toEqual(['cuda:0', before]);
  });
});
