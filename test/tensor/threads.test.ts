import { once } from 'node:events';
import type * as fulmen from 'fulmen';
import { torch } from 'fulmen';
import { inWorker, type Program } from '../support/node';

declare const post: (value: unknown) => void;

const fitLine: Program<number> = ({ torch }) => {
  const x = torch.linspace(-1, 1, 16);
  const slope = torch.zeros([1], { requiresGrad: true });
  slope.registerHook((gradient) => gradient.mul(0.5));
  for (let step = 0; step < 1500; step++) {
    torch.scope(() => {
      x.mul(slope).sub(x.mul(3)).square().mean().backward();
      torch.noGrad(() => slope.sub_(slope.grad!));
      slope.grad = null;
    });
  }
  return slope.item();
};

const trainForever: Program<never> = ({ torch }) => {
  const weight = torch.randn([16, 16], { requiresGrad: true });
  for (let step = 0; ; step++) {
    const output = torch.checkpoint((x) => x.matmul(weight).tanh(), torch.randn([4, 16]));
    output.registerHook((gradient) => torch.inferenceMode(() => void gradient.max(1)[0].tolist()));
    output.sum().backward();
    if (step === 20) post('training');
  }
};

test('workers train at once, while others are terminated mid-step', async () => {
  const results = Promise.all(
    [inWorker(fitLine), inWorker(fitLine)].map((worker) => once(worker, 'message')),
  );
  for (let i = 0; i < 4; i++) {
    const doomed = inWorker(trainForever);
    await once(doomed, 'message');
    await doomed.terminate();
  }
  for (const [slope] of await results) expect(slope).toBeCloseTo(3, 4);
  expect(torch.ones([2]).sum().item()).toBe(2);
});

test('a worker terminated inside a backward hook leaves the process working', async () => {
  const worker = inWorker(({ torch }) => {
    const x = torch.ones([1], { requiresGrad: true });
    x.registerHook(() => {
      post('inside');
      for (;;);
    });
    x.sum().backward();
  });
  await once(worker, 'message');
  expect(await worker.terminate()).toBe(1);
  const x = torch.ones([1], { requiresGrad: true });
  expect(torch.autograd.grad(x.mul(2), x)[0].item()).toBe(2);
});

test("a worker's default dtype is its own", async () => {
  const worker = inWorker(({ torch }) => {
    torch.setDefaultDtype('float64');
    return torch.ones([1]).dtype;
  });
  expect(await once(worker, 'message')).toEqual(['float64']);
  expect(torch.ones([1]).dtype).toBe('float32');
});

test('a second evaluation of the package, as in another jest file, has tensors of its own', () => {
  const ours = torch.ones([1]);
  jest.isolateModules(() => {
    const other = jest.requireActual<typeof fulmen>('fulmen').torch;
    expect(other.arange(3).sum().item()).toBe(3);
    expect(() => other.neg(ours)).toThrow(TypeError);
  });
  expect(ours.item()).toBe(1);
});
