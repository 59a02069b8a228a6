import { torch, type Tensor } from 'fulmen';
import { agrees, run, testKernel, type Draw } from './support';

const values = (draw: Draw) => draw.permuted(draw.shape(draw.int(1, 3), 50)).mul_(draw.of(1e-4, 1, 1, 8));
const withGrad = (saved: Tensor) => [torch.randnLike(saved), saved];

describe('activations', () => {
  for (const name of ['relu', 'silu', 'sigmoid', 'tanh'])
    testKernel(name, (draw) => ({ args: [values(draw)] }));
  testKernel('gelu', (draw) => ({ args: [values(draw), draw.of('none', 'tanh')] }));
  testKernel('gelu_backward', (draw) => ({ args: [...withGrad(values(draw)), draw.of('none', 'tanh')] }));
  testKernel('silu_backward', (draw) => ({ args: withGrad(values(draw)) }));
  testKernel('tanh_backward', (draw) => ({ args: withGrad(values(draw).tanh()) }));
  testKernel('threshold_backward', (draw) => ({ args: [...withGrad(values(draw)), draw.of(0, 0.5)] }));

  test.each(['relu', 'gelu', 'silu', 'sigmoid', 'tanh'])(
    '%s passes NaN on, and takes large values',
    (name) => {
      expect(agrees(name, { args: [torch.tensor([NaN, 0, 1, -200, 200, -1e30, 1e30])] })).toBe(true);
    },
  );

  test.each(['relu', 'sigmoid', 'tanh'])('%s takes infinities', (name) => {
    expect(agrees(name, { args: [torch.tensor([-Infinity, Infinity, 1])] })).toBe(true);
  });
});

describe('softmax', () => {
  const scores = (draw: Draw) =>
    torch.randn([...draw.shape(draw.int(0, 2), 12), draw.int(1, draw.of(12, 3000))]).mul_(draw.of(1, 20));

  for (const [name, forward] of [
    ['_softmax', (x: Tensor) => x.softmax(-1)],
    ['_log_softmax', (x: Tensor) => x.logSoftmax(-1)],
  ] as const) {
    testKernel(name, (draw) => ({ args: [scores(draw), -1, false] }));
    testKernel(`${name}_backward_data`, (draw) => {
      const args = [...withGrad(forward(scores(draw))), -1];
      return { args: [...args, 'float32'], exactArgs: [...args, 'float64'] };
    });

    test(`${name} treats values that are not finite as libtorch does`, () => {
      const rows = [-Infinity, NaN, Infinity].map((value) => [1, value, 2]);
      expect(
        agrees(name, { args: [torch.tensor([...rows, Array<number>(3).fill(-Infinity)]), 1, false] }),
      ).toBe(true);
    });
  }

  test('a masked score gets a probability of exactly zero', () => {
    expect(run('kernel', '_softmax', [torch.tensor([0, -Infinity, -1e9]), 0, false])![0]!.tolist()).toEqual([
      1, 0, 0,
    ]);
  });
});

testKernel('sum.dim_IntList', (draw) => {
  const shape = [draw.int(1, 600), ...draw.shape(draw.int(1, 2), 30)];
  return { args: [torch.randn(shape).add_(draw.of(0, 5)), draw.of([0], [0], [0, 1], [1]), draw.flag()] };
});

describe('losses', () => {
  function classified(draw: Draw): unknown[] {
    const [rows, classes] = draw.shape(2, 300);
    const target = torch.randint(classes, [rows]);
    const ignored = draw.of(-100, 0);
    return [
      draw.strided([rows, classes]),
      target.maskedFill(target.eq(1), ignored),
      null,
      draw.of(1, 2),
      ignored,
    ];
  }

  testKernel('nll_loss_forward', (draw) => ({ args: classified(draw) }));
  testKernel('nll_loss_backward', (draw) => {
    const args = classified(draw);
    return { args: [torch.randn([]), ...args, run('libtorch', 'nll_loss_forward', args)![1]] };
  });
  testKernel('mse_loss', (draw) => ({ args: [...withGrad(values(draw)), draw.of(1, 2)] }));
  testKernel('mse_loss_backward', (draw) => ({
    args: [torch.randn([]), ...withGrad(values(draw)), draw.of(1, 2)],
  }));

  test.each([2, -1])('the class %d of two is left for libtorch to report', (label) => {
    const target = torch.tensor([label], { dtype: 'int64' });
    expect(run('kernel', 'nll_loss_forward', [torch.ones(1, 2), target, null, 1, -100])).toBeNull();
  });
});

describe('optimizers', () => {
  const parameters = (draw: Draw) => Array.from({ length: draw.int(1, 3) }, () => values(draw));
  const like = (tensors: Tensor[]) => tensors.map((tensor) => torch.randnLike(tensor));

  testKernel('_foreach_add_.List', (draw) => {
    const targets = parameters(draw);
    return { args: [targets, like(targets), draw.of(1, -0.01)] };
  });

  testKernel('_fused_sgd_', (draw) => {
    const weights = parameters(draw);
    const [weightDecay, dampening] = [draw.of(0, 0.1), draw.of(0, 0.2)];
    return {
      args: [
        weights,
        like(weights),
        like(weights),
        weightDecay,
        0.9,
        0.1,
        dampening,
        draw.flag(),
        false,
        draw.flag(),
      ],
    };
  });

  for (const name of ['_fused_adam_', '_fused_adamw_']) {
    testKernel(name, (draw) => {
      const weights = parameters(draw);
      const state = [like(weights), like(weights).map((square) => square.abs_()), []];
      const steps = weights.map(() => torch.tensor(draw.int(1, 50)));
      return {
        args: [
          weights,
          like(weights),
          ...state,
          steps,
          0.01,
          0.9,
          0.999,
          draw.of(0, 0.1),
          1e-8,
          false,
          false,
        ],
      };
    });
  }

  test('a term that overlaps its target is left for libtorch to report', () => {
    const whole = torch.ones(9);
    expect(
      run('kernel', '_foreach_add_.List', [[whole.narrow(0, 1, 8)], [whole.narrow(0, 0, 8)]]),
    ).toBeNull();
  });
});
