import { deserialize, nn, serialize, torch, Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { countHandles } from '#lib/tensor/memory/index';
import { camelCase } from '#lib/common/names';
import * as layers from '#lib/nn/layers/index';
import { reference } from '../support/reference';

interface Recipe {
  new?: string;
  args?: unknown[];
  kwargs?: object;
  randn?: number[];
  same?: true;
  packed?: unknown[];
}

interface Case {
  layer: Recipe;
  inputs: unknown[];
  named: object;
  printed: string;
  shapes: [string, number[]][];
  initial: Tensor;
  outputs: Tensor[];
  gradients: Tensor;
  evaluated?: Tensor[];
  buffers: Tensor;
}

const { PackedSequence, packSequence, padPackedSequence } = nn.utils.rnn;
const cases = reference<Record<string, Case>>('layers');
const tolerance = { rtol: 1e-4, atol: 1e-5 };

function build(value: unknown, leaves: Tensor[]): unknown {
  if (Array.isArray(value)) return value.map((item) => build(item, leaves));
  if (typeof value !== 'object' || value === null || value instanceof Tensor) return value;
  const recipe: Recipe = value;
  if (recipe.randn) leaves.push(torch.randn(recipe.randn, { requiresGrad: true }));
  if (recipe.randn ?? recipe.same) return leaves.at(-1);
  if (recipe.packed) return packSequence(build(recipe.packed, leaves) as Tensor[], { enforceSorted: false });
  if (recipe.new) {
    const type = Reflect.get(nn, recipe.new) as typeof nn.Module;
    return Reflect.construct(type, argumentsOf(recipe.args!, recipe.kwargs!, leaves));
  }
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [camelCase(key), build(item, leaves)]),
  );
}

function argumentsOf(positional: unknown[], named: object, leaves: Tensor[]): unknown[] {
  return build(Object.keys(named).length > 0 ? [...positional, named] : positional, leaves) as unknown[];
}

function flatten(output: unknown): Tensor[] {
  if (output instanceof PackedSequence) return padPackedSequence(output);
  if (Array.isArray(output)) return output.flatMap(flatten);
  return output instanceof Tensor ? [output] : [];
}

function joined(tensors: Tensor[]): Tensor {
  return torch.cat([torch.zeros([0]), ...tensors.map((tensor) => tensor.detach().flatten().float())]);
}

function start({ layer, inputs, named }: Case) {
  torch.manualSeed(0);
  const module = build(layer, []) as nn.Module;
  const leaves: Tensor[] = [];
  return { module, leaves, args: argumentsOf(inputs, named, leaves) };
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
