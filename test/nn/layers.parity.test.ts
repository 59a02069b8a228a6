import { deserialize, serialize, torch, type nn, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { countHandles } from '#lib/tensor/memory/index';
import * as layers from '#lib/nn/layers/index';
import { flatten, start, type LayerCase } from '../support/layers';
import { reference } from '../support/reference';

const cases = reference<Record<string, LayerCase>>('layers');
const tolerance = { rtol: 1e-4, atol: 1e-5 };

function joined(tensors: Tensor[]): Tensor {
  return torch.cat([torch.zeros([0]), ...tensors.map((tensor) => tensor.detach().flatten().float())]);
}

describe.each(Object.entries(cases))('%s', (_name, expected) => {
  test('has the text, keys and initial weights that it has in PyTorch', () => {
    const { module } = start(expected);
    expect(String(module)).toBe(expected.printed.replaceAll('NonDynamicallyQuantizableLinear', 'Linear'));
    const state = Object.entries(module.stateDict());
    expect(state.map(([key, tensor]) => [key, tensor.shape])).toEqual(expected.shapes);
    assertClose(joined(state.map(([, tensor]) => tensor)), expected.initial, { rtol: 1e-6, atol: 1e-7 });
  });

  test("gives PyTorch's values, gradients and buffers in training, and its values in evaluation", () => {
    const { module, leaves, args } = start(expected);
    const outputs = flatten(module.forward(...args));
    assertClose(outputs, expected.outputs, tolerance);
    outputs
      .filter((output) => output.requiresGrad)
      .map((output) => output.mul(torch.arange(output.numel()).cos().view(output.shape)).sum())
      .reduce((total, term) => total.add(term))
      .backward();
    assertClose(
      joined([...leaves, ...module.parameters()].map((leaf) => leaf.grad!)),
      expected.gradients,
      tolerance,
    );
    assertClose(flatten(module.eval().forward(...args)), expected.evaluated ?? expected.outputs, tolerance);
    assertClose(joined(module.buffers()), expected.buffers, tolerance);
  });

  test('leaves no tensor behind but its outputs', () => {
    const { module, args } = start(expected);
    torch.scope(() => {
      const before = countHandles();
      const outputs = [module.forward(...args)].flat(2).filter((output) => output && output !== args[0]);
      expect(countHandles() - before).toBeLessThanOrEqual(outputs.length);
    });
  });

  test('computes the same after travelling', async () => {
    const { module, args } = start(expected);
    const copy = await deserialize<nn.Module>(await serialize(module));
    const run = (layer: nn.Module): Tensor[] => {
      torch.manualSeed(1);
      return flatten(layer.forward(...args));
    };
    assertClose(run(copy), run(module), { rtol: 0, atol: 0 });
    expect(Object.keys(copy.stateDict())).toEqual(Object.keys(module.stateDict()));
  });
});

test('every layer that has a forward is among the cases, the losses apart', () => {
  const covered = new Set(Object.values(cases).map(({ layer }) => layer.new));
  const others = Object.keys(layers).filter((name) => !covered.has(name) && !name.includes('Loss'));
  expect(others.sort()).toEqual([
    'BatchNorm',
    'ModuleDict',
    'ModuleList',
    'ParameterDict',
    'ParameterList',
    'RNNBase',
  ]);
});
