import { torch } from 'fulmen';

const modes: [string, <T>(body: () => T) => T, () => boolean][] = [
  ['noGrad', torch.noGrad, () => !torch.isGradEnabled()],
  ['inferenceMode', (body) => torch.inferenceMode(body), torch.isInferenceModeEnabled],
  ['autocast', (body) => torch.autocast({ deviceType: 'cpu' }, body), () => torch.isAutocastEnabled('cpu')],
  [
    'withDefaultDtype',
    (body) => torch.withDefaultDtype('float64', body),
    () => torch.getDefaultDtype() === 'float64',
  ],
  ['detectAnomaly', torch.autograd.detectAnomaly, torch.isAnomalyEnabled],
];

describe.each(modes)('%s', (_name, enter, isOn) => {
  test('is on inside its function only', () => {
    expect([isOn(), enter(isOn), isOn()]).toEqual([false, true, false]);
  });

  test('is restored after a throw, which arrives unchanged', () => {
    const thrown = new RangeError('mine');
    let caught: unknown;
    try {
      enter(() => {
        throw thrown;
      });
    } catch (error) {
      caught = error;
    }
    expect(caught).toBe(thrown);
    expect(isOn()).toBe(false);
  });

  test('refuses a function that returns a promise', () => {
    expect(() => enter(() => Promise.reject(new Error('unheard')))).toThrow(/synchronous/);
    expect(() => enter(async () => await Promise.resolve())).toThrow(/synchronous/);
    expect(isOn()).toBe(false);
  });
});

test('enableGrad records inside noGrad', () => {
  const x = torch.ones([1], { requiresGrad: true });
  expect(torch.noGrad(() => [x.mul(2).requiresGrad, torch.enableGrad(() => x.mul(2).requiresGrad)])).toEqual([
    false,
    true,
  ]);
});

test('autocast lowers products, not losses, and sees weights change', () => {
  const weight = torch.ones([2, 2], { requiresGrad: true });
  torch.autocast({ deviceType: 'cpu', dtype: 'float16' }, () => {
    const product = weight.mm(weight);
    expect([product.dtype, torch.ops.aten.mse_loss(product, product).dtype]).toEqual(['float16', 'float32']);
    torch.noGrad(() => weight.mul_(2));
    expect(weight.mm(weight).get(0, 0).item()).toBe(8);
    expect(torch.autocast({ deviceType: 'cpu', enabled: false }, () => weight.mm(weight).dtype)).toBe(
      'float32',
    );
  });
});

test('the default dtype reaches factories and promoted integers, at its full precision', () => {
  torch.withDefaultDtype('float64', () => {
    const ints = torch.arange(1, 4);
    expect(
      [torch.zeros(1), torch.tensor(1), torch.arange(0, 1, 0.5), ints.sin()].map((t) => t.dtype),
    ).toEqual(Array(4).fill('float64'));
    expect([ints.dtype, torch.randperm(2).dtype, ints.float().sin().dtype]).toEqual([
      'int64',
      'int64',
      'float32',
    ]);
    expect(ints.div(3).tolist()).toEqual([1 / 3, 2 / 3, 1]);
  });
});

test('the thread count can be set, within limits', () => {
  const before = torch.getNumThreads();
  torch.setNumThreads(3);
  expect(torch.getNumThreads()).toBe(3);
  torch.setNumThreads(before);
  for (const count of [0, -1, 1e6, 1.5, NaN]) expect(() => torch.setNumThreads(count)).toThrow();
});

describe('random numbers', () => {
  test('resume from a saved state', () => {
    const state = torch.getRngState();
    const first = torch.randn(5).tolist();
    torch.setRngState(state);
    expect(torch.randn(5).tolist()).toEqual(first);
    expect(() => torch.setRngState(torch.zeros([3], { dtype: 'uint8' }))).toThrow(torch.TorchError);
  });

  test('from a generator leave the default stream alone', () => {
    const state = torch.getRngState();
    const named = torch.rand([3], { generator: new torch.Generator().manualSeed(5) });
    const implied = torch.withGenerator(new torch.Generator().manualSeed(5), () => torch.rand([3]));
    expect(implied.tolist()).toEqual(named.tolist());
    expect(torch.getRngState().equal(state)).toBe(true);
  });

  test('take any 64-bit seed and nothing else', () => {
    expect(new torch.Generator().manualSeed(2n ** 64n - 1n).initialSeed()).toBe(2n ** 64n - 1n);
    expect(new torch.Generator().manualSeed(7).initialSeed()).toBe(7);
    for (const seed of [0.5, NaN, 2n ** 64n]) expect(() => torch.manualSeed(seed)).toThrow(RangeError);
  });
});
