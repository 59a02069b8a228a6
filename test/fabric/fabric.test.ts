// Fabric in one process.
import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import {
  CSVLogger,
  DataLoader,
  DeepSpeedStrategy,
  F,
  Fabric,
  FabricSpikeDetection,
  FabricThroughputMonitor,
  isWrapped,
} from 'fulmen';
import {
  deserialize,
  LightningModule,
  NativeAMPPlugin,
  nn,
  optim,
  serialize,
  torch,
  Trainer,
  type Tensor,
} from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { descend, loops, mlp, plainTools, toolsOf, weightsOf } from './fixtures/loops';
import { MemoryLogger } from './fixtures/memory-logger';

const scratch = useScratch();
const [first] = Object.keys(loops);

async function setUp(fabric: Fabric, net = new nn.Linear(2, 1)) {
  return fabric.setup(net, new optim.SGD(net.parameters(), { lr: 0.1, momentum: 0.9 }));
}

test.each([
  ['single_device', 1],
  ['dp', 2],
  ['ddp2', 2],
  ['ddp', 1],
  ['fsdp', 1],
])('a loop under %s on %i devices equals one with no Fabric', async (strategy, devices) => {
  const weights = await new Fabric({ strategy, devices }).launch((fabric) => loops[first](toolsOf(fabric)));
  assertClose(weights, await loops[first](plainTools), { rtol: 0, atol: 1e-9 });
});

describe('a module that was set up', () => {
  class Coder extends nn.Module {
    layer = new nn.Linear(2, 2);
    #calls = 0;

    encode(x: Tensor): string {
      this.#calls++;
      return this.layer.forward(x).dtype;
    }

    get calls(): number {
      return this.#calls;
    }
  }

  test('reaches the private fields of the original', async () => {
    const model = await new Fabric().setup(new Coder());
    model.encode(torch.ones([2]));
    expect(model.calls).toBe(1);
  });

  test('stays set up through eval and to', async () => {
    const model = await new Fabric().setup(new Coder());
    expect(model.eval().to('cpu')).toBe(model);
  });

  test('gives the original as its module', async () => {
    const original = new Coder();
    const model = await new Fabric().setupModule(original);
    expect([model.module === original, isWrapped(model), isWrapped(original)]).toEqual([true, true, false]);
  });

  test('runs a method in the precision once it is marked', async () => {
    const model = await new Fabric({ precision: 'bf16-mixed' }).setup(new Coder());
    const before = model.encode(torch.ones([2]));
    // eslint-disable-next-line @typescript-eslint/unbound-method -- it only names the method
    model.markForwardMethod(model.encode);
    expect([before, model.encode(torch.ones([2]))]).toEqual(['float32', 'bfloat16']);
  });

  test('is copied as an ordinary one with weights of its own', async () => {
    const model = await new Fabric().setup(mlp(2, 2, 2));
    const copy = nn.deepCopy(model).requiresGrad_(false);
    for (const parameter of copy.parameters()) parameter.zero_();
    const x = torch.ones([2], { dtype: 'float64' });
    expect([copy, model].map((each) => each.forward(x).any().item())).toEqual([false, true]);
  });

  test.each([
    ['bf16-mixed', 'float32', 'float32'],
    ['bf16-true', 'bfloat16', 'float32'],
    ['64-true', 'float64', 'float64'],
  ] as const)('has under %s weights in %s and outputs in %s', async (precision, weights, outputs) => {
    const [model] = await setUp(new Fabric({ precision }));
    expect([model.weight.dtype, model.forward(torch.ones([2])).dtype]).toEqual([weights, outputs]);
  });
});

test('an option that is null takes its default, as for a Trainer', () => {
  const nulls = {
    accelerator: null,
    devices: null,
    numNodes: null,
    strategy: null,
    precision: null,
    plugins: null,
  };
  expect(new Fabric(nulls).strategy.constructor).toBe(new Fabric().strategy.constructor);
});

test('setup gives the scheduler back after the optimizers', async () => {
  const net = new nn.Linear(2, 1);
  const given = new optim.SGD(net.parameters(), { lr: 1 });
  const [, optimizer, scheduler] = await new Fabric().setup(net, given, {
    scheduler: new optim.lrScheduler.StepLR(given, 1, 0.5),
  });
  optimizer.step();
  scheduler.step();
  expect([optimizer.optimizer === given, optimizer.paramGroups[0].lr]).toEqual([true, 0.5]);
});

test('LBFGS evaluates its closure as often as with no Fabric', async () => {
  const minimise = async (fabric?: Fabric): Promise<number[]> => {
    torch.manualSeed(0);
    const tools = fabric ? toolsOf(fabric) : plainTools;
    const model = await tools.module(mlp(2, 3, 1));
    const optimizer = tools.optimizer(new optim.LBFGS(model.parameters(), { maxIter: 4 }));
    let calls = 0;
    optimizer.step(() => {
      optimizer.zeroGrad();
      const loss = model
        .forward(torch.ones([2], { dtype: 'float64' }))
        .sub(3)
        .square()
        .sum();
      tools.backward(loss);
      calls++;
      return loss;
    });
    return [calls, ...weightsOf(model)];
  };
  expect(await minimise(new Fabric())).toEqual(await minimise());
});

describe('under 16-mixed', () => {
  const scaled = () =>
    new Fabric({ plugins: new NativeAMPPlugin({ scaler: new torch.amp.GradScaler({ initScale: 8 }) }) });

  test('two optimizers that were both clipped step by true gradients', async () => {
    const fabric = scaled();
    const pairs = [await setUp(fabric), await setUp(fabric)];
    const before = pairs.map(([model]) => model.bias!.item());
    fabric.backward(pairs.map(([model]) => model.forward(torch.ones([2])).sum()).reduce((a, b) => a.add(b)));
    for (const [model, optimizer] of pairs) fabric.clipGradients(model, optimizer, { clipVal: 100 });
    for (const [, optimizer] of pairs) optimizer.step();
    assertClose(
      pairs.map(([model], i) => before[i] - model.bias!.item()),
      [0.1, 0.1],
      { rtol: 1e-5, atol: 0 },
    );
  });

  test('a step that was left out after clipping does not spoil the next', async () => {
    const fabric = scaled();
    const [model, optimizer] = await setUp(fabric);
    const norms = [0, 1].map(() => {
      optimizer.zeroGrad();
      fabric.backward(model.forward(torch.zeros([2])).sum());
      return fabric.clipGradients(model, optimizer, { maxNorm: 5 }).item();
    });
    expect(norms).toEqual([1, 1]);
  });
});

describe('initModule', () => {
  test.each([new Fabric({ precision: 'bf16-true' }), new Trainer({ precision: 'bf16-true' })])(
    "builds in the precision's dtype (%#)",
    (owner) => expect(owner.initModule(() => new nn.Linear(2, 2)).weight.dtype).toBe('bfloat16'),
  );

  test('draws nothing under emptyInit', () => {
    const before = torch.getRngState();
    new Fabric().initModule({ emptyInit: true }, () => new nn.Linear(2, 2));
    expect(torch.getRngState().equal(before)).toBe(true);
  });

  test('leaves a model that waits in files able to be saved and sent', async () => {
    const build = () => {
      torch.manualSeed(0);
      return new nn.Sequential(...Array.from({ length: 4 }, () => new nn.Linear(64, 64)));
    };
    const model = new Trainer({ strategy: 'fsdp', devices: 2 }).initModule(build);
    await torch.save(model.stateDict(), scratch('weights.pt'));
    const [saved, copy] = [
      await torch.load(scratch('weights.pt')),
      await deserialize<nn.Module>(await serialize(model)),
    ];
    assertClose([saved, copy.stateDict()], [build().stateDict(), build().stateDict()]);
  });
});

test("initTensor makes tensors in the precision's dtype", () => {
  expect(new Fabric({ precision: 64 }).initTensor(() => torch.ones([1])).dtype).toBe('float64');
});

test('a loader that is set up anew for each epoch goes on to a new order', () => {
  const [fabric, loader] = [
    new Fabric(),
    new DataLoader(torch.arange(16), { batchSize: 16, shuffle: true, seed: 0 }),
  ];
  const [one, two] = [0, 1].map(() => [...fabric.setupDataloaders(loader)][0].tolist());
  expect(one).not.toEqual(two);
});

describe('checkpoints', () => {
  test('restore objects in place, also in arrays, and replace plain values', async () => {
    const fabric = new Fabric();
    const [[model, optimizer], [other, second]] = [await setUp(fabric), await setUp(fabric)];
    descend(toolsOf(fabric), optimizer, model.forward(torch.ones([2])).sum());
    await fabric.save(scratch('a', 'run.ckpt'), { model, optimizers: [optimizer], step: 7, note: 'kept' });
    const state = { model: other, optimizers: [second], step: 0 };
    const rest = await fabric.load(scratch('a', 'run.ckpt'), state);
    assertClose(
      [other.stateDict(), second.stateDict().state],
      [model.stateDict(), optimizer.stateDict().state],
    );
    expect([state.step, state.model === other, rest]).toEqual([7, true, { note: 'kept' }]);
  });

  test('replace the plain values that stand beside an object, however they have changed', async () => {
    const [fabric, model] = [new Fabric(), new nn.Linear(2, 1)];
    await fabric.save(scratch('run.ckpt'), { run: { model, losses: [3, 2], best: null } });
    const state = { run: { model, losses: [], best: 5 } };
    await fabric.load(scratch('run.ckpt'), state);
    expect(state).toEqual({ run: { model, losses: [3, 2], best: null } });
  });

  test('hold what a filter keeps', async () => {
    const fabric = new Fabric();
    await fabric.save(
      scratch('run.ckpt'),
      { model: new nn.Linear(2, 1) },
      { filter: { model: (key) => key === 'bias' } },
    );
    expect(Object.keys((await fabric.load(scratch('run.ckpt'))).model as object)).toEqual(['bias']);
  });

  test('that lack a key change nothing, unless strict is off', async () => {
    const [fabric, state] = [new Fabric(), { step: 0, epoch: 0 }];
    await fabric.save(scratch('run.ckpt'), { step: 7 });
    await expect(fabric.load(scratch('run.ckpt'), state)).rejects.toThrow(/has no 'epoch'/);
    const before = { ...state };
    await fabric.load(scratch('run.ckpt'), state, { strict: false });
    expect([before.step, state]).toEqual([0, { step: 7, epoch: 0 }]);
  });

  test('take a URL object for a path, as torch.save does', async () => {
    const [fabric, url] = [new Fabric(), pathToFileURL(scratch('by url.ckpt'))];
    await fabric.save(url, { step: 7 });
    expect(await fabric.load(url)).toEqual({ step: 7 });
  });

  test('of a bare state dict load with loadRaw', async () => {
    const [fabric, source] = [new Fabric(), new nn.Linear(2, 1)];
    const [model] = await setUp(fabric);
    await torch.save(source.stateDict(), scratch('weights.pt'));
    await fabric.loadRaw(scratch('weights.pt'), model);
    assertClose(model.stateDict(), source.stateDict());
  });
});

describe('callbacks', () => {
  test('are called by name and in order, each after the promise of the one before', async () => {
    const calls: string[] = [];
    const slow = { greet: (name: string) => Promise.resolve().then(() => calls.push(`slow ${name}`)) };
    await new Fabric({
      callbacks: [slow, {}, { greet: (name: string) => calls.push(`quick ${name}`) }],
    }).call('greet', 'you');
    expect(calls).toEqual(['slow you', 'quick you']);
  });

  test('hear of setup and of each step', async () => {
    const callback = { onAfterSetup: jest.fn(), onAfterOptimizerStep: jest.fn() };
    const fabric = new Fabric({ callbacks: callback });
    const [module, optimizer] = await setUp(fabric);
    optimizer.step();
    expect(callback.onAfterSetup.mock.calls).toEqual([[{ fabric, module }]]);
    expect(callback.onAfterOptimizerStep.mock.calls).toEqual([
      [{ strategy: fabric.strategy, optimizer: optimizer.optimizer }],
    ]);
  });
});

describe('loggers', () => {
  test('have written all rows after teardown', async () => {
    const logger = new CSVLogger(scratch());
    const fabric = new Fabric({ loggers: logger });
    fabric.log('loss', torch.tensor(0.5), 1);
    fabric.logDict({ loss: 0.25 }, { step: 2 });
    await fabric.teardown();
    expect(readFileSync(`${logger.logDir}/metrics.csv`, 'utf8').trim().split(/\r?\n/)).toEqual([
      'loss,step',
      '0.5,1',
      '0.25,2',
    ]);
  });

  test('hear that a launch has failed', async () => {
    const logger = new MemoryLogger();
    await expect(
      new Fabric({ loggers: logger }).launch(() => Promise.reject(new Error('no'))),
    ).rejects.toThrow('no');
    expect(logger.endings).toEqual(['failed']);
  });

  test('get the rates of a FabricThroughputMonitor', () => {
    const logger = new MemoryLogger();
    const monitor = new FabricThroughputMonitor(new Fabric({ loggers: logger }), { windowSize: 2 });
    for (const batches of [1, 2]) monitor.update({ time: batches / 2, batches, samples: 4 * batches });
    monitor.computeAndLog();
    expect(logger.rows).toEqual([[expect.objectContaining({ 'device/samples_per_sec': 8 }), 0]]);
  });
});

test('a LightningModule logs, steps and calls hooks through the Fabric that set it up', async () => {
  class Manual extends LightningModule {
    layer = new nn.Linear(1, 1);
    onStepped = jest.fn();

    override trainingStep(x: Tensor): void {
      this.manualBackward(this.layer.forward(x).sum());
      this.clipGradients(this.optimizers(), 0.5, 'value');
      this.optimizers().step();
      this.log('slope', this.layer.weight.grad!);
      void this.fabric!.call('onStepped', this.globalRank);
    }
  }
  const [logger, net] = [new MemoryLogger(), new Manual()];
  const [model] = await new Fabric({ loggers: logger }).setup(net, new optim.SGD(net.parameters()));
  model.trainingStep(torch.ones([1]));
  expect([logger.rows, net.onStepped.mock.calls]).toEqual([[[{ slope: 0.5 }, undefined]], [[0]]]);
});

test.each<[string, (module: LightningModule) => void, RegExp]>([
  [
    'a misspelt algorithm',
    (module) => module.clipGradients(module.optimizers(), 1, 'valeu' as never),
    /Did you mean 'value'/,
  ],
  [
    'a misspelt option of log',
    (module) => module.log('loss', 1, { onEpohc: true } as never),
    /Did you mean 'onEpoch'/,
  ],
])('a LightningModule that a Fabric has set up refuses %s', async (_, mistake, message) => {
  const module = Object.assign(new LightningModule(), { layer: new nn.Linear(1, 1) });
  await new Fabric().setup(module, new optim.SGD(module.parameters()));
  expect(() => mistake(module)).toThrow(message);
});

test('a LightningModule logs a boolean as a number, as under a Trainer', async () => {
  const [logger, module] = [new MemoryLogger(), new LightningModule()];
  await new Fabric({ loggers: logger }).setup(module);
  module.log('converged', true);
  expect(logger.rows).toEqual([[{ converged: 1 }, undefined]]);
});

test('a sharded model is an ordinary one after its launch', async () => {
  const model = await new Fabric({ strategy: 'fsdp' }).launch((fabric) => fabric.setup(new nn.Linear(2, 1)));
  F.mseLoss(model.forward(torch.ones([2])), torch.ones([1])).backward();
  expect(model.weight.grad!.numel()).toBe(2);
});

describe('mistakes', () => {
  test.each<[string, (fabric: Fabric) => unknown, RegExp]>([
    [
      'a Trainer option',
      () => new Fabric({ maxEpochs: 1 } as never),
      /new Fabric: unknown option 'maxEpochs'/,
    ],
    ['no devices', () => new Fabric({ devices: 0 }), /^new Fabric: devices must be/],
    ['a logger by name', () => new Fabric({ loggers: 'csv' as never }), /loggers takes instances of Logger/],
    ['no launch', () => new Fabric({ devices: 2 }).barrier(), /Await fabric\.launch\(\) first/],
    ['a TPU', () => new Fabric({ accelerator: 'tpu' }).launch(), /TPU/],
    [
      'clipping in a DeepSpeed config',
      () => new Fabric({ strategy: new DeepSpeedStrategy({ config: { gradient_clipping: 1 } }) }).launch(),
      /use fabric\.clipGradients/,
    ],
    ['a module set up twice', async (fabric) => fabric.setup((await setUp(fabric))[0]), /set up already/],
    [
      'an optimizer set up twice',
      async (fabric) => fabric.setupOptimizers((await setUp(fabric))[1]),
      /set up already/,
    ],
    [
      'an optimizer given twice in one call',
      (fabric) => {
        const optimizer = new optim.SGD(new nn.Linear(1, 1).parameters(), { lr: 1 });
        return fabric.setupOptimizers(optimizer, optimizer);
      },
      /set up already/,
    ],
    [
      'a dataset for a loader',
      (fabric) => fabric.setupDataloaders([1] as never),
      /expected an instance of DataLoader/,
    ],
    [
      'a SpikeDetection given nothing',
      () => new FabricSpikeDetection().onTrainBatchEnd(undefined as never),
      /'fabric' is missing/,
    ],
    ['a number for a loss', (fabric) => fabric.backward(1 as never), /Fabric\.backward.*loss/],
    [
      'a bare module in noBackwardSync',
      (fabric) => fabric.noBackwardSync(new nn.ReLU(), () => 1),
      /that setup has returned/,
    ],
    [
      'clipping with no limit',
      async (fabric) => fabric.clipGradients(...(await setUp(fabric))),
      /one of clipVal and maxNorm/,
    ],
    [
      'a filter for no key',
      (fabric) => fabric.save('x', { a: 1 }, { filter: { b: () => true } }),
      /filter: unknown option 'b'/,
    ],
    ['an object to gather', (fabric) => fabric.allGather(new Date()), /allGatherObject/],
  ])('%s is refused', async (_, mistake, message) => {
    await expect(Promise.resolve(new Fabric()).then(mistake)).rejects.toThrow(message);
  });
});
