import { distributions, F, nn, torch, type Tensor } from 'fulmen';
import { isCompiling, StepCompiler } from '#lib/capture/index';
import { range } from '../support/data';
import { settledCount } from '../support/tensors';
import { bitsOf, expectSameBits, type RunStep } from './fixtures/bits';

/** Gives what each of six steps gives. From the third on, they can be replayed. */
const repeat = <T>(run: RunStep, step: (index: number) => T): T[] =>
  range(6).map((index) => run(() => step(index)));

function failureOf(body: () => unknown): string {
  try {
    body();
    return 'no error';
  } catch (error) {
    return (error as Error).message;
  }
}

describe('is replayed to the same bits:', () => {
  test.each<[string, (run: RunStep) => unknown]>([
    ['a factor that changes', (run) => repeat(run, (i) => torch.ones([2]).mul(i + 0.5))],
    ['a tensor made of changing numbers', (run) => repeat(run, (i) => torch.tensor([i, 1]).add_(1))],
    [
      'a mean that keeps the storage of its terms',
      (run) =>
        range(6)
          .map(() => torch.randn([4]))
          .map((y) => run(() => F.mseLoss(y.exp(), y))),
    ],
    ['one-hot classes', (run) => repeat(run, () => F.oneHot(torch.randint(5, [4]), 5))],
    [
      'a batch that is a view at a moving offset',
      (run) => {
        const all = torch.randn([20, 3]);
        return range(6)
          .map((i) => all.narrow(0, 3 * i, 2))
          .map((x) => run(() => [x.get(1), x.t().exp()]));
      },
    ],
    [
      'a write through a view that an earlier step gave',
      (run) => {
        const state = torch.zeros([4]);
        for (const view of repeat(run, () => state.get('1:3'))) view.add_(1);
        return state;
      },
    ],
    [
      'two results that share memory',
      (run) =>
        repeat(run, () => ((whole) => [whole, whole.get(0)])(torch.randn([2, 2]))).map(
          ([whole, row]) => (row.zero_(), whole),
        ),
    ],
    [
      'a value that is read when no graph is open',
      (run) => repeat(run, () => torch.rand([3]).mul(torch.rand([]).item())),
    ],
    [
      'inputs that overlap in some steps',
      (run) =>
        range(8).map((i) => {
          const all = torch.randn([4]);
          const [a, b] = [all.view([2, 2]), (i % 2 ? all : all.clone()).view([2, 2])];
          return run(() => [a.add_(1), b.mul(2), b.t()]);
        }),
    ],
    [
      'a parameter whose data is swapped between steps',
      (run) => {
        const layer = new nn.Linear(2, 2);
        return range(6).map(() => {
          layer.weight.data = torch.randn([2, 2]);
          run(() => (layer.zeroGrad(), layer.forward(layer.weight).square().sum().backward()));
          return layer.weight.grad;
        });
      },
    ],
  ])('%s', (_name, program) => {
    expect(expectSameBits(program)).toMatchObject({ replayed: 4, reasons: [] });
  });
});

describe("a Transformer's comparison of its mask with the causal one", () => {
  function train(run: RunStep, maskFor: (step: number) => Tensor): unknown {
    const before = new nn.Linear(4, 4);
    const encoder = new nn.TransformerEncoder(new nn.TransformerEncoderLayer(4, 2, 8), 1);
    return repeat(run, (step) => {
      before.zeroGrad();
      encoder.zeroGrad();
      encoder
        .forward(before.forward(torch.randn([3, 1, 4])), maskFor(step))
        .exp()
        .sum()
        .backward();
      return before.weight.grad;
    });
  }
  const causal = (): Tensor => nn.Transformer.generateSquareSubsequentMask(3);

  test('does not keep the step eager', () => {
    expect(expectSameBits((run) => train(run, causal))).toMatchObject({ replayed: 4, reasons: [] });
  });

  test('sees what the step has written to the mask', () => {
    expectSameBits((run) => train(run, (step) => causal().clamp_(step < 4 ? -Infinity : -0.5)));
  });
});

describe('after a replayed backward pass', () => {
  function train(run: RunStep) {
    const [first, second] = [new nn.Linear(2, 2), new nn.Linear(2, 1)];
    const step = (): Tensor => {
      const hidden = first.forward(torch.randn([3, 2])).tanh();
      second.forward(hidden).sum().backward();
      return hidden;
    };
    return { first, second, hidden: repeat(run, step)[5] };
  }

  test('a kept tensor tells of its graph', () => {
    const { replayed } = expectSameBits((run) => {
      const { hidden } = train(run);
      return [hidden, hidden.isLeaf, hidden.gradFn];
    });
    expect(replayed).toBeGreaterThan(0);
  });

  test('a second pass through the graph fails as it does eagerly', () => {
    expectSameBits((run) => failureOf(() => train(run).hidden.sum().backward()));
  });

  test('a second pass to its leaves alone fails too', () => {
    expectSameBits((run) => {
      const { hidden, first } = train(run);
      return failureOf(() => torch.autograd.grad(hidden.sum(), first.weight, { allowUnused: true }));
    });
  });

  test('a second pass that does not need the graph succeeds', () => {
    expectSameBits((run) => {
      const { hidden, second } = train(run);
      return torch.autograd.grad(second.forward(hidden).sum(), second.weight);
    });
  });
});

test('a step that keeps a graph for later runs eagerly', () => {
  const { reasons } = expectSameBits((run) => {
    const weight = torch.randn([3], { requiresGrad: true });
    const kept = repeat(run, () => {
      const branch = weight.exp();
      weight.sin().sum().backward();
      return branch;
    });
    kept[5].sum().backward();
    return weight.grad;
  });
  expect(reasons).toEqual([expect.stringMatching(/kept with a graph .* from exp, at .*compiler\.test\.ts/)]);
});

test('a replay that writes to a saved tensor makes its graph refuse to run', () => {
  expectSameBits((run) => {
    const weight = torch.ones([2], { requiresGrad: true });
    const losses = range(6).map(() => {
      const loss = weight.square().sum();
      run(() => torch.noGrad(() => weight.mul_(2)));
      return /modified by an inplace operation/.test(failureOf(() => loss.backward()));
    });
    return losses;
  });
});

test("an operator that copies all of an input's storage stays inside it", () => {
  const { reasons } = expectSameBits((run) =>
    range(5).map((step) => {
      const row = torch.randn([step < 3 ? 2 ** 16 : 1, 4]).get(-1);
      const result = run(() => row.selectScatter(torch.ones([]), 0, 1));
      return [result, result.storageOffset()];
    }),
  );
  expect(reasons).toEqual([expect.stringMatching(/^select_scatter copies all the storage/)]);
});

test('a failed factorization can be caught in any step', () => {
  expectSameBits((run) =>
    repeat(run, (i) => failureOf(() => torch.linalg.cholesky(torch.eye(2).mul(4.5 - i))) === 'no error'),
  );
});

test('what a step did before it threw has happened', () => {
  expectSameBits((run) => {
    const count = torch.zeros([]);
    const step = (): never => {
      count.add_(1);
      throw new Error('stop');
    };
    return [range(5).map(() => failureOf(() => run(step))), count];
  });
});

test('a step that throws before its backward pass gives no reason', () => {
  const compiler = new StepCompiler('exact');
  const weight = torch.ones([2], { requiresGrad: true });
  const step = (): never => {
    weight.exp();
    throw new Error('stop');
  };
  expect([failureOf(() => compiler.run(step)), compiler.stats.reasons]).toEqual(['stop', []]);
});

describe('when a replay fails', () => {
  function lookUp() {
    const compiler = new StepCompiler('exact');
    const table = torch.randn([3, 2]);
    const kept: Tensor[] = [];
    const step = (id: bigint): Tensor =>
      compiler.run(() => kept[kept.push(table.indexSelect(0, torch.tensor([id])).exp()) - 1]);
    [0n, 1n, 2n].forEach(step);
    return { step, kept, table };
  }

  test("the error names the operator and the user's line", () => {
    expect(() => lookUp().step(9n)).toThrow(/out of range.*index_select, at .*compiler\.test\.ts:\d+:\d+/s);
  });

  test('its results are freed', () => {
    const { step, kept } = lookUp();
    failureOf(() => step(9n));
    expect(() => kept[3].tolist()).toThrow(/freed/);
  });

  test('the next step is right', () => {
    const { step, table } = lookUp();
    failureOf(() => step(9n));
    expect(bitsOf(step(1n))).toBe(bitsOf(table.get('1:2').exp()));
  });
});

describe('with ever new shapes', () => {
  function vary(count: number): StepCompiler {
    const compiler = new StepCompiler('exact');
    for (const size of range(count)) range(3).forEach(() => compiler.run(() => torch.ones([size]).exp()));
    return compiler;
  }

  test('the number of programs is bounded', () => {
    expect(vary(100).stats.programs).toBe(32);
  });

  test('the reason names the call', () => {
    expect(vary(100).stats.reasons).toEqual([expect.stringMatching(/given to ones keep changing, at /)]);
  });

  test('programs that are no longer used make room', () => {
    const compiler = vary(100);
    const { replayed } = compiler.stats;
    for (let step = 0; step < 1100; step++) compiler.run(() => torch.ones([500]).exp());
    expect(compiler.stats.replayed).toBeGreaterThan(replayed);
  });
});

test('a step is replayed again after a long time in which it could not be', () => {
  const { replayed } = expectSameBits((run) => {
    const weight = torch.randn([2], { requiresGrad: true });
    for (const step of range(130)) {
      run(() => {
        const loss = weight.sin().sum();
        if (step < 100) loss.item();
        loss.backward();
      });
    }
    return weight.grad;
  });
  expect(replayed).toBeGreaterThan(10);
});

test("a distribution's wrong argument fails a replayed step", () => {
  const compiler = new StepCompiler('exact');
  const step = (scale: number) => compiler.run(() => new distributions.Normal(0, torch.tensor([scale])));
  [0.5, 1.5, 2.5].forEach(step);
  expect(() => step(-0.5)).toThrow(/Normal: scale must be .*compiler\.test\.ts:\d+/s);
});

test('replays leave no tensor behind', () => {
  const compiler = new StepCompiler('exact');
  const layer = new nn.Linear(2, 2);
  const train = (): void =>
    void repeat(
      (step) => compiler.run(step),
      () =>
        layer
          .forward(torch.ones([2]))
          .sum()
          .backward(),
    );
  train();
  const before = settledCount();
  train();
  expect(settledCount()).toBe(before);
});

describe('torch.compile', () => {
  class Watched extends nn.Module {
    linear = new nn.Linear(2, 2);
    calls: boolean[] = [];

    override forward(x: Tensor): Tensor {
      this.calls.push(isCompiling());
      return this.linear.forward(x);
    }
  }

  test('returns the module, with the keys that it had', () => {
    const module = new Watched();
    expect([torch.compile(module) === module, Object.keys(module.stateDict())]).toEqual([
      true,
      ['linear.weight', 'linear.bias'],
    ]);
  });

  test('compiles forward only without gradients', () => {
    const module = torch.compile(new Watched());
    module.forward(torch.ones([2]));
    torch.noGrad(() => module.forward(torch.ones([2])));
    expect(module.calls).toEqual([false, true]);
  });

  test('refuses what is not a module', () => {
    expect(() => torch.compile((() => 1) as never)).toThrow(/expected an nn.Module/);
  });

  test('refuses an unknown mode', () => {
    expect(() => torch.compile(new Watched(), { mode: 'max-autotune' as never })).toThrow(/mode/);
  });
});
