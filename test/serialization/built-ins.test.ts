import * as fulmen from 'fulmen';
import {
  DataLoader,
  deserialize,
  nn,
  optim,
  serialize,
  TensorDataset,
  torch,
  Trainer,
  type Tensor,
} from 'fulmen';
import { assertClose, BoringModel } from 'fulmen/testing';
import { builtInName, travelRules } from '#lib/serialization/built-ins';
import { isPlainObject } from '#lib/common/values';
import { Hooked, Regressor, Tower } from './travellers';

const copy = async <T>(value: T): Promise<T> => deserialize<T>(await serialize(value));

/** Every class in `namespace` and the namespaces inside it, by its dotted name. */
function classesOf(namespace: object, prefix = ''): [string, { prototype: object }][] {
  return Object.entries(namespace).flatMap(([key, member]: [string, unknown]) => {
    if (key === 'default' || key === 'ops') return [];
    if (isPlainObject(member)) return classesOf(member, `${prefix}${key}.`);
    return typeof member === 'function' && /^class\b/.test(String(member))
      ? [[prefix + key, member] as const]
      : [];
  });
}

describe('every class that Fulmen exports', () => {
  /** Tensors and errors have their own forms, and the others belong to one process. */
  const unregistered =
    /^((torch\.)?Tensor|(torch\.)?nn\.Parameter|.*(Error|Exception)|torch\.(cuda|autograd|distributed|profiler)\..*|SummaryWriter|Trainer|Tuner|Predictor|FabricThroughputMonitor)$/;
  const classes = classesOf(fulmen).filter(([name]) => !unregistered.test(name));

  test('is registered', () => {
    expect(classes.length).toBeGreaterThan(100);
    expect(classes.filter(([, cls]) => !builtInName(cls)).map(([name]) => name)).toEqual([]);
  });

  test('says how it is made if it has #private members, which a bare object would lack', () => {
    const isPrivate = ([, cls]: [string, unknown]): boolean => /this\.#/.test(String(cls));
    const lacksBlank = ([, cls]: [string, { prototype: object }]): boolean =>
      !travelRules(cls.prototype).some((rule) => 'blank' in rule || 'refusal' in rule);
    expect(
      classes
        .filter(isPrivate)
        .filter(lacksBlank)
        .map(([name]) => name),
    ).toEqual([]);
  });
});

describe('a copy trains as the original does, apart from it', () => {
  const x = torch.arange(12).float().sin().view(4, 3);

  function train({ model, optimizer }: { model: nn.Layer; optimizer: optim.Optimizer }): void {
    optimizer.zeroGrad();
    model.forward(x).square().sum().backward();
    optimizer.step();
  }

  const builtIn = (): nn.Layer =>
    new nn.Sequential(new nn.Linear(3, 4), new nn.BatchNorm1d(4), new nn.TransformerEncoderLayer(4, 2, 8, 0));

  test.each<[string, () => nn.Layer, (params: nn.Parameter[]) => optim.Optimizer]>([
    ['built-in layers under AdamW', builtIn, (params) => new optim.AdamW(params, { lr: 0.1 })],
    [
      "a user's model under SGD",
      () => new Tower({ size: 3 }),
      (params) => new optim.SGD(params, { lr: 0.1, momentum: 0.9 }),
    ],
  ])('%s', async (_, makeModel, makeOptimizer) => {
    const model = makeModel();
    // The optimizer comes first, so its parameters are built before the model's constructor runs.
    const original = { optimizer: makeOptimizer(model.parameters()), model };
    train(original);
    const copied = await copy(original);
    for (const pair of [original, original, copied, copied]) train(pair);
    assertClose(copied.model.stateDict(), model.stateDict(), { rtol: 0, atol: 0 });
    expect(copied.model.parameters()[0].storageId).not.toBe(model.parameters()[0].storageId);
  });
});

describe("a user's model", () => {
  test('keeps its ties, mode, dtype, frozen weights, later layers and the hooks of its constructor', async () => {
    const tower = Object.assign(new Tower({ size: 3 }), { head: new nn.Linear(3, 1) });
    tower.double().eval().blocks[0].norm.requiresGrad_(false);
    const copied = await copy(tower);
    const flags = (model: Tower): unknown[] =>
      model.namedParameters().map(([name, p]) => [name, p.dtype, p.requiresGrad]);
    expect([flags(copied), copied.blocks[1].training]).toEqual([flags(tower), false]);
    expect(copied.blocks[1].linear.weight).toBe(copied.blocks[0].linear.weight);
    copied.forward(torch.ones([2, 3]).double());
    expect([copied.calls, tower.calls]).toEqual([1, 0]);
  });

  test('is refused once it has a hook that its constructor would not give it', async () => {
    const tower = new Tower({ size: 3 });
    tower.blocks[1].registerForwardHook(() => undefined);
    await expect(serialize(tower)).rejects.toThrow('value.blocks[1].forward cannot travel');
  });

  test.each<[string, (tower: Tower) => { remove(): void }]>([
    ['value.blocks[0].norm.weight', ({ blocks }) => blocks[0].norm.parameters()[0].registerHook(() => null)],
    [
      'value.blocks[0].norm.bias',
      ({ blocks }) => blocks[0].norm.parameters()[1].registerPostAccumulateGradHook(() => {}),
    ],
    ['value.blocks[1]', ({ blocks }) => blocks[1].registerStateDictPreHook(() => {})],
    ['value', (tower) => tower.registerLoadStateDictPostHook(() => {})],
  ])('is refused while %s has a hook that would be lost', async (place, register) => {
    const tower = new Tower({ size: 3 });
    const handle = register(tower);
    await expect(serialize(tower)).rejects.toThrow(`${place} cannot travel`);
    handle.remove();
    expect(await copy(tower)).toBeInstanceOf(Tower);
  });

  test('keeps the tensor hooks and state-dict hooks of its constructor', async () => {
    const copied = await copy(new Hooked());
    copied.layer.forward(torch.ones([1])).backward();
    expect([copied.layer.weight.grad?.item(), Object.keys(copied.stateDict())]).toEqual([
      3,
      ['layer.weight'],
    ]);
  });

  test('is refused if it holds a Trainer', async () => {
    const tower = Object.assign(new Tower({ size: 3 }), { owner: new Trainer({ logger: false }) });
    await expect(serialize(tower)).rejects.toThrow(
      'value.owner cannot travel: it is a Trainer, and each process',
    );
  });

  test("leaves the process's random stream where it was", async () => {
    const tower = new Tower({ size: 3 });
    const before = torch.getRngState();
    await copy(tower);
    expect(torch.equal(torch.getRngState(), before)).toBe(true);
  });
});

test('a loader gives the same batches', async () => {
  const generator = new torch.Generator().manualSeed(1);
  const loader = new DataLoader(new TensorDataset(torch.arange(8)), {
    batchSize: 3,
    shuffle: true,
    generator,
  });
  const batches = (each: typeof loader): unknown[] => Array.from(each, ([batch]: Tensor[]) => batch.tolist());
  expect(batches(await copy(loader))).toEqual(batches(loader));
});

test.each([
  ['BoringModel', () => new BoringModel()],
  ["a user's LightningModule", () => new Regressor({ lr: 0.01 })],
])('%s leaves its Trainer behind, and goes on training under another', async (_, make) => {
  const data = new DataLoader(Array.from(torch.arange(64).float().sin().view(2, 32).unbind()));
  const options = { maxEpochs: 1, limitValBatches: 0, logger: false, enableCheckpointing: false };
  const quiet = { enableProgressBar: false, enableModelSummary: false };
  const fit = (model: fulmen.LightningModule) => new Trainer({ ...options, ...quiet }).fit(model, data);
  const model: fulmen.LightningModule = make();
  await fit(model);
  const copied = await copy(model);
  expect([copied.hparams, copied.globalStep]).toEqual([model.hparams, 0]);
  for (const each of [model, copied]) await fit(each);
  assertClose(copied.stateDict(), model.stateDict(), { rtol: 0, atol: 0 });
});
