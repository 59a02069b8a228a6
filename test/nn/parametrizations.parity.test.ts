import { deserialize, nn, optim, serialize, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { camelCase } from '#lib/common/names';
import { camelOptions, construct } from '../support/options';
import { reference } from '../support/reference';

interface Case extends Record<'start' | 'trained' | 'removed', nn.StateDict> {
  layer: [string, number[]];
  function: string;
  options: { name?: string };
  x: Tensor;
  output: Tensor;
}

type Older = Record<string, { state: nn.StateDict; output: Tensor }>;

const { older, ...cases } = reference<Record<string, Case> & { older: Older }>('parametrizations');
const { parametrizations, parametrize } = nn.utils;

function apply(name: string, layer: nn.Module, options = {}): nn.Module {
  return parametrizations[camelCase(name) as 'weightNorm'](layer, camelOptions(options));
}

describe.each(Object.entries(cases))('%s', (_title, recorded) => {
  const outputOf = (layer: nn.Module) => [layer.forward(recorded.x) as Tensor | Tensor[]].flat()[0];
  const make = (seed: number) => {
    torch.manualSeed(seed);
    const layer = construct<nn.Module>(nn, recorded.layer[0], ...recorded.layer[1], { dtype: 'float64' });
    return apply(recorded.function, layer, recorded.options);
  };
  const loaded = () => {
    const layer = make(1).eval();
    layer.loadStateDict(recorded.trained);
    return layer;
  };

  test("starts from PyTorch's state dict, in its order", () => {
    assertClose(Object.entries(make(0).stateDict()), Object.entries(recorded.start));
  });

  test('trains as in PyTorch', () => {
    const layer = make(0);
    const optimizer = new optim.SGD(layer.parameters(), 0.1);
    for (let i = 0; i < 2; i++) {
      optimizer.zeroGrad();
      torch.scope(() => outputOf(layer).sin().sum().backward());
      optimizer.step();
    }
    assertClose(layer.stateDict(), recorded.trained);
  });

  test("gives PyTorch's output from its state dict, as do a copy and one that has travelled", async () => {
    const layer = loaded();
    const copies = [nn.deepCopy(layer), await deserialize<nn.Module>(await serialize(layer))];
    assertClose(outputOf(layer).detach(), recorded.output);
    torch.noGrad(() => layer.parameters().forEach((parameter) => parameter.zero_()));
    for (const copy of copies) assertClose(outputOf(copy).detach(), recorded.output);
  });

  test("leaves PyTorch's state dict when it is removed", () => {
    const layer = parametrize.removeParametrizations(loaded(), recorded.options.name ?? 'weight');
    assertClose(layer.stateDict(), recorded.removed);
  });
});

test.each(Object.entries(older))('%s loads the keys of its older form', (name, { state, output }) => {
  const model = new nn.Sequential(apply(name, new nn.Linear(3, 4))).eval();
  model.loadStateDict(state);
  assertClose(model.forward(torch.ones([3])).detach(), output);
});
