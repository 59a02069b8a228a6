import { applyLora, deserialize, F, FileFormatError, mergeLora, nn, serialize, Tensor, torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { gradientsOf, writeProgram, type ProgramCase } from '../support/programs';
import { reference } from '../support/reference';
import { useScratch } from '../support/scratch';
import { settledCount } from '../support/tensors';

const programs = reference<Record<string, ProgramCase>>('exports');
const scratch = useScratch();
const load = <Output = Tensor>(name: string, edit?: (json: string) => string) =>
  torch.export.load<unknown[], Output>(writeProgram(scratch('model.pt2'), programs[name], edit));
const [ids] = programs.tied.inputs as [Tensor];

describe('an exported program', () => {
  test.each(Object.keys(programs))("gives Python's outputs, gradients and state: %s", async (name) => {
    const { training, inputs, output, gradients, state } = programs[name];
    const model = (await load<Tensor | object>(name)).train(training);
    const actual = model.forward(...inputs);
    assertClose(actual, output);
    const first = actual instanceof Tensor ? actual : (Object.values(actual)[0] as Tensor);
    first.square().sum().backward();
    assertClose(gradientsOf(model), gradients);
    assertClose(model.stateDict(), state);
    expect(Object.keys(model.stateDict())).toEqual(Object.keys(state));
  });

  test('keeps ties and frozen parameters', async () => {
    const model = await load('tied');
    expect(model.getParameter('head.weight')).toBe(model.getParameter('embed.weight'));
    expect(model.parameters().map((parameter) => parameter.requiresGrad)).toEqual([true, true, false]);
  });

  test('starts in the mode that it was exported in', async () => {
    expect((await load('normEval')).training).toBe(true);
    expect((await load('normFromEval')).training).toBe(false);
  });

  test('has dropout follow the mode of the module that it came from', async () => {
    const model = await load('tied');
    torch.manualSeed(0);
    expect(model.forward(ids).allclose(programs.tied.output as Tensor)).toBe(false);
    model.getSubmodule('layers.1').eval();
    assertClose(model.forward(ids), programs.tied.output);
  });

  test('makes its own tensors on the device that it was moved to', async () => {
    const output = (await load('counter')).to('meta').forward(torch.zeros([2, 2], { device: 'meta' }));
    expect([output.device, output.shape]).toEqual(['meta', [2, 2]]);
  });

  test('takes keywords in camelCase too', async () => {
    const [pair, times, keywords] = programs.nested.inputs as [unknown, number, { extra_inputs: unknown }];
    const output = (await load('nested')).forward(pair, times, { extraInputs: keywords.extra_inputs });
    assertClose(output, programs.nested.output);
  });

  test('frees each intermediate after its last use, and leaves only its output', async () => {
    const model = (await load('tied')).eval();
    const call = jest.spyOn(nn.Linear.prototype, 'forward');
    const alive: number[] = [];
    torch.scope(() => {
      const before = settledCount();
      call.mockImplementation(function (this: nn.Linear, input) {
        alive.push(torch.liveTensors() - before);
        return torch.ops.aten.linear(input, this.weight, this.bias);
      });
      model.forward(ids);
      alive.push(torch.liveTensors() - before);
    });
    call.mockRestore();
    expect(alive).toEqual([1, 1, 1]);
  });

  test('runs hooks on its Linear layers, which may keep what they see', async () => {
    const model = await load('tied');
    const seen: Tensor[] = [];
    model.getSubmodule('layers.0').registerForwardHook((_, __, output) => void seen.push(output as Tensor));
    model.forward(ids);
    expect(seen.map(({ shape }) => shape)).toEqual([[3, 5, 4]]);
  });

  test('takes a new head in place of a tied one', async () => {
    const model = await load('tied');
    model.setSubmodule('head', new nn.Linear(4, 2));
    expect(model.forward(ids).shape).toEqual([12, 2]);
  });

  test.each(['tied', 'attention', 'modes'])(
    'takes adapters, travels with them and merges them: %s',
    async (name) => {
      const { inputs, output, state } = programs[name];
      const model = applyLora(await load(name), name === 'tied' ? { targetModules: ['head'] } : {}).eval();
      assertClose(model.forward(...inputs), output);
      torch.manualSeed(0);
      for (const parameter of model.parameters())
        if (parameter.requiresGrad) nn.init.normal_(parameter, 0, 0.2);
      const adapted = model.forward(...inputs);
      expect(() => assertClose(adapted, output)).toThrow();

      assertClose((await deserialize<typeof model>(await serialize(model))).forward(...inputs), adapted);
      assertClose(nn.deepCopy(model).forward(...inputs), adapted);
      assertClose(
        mergeLora(model).forward(...inputs),
        adapted,
        name === 'modes' ? { rtol: 0, atol: 0.02 } : {},
      );
      expect(Object.keys(model.stateDict())).toEqual(Object.keys(state));
    },
  );

  test('keeps a name that modules here already use', async () => {
    const records = Object.entries(programs.counter.records).map(([name, text]): [string, string] => [
      name,
      text.replaceAll('"total"', '"type"'),
    ]);
    const renamed = { ...programs.counter, records: Object.fromEntries(records) };
    const model = await torch.export.load(writeProgram(scratch('type.pt2'), renamed));
    assertClose(model.forward(...renamed.inputs), renamed.output);
    expect(Object.keys(model.type('float64').stateDict())).toContain('type');
  });
});

describe('the modules of an exported program', () => {
  const [images] = programs.blocks.inputs as [Tensor];
  const distance = (y: Tensor) => F.pairwiseDistance(y, y.flip([1]));

  test.each(['normTraining', 'normCore', 'twiceCore', 'blocks'])(
    'include native batch norms: %s',
    async (name) =>
      expect((await load(name)).modules().filter((module) => module instanceof nn.BatchNorm)).toHaveLength(1),
  );

  test('all run their hooks, once for each call and with the same results', async () => {
    const model = await load('blocks');
    const seen: string[] = [];
    for (const name of ['block', 'block.0', 'block.1.act', 'block.2', 'pool', 'flat']) {
      model.getSubmodule(name).registerForwardHook((_, [input], output) => {
        seen.push([name, ...[input, output].map((each) => (each as Tensor).shape.join('x'))].join(' '));
      });
    }
    assertClose(model.forward(images), programs.blocks.output);
    expect(seen).toEqual([
      'block.0 3x1x4x4 3x2x4x4',
      'block.1.act 3x2x4x4 3x2x4x4',
      'block.2 3x2x4x4 3x2x4x4',
      'block 3x1x4x4 3x2x4x4',
      'pool 3x2x4x4 3x2x2x2',
      'pool 3x2x2x2 3x2x1x1',
      'flat 3x2x1x1 3x2',
    ]);
  });

  test("take a hook's input in place of their own, until it is removed", async () => {
    const model = await load('blocks');
    const hook = model.getSubmodule('block').registerForwardPreHook(() => [images]);
    assertClose(model.forward(images.neg()), programs.blocks.output);
    hook.remove();
    expect(model.forward(images.neg()).allclose(programs.blocks.output as Tensor)).toBe(false);
  });

  test('can be replaced, also in a copy that has travelled', async () => {
    const model = await load('blocks');
    const block = new nn.Conv2d(1, 2, 1);
    model.setSubmodule('block', block);
    model.setSubmodule('pool', new nn.MaxPool2d(2));
    const expected = distance(block.forward(images).amax([2, 3]));
    assertClose(model.forward(images), expected);
    assertClose((await deserialize<typeof model>(await serialize(model))).forward(images), expected);
  });

  test.each<[string, (model: nn.Module) => unknown]>([
    [
      "'distance' cannot be hooked, because in the graph it takes 2",
      (model) => model.getSubmodule('distance').registerForwardHook(() => {}),
    ],
    [
      "'skip' cannot be replaced, because it does no work",
      (model) => model.setSubmodule('skip', new nn.Tanh()),
    ],
    [
      "'pool' cannot be called alone, moved or wrapped",
      (model) => model.setSubmodule('pool', new nn.Sequential(model.getSubmodule('pool'))),
    ],
    ["needs 'block.1.act', which is gone", (model) => model.setSubmodule('block.1', new nn.BatchNorm2d(2))],
  ])('refuse what the graph cannot do: %s', async (message, change) => {
    const model = await load('blocks');
    change(model);
    expect(() => model.forward(images)).toThrow(message);
  });

  test('follow double() where the graph makes tensors of its own', async () => {
    const [input] = programs.lstm.inputs as [Tensor];
    const output = (await load('lstm')).double().forward(input.double());
    assertClose(output, (programs.lstm.output as Tensor).double(), { rtol: 0, atol: 1e-6 });
  });

  test("follow a narrower dtype in torch.nn's own layers", async () => {
    const [input] = programs.lstm.inputs as [Tensor];
    const model = (await load('lstm')).bfloat16();
    const seen: unknown[] = [];
    model
      .getSubmodule('lstm')
      .registerForwardHook(
        (_, __, output) => (seen.push((output as Tensor).dtype), (output as Tensor).float()),
      );
    model.forward(input.bfloat16());
    expect(seen).toEqual(['bfloat16']);
  });
});

describe('a call that the export does not cover', () => {
  const x = (...shape: number[]) => torch.zeros(shape);
  const extra = { extraInputs: { bias: x(2) } };

  test.each<[unknown[], string]>([
    [[], 'expected (pair, times, { extraInputs })'],
    [[x(3, 2), 3, extra], 'pair must be an array of 2'],
    [[[x(3, 2), 1], 3, extra], 'pair[1] must be a tensor, received 1'],
    [[[x(3, 4), x(3, 2)], 3, extra], 'pair[0] must have the shape [*, 2], received [3, 4]'],
    [[[x(3, 2), x(1, 2)], 3, extra], 'dimension 0 of pair[1] is 1, and must equal dimension 0 of pair[0]'],
    [[[x(65, 2), x(65, 2)], 3, extra], 'is 65, and was exported for 0 to 64'],
    [[[x(3, 2), x(3, 2)], 4, extra], 'times was fixed at 3 by the export, received 4'],
    [[[x(3, 2), x(3, 2)], 3, { other: 1 }], 'must be { extraInputs }'],
  ])('is refused: %#', async (args, message) => {
    const model = await load('nested');
    expect(() => model.forward(...args)).toThrow(message);
  });
});

describe('torch.export.load', () => {
  test.each([
    [
      'aten.relu_.default',
      'aten.from_file.default',
      'aten.from_file.default, and a program may only compute',
    ],
    ['aten.relu_.default', 'aten.relu_.call', 'the operator torch.ops.aten.relu_.call'],
    ['aten.relu_.default', 'vision.nms.default', 'the operator torch.ops.vision.nms.default'],
    ['"major":8', '"major":9', 'schema version 9.'],
    ['"as_float"', '"as_novelty"', "an argument of the kind 'as_novelty'"],
    ['"nodes"', '"knots"', 'in models/model.json, graph_module.graph.nodes is undefined'],
    ['"as_float":', '"as_float":[],"as_int":', 'arg is {as_float: [], as_int: '],
    ['torch.ops.aten.relu_.default', 'layer', "target is 'layer'"],
    ['"input_specs":[', '"input_specs":[{"user_input":{}},', 'does not match its signature'],
    ['"output_specs":[', '"output_specs":[{"buffer_mutation":{"buffer_name":3}},', 'buffer_name is 3'],
    ['children_spec', 'children', 'in a signature, children_spec is undefined'],
    ['"nodes"', `"deep":${'['.repeat(300)}${']'.repeat(300)},"nodes"`, 'nested past the limit'],
    ['{', '[', 'truncated or corrupt'],
  ])('names the fault in a changed %s, and frees what it read', async (from, to, message) => {
    const before = torch.liveTensors();
    const loading = load('normEval', (json) => json.replace(from, to));
    await expect(loading).rejects.toThrow(FileFormatError);
    await expect(loading).rejects.toThrow(message);
    expect(torch.liveTensors()).toBeLessThanOrEqual(before);
  });

  test('names an operand that only Object.prototype has', () => {
    const operand = /(batch_norm.default","inputs":\[{"name":"input","arg":{"as_tensor":{"name":")\w+/;
    const loading = load('normEval', (json) => json.replace(operand, '$1constructor'));
    return expect(loading).rejects.toThrow('constructor');
  });

  test('points to torch.load for a file of weights', async () => {
    await torch.save({ x: torch.ones([1]) }, scratch('weights.pt'));
    await expect(torch.export.load(scratch('weights.pt'))).rejects.toThrow('Try torch.load');
  });
});
