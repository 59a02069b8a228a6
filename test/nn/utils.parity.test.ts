import { nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { camelCase } from '#lib/common/names';
import { reference } from '../support/reference';

interface Clipped {
  norm: Tensor;
  gradients: Tensor[];
}

const expected = reference<{
  inits: [name: string, shape: number[], args: unknown[], values: Tensor][];
  gains: [nn.init.Nonlinearity, number][];
  norms: [maxNorm: number, normType: number | 'inf', Clipped][];
  values: Clipped;
  sequences: { parts: Tensor[]; packed: Tensor[]; padded: Tensor[]; left: Tensor };
  backwardHooks: { input: Tensor; output: Tensor; gradients: Tensor[] };
  members: Record<'state' | 'parameters' | 'buffers' | 'modules', string[]> & { printed: string };
}>('nn_utils');

beforeEach(() => void torch.manualSeed(0));

describe('nn.init', () => {
  test.each(expected.inits)(
    "%s on %j with %j draws PyTorch's values into a parameter",
    (name, shape, args, values) => {
      const init = Reflect.get(nn.init, camelCase(name)) as (tensor: Tensor, ...rest: unknown[]) => Tensor;
      const parameter = new nn.Parameter(torch.empty(shape));
      expect(init(parameter, ...args)).toBe(parameter);
      assertClose(parameter, values);
    },
  );

  test.each(expected.gains)("the gain of %s is PyTorch's", (name, gain) => {
    expect(nn.init.calculateGain(name)).toBe(gain);
  });
});

describe('gradient clipping', () => {
  function withGradients(): nn.Parameter[] {
    const layer = new nn.Linear(3, 2);
    layer
      .forward(torch.randn([4, 3]))
      .square()
      .sum()
      .backward();
    return layer.parameters();
  }

  test.each(expected.norms)('to %d in the norm %s agrees with PyTorch', (maxNorm, normType, clipped) => {
    const parameters = withGradients();
    const norm = nn.utils.clipGradNorm_(parameters, maxNorm, { normType });
    assertClose({ norm, gradients: parameters.map(({ grad }) => grad) }, clipped);
  });

  test('in two steps equals clipping in one', () => {
    const parameters = withGradients();
    const gradients = parameters.map(({ grad }) => grad!);
    const norm = nn.utils.getTotalNorm(gradients);
    nn.utils.clipGradsWithNorm_(parameters, 1, norm);
    assertClose({ norm, gradients }, expected.norms[0][2]);
  });

  test('by value agrees with PyTorch', () => {
    const parameters = withGradients();
    nn.utils.clipGradValue_(parameters, 1.5);
    assertClose(
      parameters.map(({ grad }) => grad),
      expected.values.gradients,
    );
  });
});

test('sequences are packed and padded as in PyTorch, and come back unchanged', () => {
  const { rnn } = nn.utils;
  const { parts } = expected.sequences;
  const packed = rnn.packSequence(parts, { enforceSorted: false });
  assertClose(
    [packed.data, packed.batchSizes, packed.sortedIndices, packed.unsortedIndices],
    expected.sequences.packed,
  );
  assertClose(rnn.padPackedSequence(packed, true, -1, 4), expected.sequences.padded);
  assertClose(rnn.padSequence(parts, { paddingValue: 9, paddingSide: 'left' }), expected.sequences.left);
  assertClose(rnn.unpackSequence(packed), parts);
});

test('backward hooks see and replace the gradients that they do in PyTorch', () => {
  const layer = new nn.Bilinear(2, 2, 1);
  const seen: (Tensor | null)[] = [];
  layer.registerFullBackwardPreHook((_, [output]) => [output!.mul(3)]);
  layer.registerFullBackwardHook((_, [first, second], [output]) => {
    seen.push(first!.keep(), second, output!.keep());
    return [first!.mul(2), null];
  });
  const x = torch.randn([2, 2], { requiresGrad: true });
  layer
    .forward(x, torch.randn([2, 2]))
    .sum()
    .backward();
  expect(seen[1]).toBeNull();
  assertClose(
    { input: seen[0], output: seen[2], gradients: [x.grad, layer.weight.grad] },
    expected.backwardHooks,
  );
});

describe("a module's members", () => {
  const blocks = () => [new nn.BatchNorm1d(2), new nn.BatchNorm1d(2), new nn.Linear(2, 2)];
  const gates = () => [new nn.Parameter(torch.ones([2, 3])), new nn.Parameter(torch.ones([1]))];

  class Model extends nn.Module {
    tokenTable = new nn.Embedding(3, 2);
    mask = this.registerBuffer('mask', torch.ones([2]));
    cache = this.registerBuffer('cache', torch.ones([2]), { persistent: false });
    h: object = new nn.ModuleList(blocks());
    scale = new nn.Parameter(torch.ones([1]));
    gates: object = new nn.ParameterList(gates());
    heads = new nn.ModuleDict();

    constructor() {
      super();
      const head = new nn.Linear(2, 3, { bias: false });
      head.weight = this.tokenTable.weight;
      this.heads.set('b', head).set('1', new nn.ReLU());
    }
  }

  const names = (entries: [string, unknown][]) => entries.map(([name]) => name);
  const tensorNames = (model: Model) => ({
    state: Object.keys(model.stateDict()),
    parameters: names(model.namedParameters()),
    buffers: names(model.namedBuffers()),
  });

  test("come in PyTorch's order, under its names", () => {
    const model = new Model();
    expect({ ...tensorNames(model), modules: names(model.namedModules()), printed: String(model) }).toEqual(
      expected.members,
    );
  });

  test('are the same when arrays stand in for the list containers', () => {
    const model = Object.assign(new Model(), { h: blocks() });
    expect(String(model)).toBe(expected.members.printed);
    model.gates = gates();
    expect(expected.members).toMatchObject(tensorNames(model));
  });
});
