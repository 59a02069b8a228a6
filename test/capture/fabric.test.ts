import { Fabric, nn, optim, torch, type FabricOptions, type Tensor } from 'fulmen';
import { isCompiling } from '#lib/capture/index';
import { MemoryLogger } from '../support/training';
import { useWarnings } from '../support/warnings';
import { bitsOf } from './fixtures/bits';
import { fabricLoop } from './fixtures/loop';

const warnings = useWarnings();

async function train(options: FabricOptions, isMarked: boolean, window?: number) {
  const logger = new MemoryLogger();
  const fabric = new Fabric({ accelerator: 'cpu', loggers: logger, ...options });
  return { outcome: [await fabricLoop(fabric, isMarked, window), logger.rows], stats: fabric.compileStats };
}

async function setUp<M extends nn.Module>(module: M) {
  const fabric = new Fabric({ accelerator: 'cpu' });
  const [model, optimizer] = await fabric.setup(
    torch.compile(module, { mode: 'exact' }),
    new optim.SGD(module.parameters()),
  );
  return { fabric, model, optimizer };
}

const x = torch.ones([3, 2]);

test.each<[string, FabricOptions, number]>([
  ['logging', {}, 1],
  ['accumulation', {}, 3],
  ['a gradient scaler', { precision: '16-mixed' }, 1],
])(
  'the passes of a marked module, with %s, are replayed to the same bits',
  async (_name, options, window) => {
    const { outcome, stats } = await train(options, true, window);
    expect(outcome).toEqual((await train(options, false, window)).outcome);
    expect(stats.reasons).toEqual([]);
    expect(stats.replayed).toBeGreaterThanOrEqual(18);
  },
);

test('nothing is compiled without a mark', async () => {
  expect((await train({}, false)).stats).toEqual({ replayed: 0, eager: 0, programs: 0, reasons: [] });
});

test('a mark on one module holds for another that runs before it', async () => {
  const { fabric, model } = await setUp(new nn.Linear(2, 1));
  const first = await fabric.setup(new nn.Linear(2, 2));
  for (let step = 0; step < 6; step++) fabric.backward(model.forward(first.forward(x).tanh()).sum());
  expect(fabric.compileStats).toMatchObject({ replayed: 3, reasons: [] });
});

test('a mark that comes after the first forward pass holds from then on', async () => {
  const fabric = new Fabric({ accelerator: 'cpu' });
  const model = await fabric.setup(new nn.Linear(2, 1));
  torch.noGrad(() => model.forward(x));
  torch.compile(model);
  for (let step = 0; step < 6; step++) fabric.backward(model.forward(x).sum());
  expect(fabric.compileStats).toMatchObject({ replayed: 3, reasons: [] });
});

test("marking what setup has returned keeps the Fabric's precision out of the original", async () => {
  const net = new nn.Linear(2, 1);
  const expected = net.forward(x).tolist();
  torch.compile(await new Fabric({ accelerator: 'cpu', precision: 'bf16-mixed' }).setup(net));
  expect(net.forward(x).tolist()).toEqual(expected);
});

test("the optimizer's step ends a step whose backward pass went around the Fabric", async () => {
  const { fabric, model, optimizer } = await setUp(new nn.Linear(2, 1));
  for (let step = 0; step < 5; step++) {
    optimizer.zeroGrad();
    model.forward(x).sum().backward();
    optimizer.step();
  }
  expect([isCompiling(), fabric.compileStats.replayed]).toEqual([false, 3]);
});

describe('when the loop waits between the passes', () => {
  async function waitInStep(id: bigint) {
    const { fabric, model, optimizer } = await setUp(new nn.Embedding(3, 2));
    const forward = (id: bigint): Tensor => (optimizer.zeroGrad(), model.forward(torch.tensor([id])).sum());
    for (let step = 0; step < 3; step++) fabric.backward(forward(0n));
    const loss = forward(id);
    await Promise.resolve();
    return { fabric, model, loss };
  }

  test('the code that runs meanwhile is not compiled', async () => {
    await waitInStep(1n);
    expect(isCompiling()).toBe(false);
  });

  test('the gradients are right', async () => {
    const { fabric, model, loss } = await waitInStep(1n);
    fabric.backward(loss);
    expect(model.weight.grad!.sum(1).tolist()).toEqual([0, 2, 0]);
  });

  test('a warning tells of it', async () => {
    await waitInStep(1n);
    expect(warnings).toEqual([expect.stringMatching(/runs no backward pass\. fabric\.compileStats/)]);
  });

  test('the next pass throws the error of a call that was put off', async () => {
    const { fabric, loss } = await waitInStep(9n);
    expect(() => fabric.backward(loss)).toThrow(/out of range.*fabric\.test\.ts:\d+/s);
  });
});

test('a forward pass under torch.checkpoint gives the same gradients', async () => {
  const gradientAfter = async (forward: (pass: (x: Tensor) => Tensor) => Tensor): Promise<string> => {
    torch.manualSeed(0);
    const { fabric, model } = await setUp(new nn.Linear(2, 2));
    for (let step = 0; step < 5; step++) fabric.backward(forward((x) => model.forward(x).tanh()).sum());
    return bitsOf(model.weight.grad);
  };
  expect(await gradientAfter((pass) => torch.checkpoint(pass, x))).toBe(
    await gradientAfter((pass) => pass(x)),
  );
});
