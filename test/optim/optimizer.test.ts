import { deserialize, F, nn, optim, serialize, torch, type DType, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { construct } from '../support/options';

const { lrScheduler } = optim;
const leaf = (...shape: number[]) => torch.ones(shape, { requiresGrad: true });
const KINDS = [
  ['SGD', { momentum: 0.9 }],
  ['Adam', {}],
  ['AdamW', { amsgrad: true }],
  ['Adagrad', {}],
] as const;

function descend(optimizer: optim.Optimizer, param: Tensor): void {
  torch.scope(() => {
    optimizer.step(() => {
      optimizer.zeroGrad();
      const loss = param.pow(4).sum();
      loss.backward();
      return loss;
    });
  });
}

describe('a step', () => {
  test.each([
    ...KINDS,
    ['RMSprop', {}],
    ['Adadelta', {}],
    ['LBFGS', { historySize: 1, maxIter: 2, lr: 0.1 }],
  ] as const)('of %s keeps its state through scopes and leaves nothing else allocated', (name, options) => {
    const param = leaf(3);
    const optimizer = construct<optim.Optimizer>(optim, name, [param], options);
    for (let i = 0; i < 2; i++) descend(optimizer, param);
    const live = torch.liveTensors();
    for (let i = 0; i < 5; i++) descend(optimizer, param);
    expect(torch.liveTensors()).toBeLessThanOrEqual(live);
    expect(param.max().item()).toBeLessThan(1);
  });

  test.each(KINDS)('of %s is right when the gradient is laid out unlike its parameter', (name, options) => {
    const grad = torch.arange(6, { dtype: 'float32' }).sub(2).view(3, 2).t();
    const [transposed, plain] = [grad, grad.contiguous()].map((gradient) => {
      const param = leaf(2, 3);
      param.grad = gradient;
      construct<optim.Optimizer>(optim, name, [param], options).step();
      return param.detach();
    });
    assertClose(transposed, plain);
  });

  describe.each(['bfloat16', 'float16'] as DType[])('in %s', (dtype) => {
    test.each(KINDS)('of %s follows float32', (name, options) => {
      const [half, single] = [dtype, 'float32' as const].map((type) => {
        const param = torch.ones([100], { dtype: type, requiresGrad: true });
        const optimizer = construct<optim.Optimizer>(optim, name, [param], { ...options, lr: 0.02 });
        for (let i = 0; i < 3; i++) descend(optimizer, param);
        return param.detach().float();
      });
      assertClose(half, single, { rtol: 0, atol: 0.01 });
    });
  });

  test('passes over a parameter with no gradient, which starts its own momentum later', () => {
    const [early, late] = [leaf(1), leaf(1)];
    const optimizer = new optim.SGD([early, late], { lr: 0.5, momentum: 0.5, dampening: 0.5 });
    early.grad = torch.ones([1]);
    optimizer.step();
    expect(Object.keys(optimizer.stateDict().state)).toEqual(['0']);
    late.grad = torch.ones([1]);
    optimizer.step();
    expect([early.item(), late.item()]).toEqual([0, 0.5]);
  });

  test('uses the parameters and options that the groups hold at the time', () => {
    const [first, second] = [leaf(2), leaf(5)];
    const optimizer = new optim.Adam([first]);
    descend(optimizer, first);
    Object.assign(optimizer.paramGroups[0], { params: [second], lr: 0.5 });
    descend(optimizer, second);
    assertClose(second.detach(), torch.full([5], 0.5));
  });

  test("of a user's optimizer keeps the state that it assigns", () => {
    class Sign extends optim.Optimizer<{ lr: number }> {
      protected override update({ params, lr }: optim.ParamGroup): void {
        for (const param of params) {
          const state = this.state.get(param) as { votes?: Tensor };
          state.votes = param.grad!.sign().add(state.votes ?? 0);
          param.sub_(state.votes, { alpha: lr });
        }
      }
    }
    const param = leaf(1);
    const optimizer = new Sign([param], { lr: 0.125 });
    for (let i = 0; i < 2; i++) descend(optimizer, param);
    expect(param.item()).toBe(0.625);
    assertClose(optimizer.stateDict().state, { 0: { votes: torch.tensor([2]) } });
  });
});

test('zeroGrad drops the gradients, or zeroes them', () => {
  const param = leaf(2);
  const optimizer = new optim.SGD([param]);
  param.sum().backward();
  optimizer.zeroGrad({ setToNone: false });
  expect(param.grad?.tolist()).toEqual([0, 0]);
  optimizer.zeroGrad();
  expect(param.grad).toBeNull();
});

describe('a state dict', () => {
  test("has Python's names for options, and the user's own for labels", () => {
    const groups = () => [{ params: [['w', leaf(1)] as const], layerName: 'head', weightDecay: 0.5 }];
    const saved = new optim.SGD(groups()).stateDict();
    expect(saved.param_groups[0]).toMatchObject({ layerName: 'head', weight_decay: 0.5, param_names: ['w'] });
    const other = new optim.SGD([leaf(1)]);
    other.loadStateDict(saved);
    expect(other.paramGroups[0]).toMatchObject({ layerName: 'head', weightDecay: 0.5, paramNames: ['w'] });
  });

  test('is copied when it is loaded', () => {
    const param = leaf(2);
    const optimizer = new optim.Adam([param]);
    descend(optimizer, param);
    const saved = optimizer.stateDict();
    optimizer.loadStateDict(saved);
    descend(optimizer, param);
    expect((saved.state[0].step as Tensor).item()).toBe(1);
  });

  test('of another model is refused, and changes nothing', () => {
    const small = leaf(2);
    const source = new optim.Adam([small], 0.5);
    descend(source, small);
    const optimizer = new optim.Adam([leaf(1000)]);
    expect(() => optimizer.loadStateDict(source.stateDict())).toThrow(/'exp_avg' .* \[2\].*\[1000\]/);
    expect(() => new optim.Adam([leaf(2), leaf(2)]).loadStateDict(source.stateDict())).toThrow(
      /\[1\] parameters.*\[2\]/,
    );
    expect(optimizer.paramGroups[0].lr).toBe(1e-3);
  });
});

test.each<[() => unknown, RegExp]>([
  [() => new optim.SGD([]), /SGD: the list of parameters is empty/],
  [() => new optim.SGD(leaf(2) as never), /model\.parameters\(\)/],
  [() => new optim.SGD([leaf(2).mul(2)]), /result of an operation/],
  [() => new optim.SGD([leaf(1)], { nesterov: true }), /nesterov needs a momentum/],
  [() => new optim.Adam([leaf(1)], NaN), /lr must be a number of at least 0, received NaN/],
  [() => new optim.Adam([leaf(1)], { betas: [0.9, 1] }), /betas must be/],
  [() => new optim.AdamW([{ params: [leaf(1)], weight_decay: 0 }]), /write 'weightDecay'/],
  [() => new optim.LBFGS([leaf(1)]).step(), /pass a closure/],
  [() => new optim.LBFGS([{ params: leaf(1) }, { params: leaf(1) }]), /one parameter group/],
  [() => new lrScheduler.StepLR(new optim.SGD([leaf(1)]), 0), /stepSize must be a whole number/],
  [() => new lrScheduler.StepLR(new optim.SGD([leaf(1)]), 1, 0.1, 4), /never had a scheduler/],
  [() => new lrScheduler.LambdaLR(new optim.SGD([leaf(1)]), () => NaN), /gave the rates \[NaN\]/],
  [() => new lrScheduler.OneCycleLR(new optim.SGD([leaf(1)]), 1), /totalSteps/],
  [() => new lrScheduler.ReduceLROnPlateau(new optim.SGD([leaf(1)])).step(undefined as never), /the metric/],
  [
    () => new lrScheduler.StepLR(new optim.SGD([leaf(1)]), 1).loadStateDict({ T_max: 3 }),
    /same kind of scheduler/,
  ],
])('a mistake is named: %#', (mistake, message) => {
  expect(mistake).toThrow(message);
});

test("a user's scheduler sets the first rate from its own fields, and saves them", () => {
  class WarmUp extends lrScheduler.LRScheduler {
    warmSteps = 4;
    override getLr() {
      return this.baseLrs.map((lr) => (lr * (this.lastEpoch + 1)) / this.warmSteps);
    }
  }
  const optimizer = new optim.SGD([leaf(1)], 1);
  const scheduler = new WarmUp(optimizer);
  expect(optimizer.paramGroups[0].lr).toBe(0.25);
  scheduler.step();
  expect(scheduler.getLastLr()).toEqual([0.5]);
  expect(scheduler.stateDict()).toMatchObject({ warmSteps: 4, last_epoch: 1, base_lrs: [1] });
});

test.each([...KINDS, ['SGD', {}]] as const)(
  '%s takes a sparse gradient as the dense one',
  (name, options) => {
    const [sparse, dense] = [true, false].map((isSparse) => {
      const param = leaf(3, 2);
      F.embedding(torch.tensor([2n, 2n]), param, { sparse: isSparse })
        .sum()
        .backward();
      construct<optim.Optimizer>(optim, name, [param], options).step();
      return param.detach();
    });
    assertClose(sparse, dense);
  },
);

test('an optimizer, its schedulers and a scaler travel together with their state', async () => {
  const param = leaf(2);
  const optimizer = new optim.SGD([param], 0.01, 0.9);
  const parts = [new lrScheduler.LinearLR(optimizer), new lrScheduler.StepLR(optimizer, 1)];
  const scheduler = new lrScheduler.SequentialLR(optimizer, parts, [2]);
  const original = { param, optimizer, scheduler, scaler: new torch.amp.GradScaler({ initScale: 4 }) };
  const train = (run: typeof original) => {
    for (let i = 0; i < 2; i++) {
      descend(run.optimizer, run.param);
      run.scheduler.step();
    }
    return [run.param.tolist(), run.scheduler.getLastLr(), run.scaler.getScale()];
  };
  train(original);
  const copy = await deserialize<typeof original>(await serialize(original));
  expect(train(copy)).toEqual(train(original));
});

test.each(KINDS)('a graph that saved the weights refuses to run after a step of %s', (name, options) => {
  const param = leaf(3);
  const loss = param.mul(param).sum();
  loss.backward({ retainGraph: true });
  construct<optim.Optimizer>(optim, name, [param], options).step();
  expect(() => loss.backward()).toThrow('modified by an inplace operation');
});

test('zeroGrad fills a gradient that is a view of a flat buffer, and cuts off one with a history', () => {
  const layer = new nn.Linear(2, 1);
  for (const owner of [layer, new optim.SGD(layer.parameters())]) {
    const flat = torch.ones([3]);
    layer.weight.grad = flat.get('1:').view(1, 2);
    layer.bias!.grad = layer.bias!.mul(2);
    owner.zeroGrad({ setToNone: false });
    expect(flat.tolist()).toEqual([1, 0, 0]);
    expect([layer.bias!.grad.item(), layer.bias!.grad.requiresGrad]).toEqual([0, false]);
  }
});

test("a change to one group's betas reaches no other group or optimizer", () => {
  const { paramGroups } = new optim.Adam([{ params: leaf(1) }, { params: leaf(1) }]);
  Object.assign(paramGroups[0].betas, [0.5]);
  expect([paramGroups[1].betas[0], new optim.Adam([leaf(1)]).paramGroups[0].betas[0]]).toEqual([0.9, 0.9]);
});

test.each<[string, (param: Tensor) => unknown, RegExp]>([
  ['a vector for Muon', (param) => new optim.Muon([param]), /only matrices, received float32\[3\]/],
  [
    "one number as Adafactor's eps",
    (param) => new optim.Adafactor([param], { eps: 1e-8 as never }),
    /eps must be a pair/,
  ],
  ['a beta of 1 for RAdam', (param) => new optim.RAdam([param], { betas: [0.9, 1] }), /betas must be/],
  [
    'a cycle of momentum without one',
    (param) => new optim.lrScheduler.CyclicLR(new optim.Adafactor([param]), 0.1, 1),
    /Adafactor has no momentum/,
  ],
])('%s is refused', (_what, make, message) => {
  expect(() => make(torch.zeros([3], { requiresGrad: true }))).toThrow(message);
});
