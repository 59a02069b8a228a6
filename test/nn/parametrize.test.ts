import { nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const { cached, isParametrized, registerParametrization, removeParametrizations } = nn.utils.parametrize;

class Double extends nn.Module {
  calls = 0;
  override forward(x: Tensor): Tensor {
    this.calls++;
    return x.mul(2);
  }
  rightInverse(value: Tensor): Tensor {
    return value.div(2);
  }
}

class Symmetric extends nn.Module {
  override forward(x: Tensor): Tensor {
    return x.triu().add(x.triu(1).t());
  }
}

test('the trained tensor stays the same object, so an optimizer made before still holds it', () => {
  const layer = new nn.Linear(2, 2);
  const { weight } = layer;
  expect(
    registerParametrization(layer, 'weight', new Symmetric()).parametrizations.get('weight').original,
  ).toBe(weight);
});

test('parametrizations apply in the order of their registration', () => {
  const layer = registerParametrization(new nn.Linear(2, 2), 'weight', new Symmetric());
  const before = layer.weight.detach();
  assertClose(registerParametrization(layer, 'weight', new Double()).weight.detach(), before.mul(2));
});

test('assigning goes through rightInverse', () => {
  const layer = registerParametrization(new nn.Linear(2, 2), 'weight', new Double());
  layer.weight = new nn.Parameter(torch.full([2, 2], 6));
  assertClose(layer.stateDict()['parametrizations.weight.original'], torch.full([2, 2], 3));
});

test('assigning without a rightInverse is refused', () => {
  const layer = registerParametrization(new nn.Linear(2, 2), 'weight', new Symmetric());
  expect(() => (layer.weight = new nn.Parameter(torch.eye(2)))).toThrow(/Symmetric has no rightInverse/);
});

test('listing, saving and converting a module do not compute its tensor', () => {
  const double = new Double();
  const layer = registerParametrization(new nn.Linear(2, 2), 'weight', double, { unsafe: true });
  layer.double().loadStateDict(layer.stateDict());
  expect([layer.parameters().length, double.calls]).toEqual([2, 0]);
});

test('cached computes a tensor once, even across scopes', () => {
  const double = new Double();
  const layer = registerParametrization(new nn.Linear(2, 2), 'weight', double, { unsafe: true });
  cached(() => [0, 1, 2].forEach(() => torch.scope(() => void layer.forward(torch.ones([2])))));
  expect(double.calls).toBe(1);
});

test('a change of shape is refused, and leaves the module as it was', () => {
  class Flat extends Double {
    override forward(x: Tensor): Tensor {
      return x.flatten();
    }
  }
  const layer = new nn.Linear(2, 2);
  const before = layer.weight.detach().clone();
  expect(() => registerParametrization(layer, 'weight', new Flat())).toThrow(
    /turns float32\[2, 2\] into float32\[4\]/,
  );
  assertClose([isParametrized(layer), layer.weight.detach()], [false, before]);
});

test("isParametrized takes the tensor's name by name", () => {
  const layer = nn.utils.parametrizations.weightNorm(new nn.Linear(2, 2));
  expect(['weight', 'bias'].map((tensorName) => isParametrized(layer, { tensorName }))).toEqual([
    true,
    false,
  ]);
});

test('a buffer can be parametrized, and given back', () => {
  const norm = registerParametrization(new nn.BatchNorm1d(2), 'runningVar', new Double());
  assertClose(
    [norm.runningVar, norm.stateDict()['parametrizations.running_var.original']],
    [torch.ones([2]), torch.full([2], 0.5)],
  );
  removeParametrizations(norm, 'running_var', false);
  assertClose([norm.runningVar, norm.stateDict().running_var], [torch.full([2], 0.5), torch.full([2], 0.5)]);
});

test('an unknown tensor is refused with the nearest name', () => {
  expect(() => nn.utils.parametrizations.weightNorm(new nn.Linear(2, 2), 'wieght')).toThrow(
    /Did you mean 'weight'/,
  );
});

test('two passes through a spectral norm can share one backward pass', () => {
  const layer = nn.utils.parametrizations.spectralNorm(new nn.Linear(3, 2));
  const x = torch.ones([3]);
  layer
    .forward(x)
    .sub(layer.forward(x.mul(2)))
    .sum()
    .backward();
  expect(layer.parameters().map(({ grad }) => grad !== null)).toEqual([true, true]);
});
