// `torch.cuda` on real GPUs.
import { torch } from 'fulmen';
import { assertClose, runIf } from 'fulmen/testing';

const { cuda } = torch;
const [oneGpu, twoGpus] = [runIf({ minGpus: 1 }), runIf({ minGpus: 2 })];
const onGpu = { device: 'cuda' } as const;
const MiB = 2 ** 20;

oneGpu('a GPU describes itself', () => {
  const { name, major, totalMemory } = cuda.getDeviceProperties();
  expect([cuda.getDeviceName('cuda:0'), cuda.getDeviceCapability(0)[0]]).toEqual([name, major]);
  expect(cuda.memGetInfo()[1]).toBe(totalMemory);
  expect(cuda.unavailableReason()).toBeUndefined();
  expect(() => cuda.setDevice(cuda.deviceCount())).toThrow(RangeError);
});

oneGpu("results and gradients are the CPU's, and hooks run in backward", () => {
  const values = torch.randn([32, 32], { dtype: 'float64' });
  const [expected, actual] = (['cpu', 'cuda'] as const).map((device) => {
    const x = values.to(device).detach().requiresGrad_();
    x.registerHook((gradient) => gradient.mul(2));
    const y = x.matmul(x).tanh().sum();
    y.backward();
    return [y.detach().to('cpu'), x.grad?.to('cpu')];
  });
  assertClose(actual, expected);
});

oneGpu("a scope's memory is counted while it lives, and returned at its end", () => {
  const before = cuda.memoryAllocated();
  cuda.resetPeakMemoryStats();
  torch.scope(() => {
    torch.empty([16 * MiB], onGpu);
    expect(cuda.memoryAllocated()).toBeGreaterThanOrEqual(64 * MiB);
  });
  expect(cuda.memoryAllocated()).toBeLessThanOrEqual(before);
  expect(cuda.maxMemoryAllocated()).toBeGreaterThanOrEqual(64 * MiB);
  const reserved = cuda.memoryReserved();
  cuda.emptyCache();
  expect(cuda.memoryReserved()).toBeLessThan(reserved);
});

oneGpu('running out of memory is an error after which work goes on', () => {
  const { totalMemory } = cuda.getDeviceProperties();
  expect(() => torch.empty([totalMemory], onGpu)).toThrow(torch.OutOfMemoryError);
  expect(torch.ones([3], onGpu).sum().item()).toBe(3);
});

oneGpu('a seed or a saved state repeats the numbers', () => {
  const draw = () => torch.rand([4], onGpu).tolist();
  cuda.manualSeed(5);
  const [first, state, second] = [draw(), cuda.getRngState(), draw()];
  cuda.setRngState(state);
  expect(draw()).toEqual(second);
  torch.manualSeed(5);
  expect([draw(), cuda.initialSeed()]).toEqual([first, 5]);
});

oneGpu('a pinned copy on a side stream arrives for the stream that waits for it', () => {
  const source = torch.ones([MiB]).pinMemory();
  const side = new cuda.Stream();
  const copy = cuda.stream(side, () => {
    expect(cuda.currentStream().equals(side)).toBe(true);
    return source.to({ device: 'cuda', nonBlocking: true });
  });
  expect(cuda.currentStream().equals(cuda.defaultStream())).toBe(true);
  cuda.currentStream().waitStream(side);
  copy.recordStream(cuda.currentStream());
  expect([source.isPinned(), copy.sum().item()]).toEqual([true, MiB]);
});

oneGpu('events time the work between them', () => {
  const [start, end] = [new cuda.Event(true), new cuda.Event({ enableTiming: true })];
  start.record();
  torch.ones([512, 512], onGpu).sum();
  end.record();
  end.synchronize();
  expect(end.query()).toBe(true);
  expect(start.elapsedTime(end)).toBeGreaterThan(0);
});

twoGpus("'cuda' means the current GPU, which is restored after a throw", () => {
  expect(cuda.device(1, () => torch.ones([1], onGpu).device)).toBe('cuda:1');
  expect(() =>
    cuda.device(1, () => torch.ones([1], onGpu).add(torch.ones([1], { device: 'cuda:0' }))),
  ).toThrow(/same device/);
  expect(cuda.currentDevice()).toBe(0);
});
