// The simulator itself: what the other tests here take its word for.
import { execFileSync } from 'node:child_process';
import path from 'node:path';
import { F, nn, torch, type Tensor } from 'fulmen';
import { counters, inject, only, startCounting, startTrace } from '../cuda-simulator';
import { useScratch } from '../support/scratch';

const device = 'cuda';

test('there are two GPUs, which do not pass for real ones', () => {
  expect([0, 1].map((gpu) => torch.cuda.getDeviceName(gpu))).toEqual(['Simulated GPU', 'Simulated GPU']);
});

test('small copies and fills move real data', () => {
  expect(torch.tensor([1, 2, 3]).to('cuda:0').to('cuda:1').tolist()).toEqual([1, 2, 3]);
  expect(torch.full([3], 7, { device, dtype: 'int64' }).tolist()).toEqual([7, 7, 7]);
  expect(torch.ones([3], { device, dtype: 'bfloat16' }).tolist()).toEqual([1, 1, 1]);
  expect(counters().contexts).toEqual([0, 1]);
});

test('reading a value counts as one copy and one sync', () => {
  const x = torch.ones([4], { device });
  const counted = startCounting();
  x.add(1).sum().item();
  expect(counted()).toMatchObject({ launches: 2, copiesToHost: 1, syncs: 1 });
});

test('the trace gives copies, waits and kernels in order, with their streams', () => {
  const [side, pinned] = [new torch.cuda.Stream(), torch.ones([4]).pinMemory()];
  const traced = startTrace();
  const x = torch.cuda.stream(side, () => pinned.to({ device, nonBlocking: true }));
  torch.cuda.currentStream().waitStream(side);
  x.tanh();
  const events = traced();
  const [{ stream }] = only('copy', events);
  expect(stream).not.toBe(0);
  expect(events).toEqual([
    { kind: 'copy', device: 0, stream, from: 'pinned', to: 'cuda:0', bytes: 16 },
    { kind: 'wait', device: 0, stream: 0, forDevice: 0, forStream: stream },
    { kind: 'kernel', device: 0, stream: 0, name: expect.stringContaining('tanh') as string },
  ]);
});

test.each([
  ['a convolution', () => new nn.Conv2d(2, 3, 3), [2, 2, 8, 8]],
  ['batch norm', () => new nn.BatchNorm2d(2), [2, 2, 8, 8]],
  ['attention', () => new nn.TransformerEncoderLayer(64, 2, 64), [4, 2, 64]],
])('%s runs forward and backward', (_name, make, shape) => {
  for (const dtype of ['float32', 'bfloat16'] as const) {
    const layer = make().to({ device, dtype });
    layer.forward(torch.randn(shape, { device, dtype })).sum().backward();
    expect(layer.parameters()[0].grad?.device).toBe('cuda:0');
  }
});

test.each([
  ['a kernel that libtorch compiles as it runs', torch.lgamma, 'lgamma'],
  ['a Fourier transform', torch.fft.rfft, 'cufft'],
])('%s is launched', (_name, operator: (x: Tensor) => Tensor, kernel) => {
  const x = torch.ones([4], { device });
  const traced = startTrace();
  operator(x);
  expect(only('kernel', traced())[0].name).toContain(kernel);
});

test('a recurrent layer keeps its weights when they are flattened', () => {
  const lstm = new nn.LSTM(3, 5, { numLayers: 2, bidirectional: true, projSize: 2, dropout: 0.5 });
  const weights = () => lstm.parameters().map((parameter) => parameter.tolist());
  const before = weights();
  lstm.to(device).flattenParameters();
  const counted = startCounting();
  F.relu(lstm.forward(torch.randn([4, 2, 3], { device }))[0])
    .sum()
    .backward();
  expect([weights(), counted().dropoutInits]).toEqual([before, 1]);
});

test('a GPU that is out of memory works again once the fault is withdrawn', () => {
  const allocate = () => torch.empty([2 ** 28], { device });
  torch.cuda.emptyCache();
  const withdraw = inject('outOfMemory');
  try {
    expect(allocate).toThrow(torch.OutOfMemoryError);
  } finally {
    withdraw();
  }
  expect(allocate().device).toBe('cuda:0');
});

describe('stream capture', () => {
  const scratch = useScratch();
  const [unsupported, invalidated] = [900, 901];

  function capture(): unknown {
    const [source, program] = [path.join(__dirname, 'fixtures', 'capture.cpp'), scratch('capture')];
    execFileSync('c++', [source, process.env.LD_PRELOAD!, '-o', program]);
    return JSON.parse(execFileSync(program, { encoding: 'utf8' }));
  }

  test('work runs when its graph is launched, and not as it is captured', () => {
    expect(capture()).toMatchObject({ captured: 0, replayed: 7 });
  });

  test('a sync is refused, and spoils the capture', () => {
    expect(capture()).toMatchObject({ sync: unsupported, end: invalidated });
  });

  test("an allocation spoils the capture, unless the thread's mode is relaxed", () => {
    expect(capture()).toMatchObject({ relaxed: 0, strict: unsupported, afterwards: invalidated });
  });
});
