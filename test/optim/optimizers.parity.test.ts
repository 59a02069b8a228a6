import { optim, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { camelOptions, construct } from '../support/options';
import { reference } from '../support/reference';

interface Case {
  name: string;
  options: { maximize?: boolean };
  x: Tensor;
  y: Tensor;
  start: Tensor[];
  halfway: { params: Tensor[]; state: optim.OptimizerStateDict };
  end: Tensor[];
}

function setUp({ name, options, x, y }: Case, from: Tensor[], extra = {}) {
  const [weight, bias] = from.map((tensor) => tensor.clone().requiresGrad_());
  const groups = name === 'LBFGS' ? [weight, bias] : [{ params: [weight] }, { params: [bias], lr: 0.02 }];
  const optimizer = construct<optim.Optimizer>(optim, name, groups, { ...camelOptions(options), ...extra });
  const closure = () => {
    optimizer.zeroGrad();
    const error = x.matmul(weight).add(bias).sin().sub(y).abs().square().mean();
    const loss = options.maximize ? error.neg() : error;
    loss.backward();
    return loss;
  };
  const train = (steps: number) => {
    for (let i = 0; i < steps; i++) torch.scope(() => void optimizer.step(closure));
    return [weight.detach(), bias.detach()];
  };
  return { optimizer, train };
}

describe.each(Object.entries(reference<Record<string, Case>>('optimizers')))('%s', (_title, recorded) => {
  const { name, start, halfway, end } = recorded;
  const tolerance = recorded.x.dtype === 'float32' ? { rtol: 1e-5, atol: 1e-5 } : { rtol: 1e-9, atol: 1e-9 };

  test("ends 20 steps with PyTorch's parameters, on either kind of kernel", () => {
    assertClose(setUp(recorded, start).train(20), end, tolerance);
    if (name !== 'LBFGS' && name !== 'Muon')
      assertClose(setUp(recorded, start, { foreach: true }).train(20), end, tolerance);
  });

  test("has PyTorch's state dict", () => {
    const { optimizer, train } = setUp(recorded, start);
    train(10);
    const { state, param_groups } = optimizer.stateDict();
    expect(param_groups).toEqual(halfway.state.param_groups);
    if (name === 'LBFGS') assertClose(state[0].old_stps, halfway.state.state[0].old_stps, tolerance);
    else assertClose(state, halfway.state.state, tolerance);
  });

  test("continues from PyTorch's state dict", () => {
    const { optimizer, train } = setUp(recorded, halfway.params);
    optimizer.loadStateDict(halfway.state);
    assertClose(train(10), end, tolerance);
  });
});
