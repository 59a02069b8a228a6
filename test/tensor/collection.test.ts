import { F, nn, optim, torch, type Tensor } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { countHandles } from '#lib/tensor/index';
import { native } from '#lib/tensor/native';
import { inProcess } from '../support/node';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';

test.each([
  ['in scopes', true],
  ['with no scope', false],
])('a loop %s holds a constant number of tensors', (_, isScoped) => {
  const model = new nn.Sequential(new nn.Linear(8, 8), new nn.ReLU(), new nn.Linear(8, 2));
  const optimizer = new optim.Adam(model.parameters());
  const step = (): void => {
    optimizer.zeroGrad();
    F.mseLoss(model.forward(torch.randn([4, 8])), torch.ones([4, 2])).backward();
    optimizer.step();
  };
  const countAfter = (steps: number): number => {
    for (let i = 0; i < steps; i++) {
      if (isScoped) torch.scope(step);
      else step();
    }
    return torch.liveTensors();
  };
  const first = countAfter(100);
  expect(countAfter(300)).toBeLessThanOrEqual(first);
});

describe('a loop that uses no scope and never yields', () => {
  /** The most handles that were ever held at once, beyond those at the start. */
  function mostHandles(steps: number, step: (index: number) => unknown): number {
    const before = torch.liveTensors();
    let most = 0;
    for (let i = 0; i < steps; i++) {
      step(i);
      most = Math.max(most, countHandles() - before);
    }
    return most;
  }

  test('frees large tensors as it goes', () => {
    expect(mostHandles(2000, () => torch.empty([250_000]))).toBeLessThan(200);
  });

  test('frees small tensors as it goes', () => {
    expect(mostHandles(30_000, () => torch.empty([]))).toBeLessThan(10_000);
  });

  test('frees tensors that die old', () => {
    const ring: Tensor[] = [];
    expect(mostHandles(1000, (i) => (ring[i % 50] = torch.empty([1024, 1024])))).toBeLessThan(200);
  });

  test('frees a graph that only a small tensor holds', () => {
    const weight = torch.empty([1024, 1024], { requiresGrad: true });
    expect(mostHandles(100, () => torch.scope(() => weight.clone().relu_().get(0, 0).clone()))).toBeLessThan(
      50,
    );
  });
});

test('training with large gradients and activations needs at most one full collection in ten steps', () => {
  const fullCollections = inProcess(async ({ LightningModule, nn, optim, torch, Trainer }) => {
    const profiler = new (process.getBuiltinModule('node:v8').GCProfiler)();
    class Model extends LightningModule {
      weights = Array.from({ length: 16 }, () => new nn.Parameter(torch.zeros([1024, 512])));
      trainingStep(_: unknown, batchIdx: number) {
        if (batchIdx === 5) profiler.start();
        return this.weights.reduce((x, weight) => x.add(weight.mul(2).neg()), torch.zeros([])).sum();
      }
      onBeforeOptimizerStep() {
        for (const weight of this.weights) weight.grad!.get(0, 0).item();
      }
      configureOptimizers() {
        return new optim.SGD(this.parameters(), { lr: 0.1 });
      }
    }
    const trainer = new Trainer({
      maxEpochs: 1,
      logger: false,
      enableCheckpointing: false,
      enableProgressBar: false,
      enableModelSummary: false,
    });
    await trainer.fit(new Model(), new Array<number>(35).fill(0));
    return profiler.stop().statistics.filter(({ gcType }) => gcType === 'MarkSweepCompact').length;
  });
  expect(fullCollections).toBeLessThanOrEqual(3);
});

describe.each([
  ['large', 512, 1],
  ['small', 8, 0],
])('a %s model', (_, width, count) => {
  const scratch = useScratch();
  const model = () =>
    Object.assign(new BoringModel(), { ballast: new nn.Parameter(torch.zeros([width, width])) });
  async function collectionsIn(run: () => Promise<unknown>): Promise<number> {
    const { mock } = jest.spyOn(native, 'collectGarbage');
    await run();
    return mock.calls.length;
  }
  afterEach(() => jest.restoreAllMocks());

  test(`resumes with ${count} full collections to free its checkpoint`, async () => {
    const [first, ckptPath] = [quietTrainer({ maxSteps: 1 }), scratch('first.ckpt')];
    await first.fit(model());
    await first.saveCheckpoint(ckptPath);
    expect(await collectionsIn(() => quietTrainer({ maxSteps: 2 }).fit(model(), { ckptPath }))).toBe(count);
  });

  test(`ends a sharded fit with ${count} full collections to free its shards`, async () => {
    const trainer = quietTrainer({ strategy: 'fsdp', devices: 1, maxSteps: 1 });
    expect(await collectionsIn(() => trainer.fit(model()))).toBe(count);
  });
});

test('the error for a freed tensor says where it was made and freed, on request', () => {
  const env = jest.replaceProperty(process, 'env', { ...process.env, FULMEN_TRACE_TENSORS: '1' });
  const message = inProcess(({ torch }) => {
    let escaped!: Tensor;
    const maker = () => void (escaped = torch.ones([2]).mul(2));
    const freer = () => torch.scope(maker);
    freer();
    try {
      return escaped.sum().item();
    } catch (error) {
      return (error as Error).message;
    }
  });
  env.restore();
  expect(message).toMatch(/It was made\n +at maker .*It was freed\n +at freer /s);
});

describe('the large tensors of a scope', () => {
  /** 8 MiB, which is never written to. */
  const large = () => torch.empty([2048, 1024]);
  const churn = (): void => {
    for (let i = 0; i < 100; i++) large();
  };

  test('go before it ends if they cannot be reached, also where an operator returns a view', () => {
    const [column, row] = [torch.ones([2, 1024, 1]), torch.ones([1024, 1])];
    for (const make of [large, () => F.linear(column, row)]) {
      const before = torch.liveTensors();
      const held = torch.scope(() => {
        for (let i = 0; i < 100; i++) make();
        return countHandles() - before;
      });
      expect(held).toBeLessThan(30);
    }
  });

  test('last until it ends if they can be reached, and longer if they are returned or kept', () => {
    const stored: Tensor[] = [];
    const returned = torch.scope(() => {
      stored.push(large().fill_(1), large().fill_(2).keep());
      const inner = torch.scope(() => large().fill_(3));
      churn();
      expect(stored[0].mean().item()).toBe(1);
      return inner;
    });
    expect(() => stored[0].sum()).toThrow(/freed.*keep\(\)/);
    expect([stored[1], returned].map((tensor) => tensor.mean().item())).toEqual([2, 3]);
  });

  test('still serve the graph that saved them', () => {
    const x = torch.full([1024, 1024], 3, { requiresGrad: true });
    torch.scope(() => {
      const loss = x.mul(2).square().sum();
      churn();
      loss.backward();
    });
    expect(x.grad!.equal(torch.fullLike(x, 24))).toBe(true);
  });

  test('include those that stand for lists of positions, which last until they are used', () => {
    const positions = new Int32Array(3 << 20).fill(1);
    const picked = torch.full([2, 2, 2, 2, 2], 7).get(positions, positions, positions, positions, positions);
    expect([picked.shape, picked.mean().item()]).toEqual([[3 << 20], 7]);
  });
});
