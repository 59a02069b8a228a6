// Users' subclasses of the strategies, and a placement with no Trainer above it.
import {
  DataLoader,
  DataParallelStrategy,
  DDP2Strategy,
  LightningEnvironment,
  nn,
  optim,
  PrecisionPlugin,
  Strategy,
  torch,
} from 'fulmen';
import type { Device, StepHook, Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { launch } from '#lib/strategies/processes/launcher';
import { DEFAULTS } from '#lib/strategies/sharding/settings';
import { ShardedPlacement } from '#lib/strategies/sharding/sharded-placement';
import { quietTrainer } from '../support/training';
import { Baseline } from './fixtures/baseline';
import { Net, samples } from './fixtures/models';
import { OwnGroupStrategy, Watching } from './fixtures/subclasses';

test("the module goes to the device that a subclass's rootDevice gives", async () => {
  class Elsewhere extends Strategy {
    override get rootDevice(): Device {
      return 'meta';
    }
  }
  const [strategy, model] = [new Elsewhere(), new Net({})];
  strategy.connect(model, quietTrainer({ strategy }));
  await strategy.setup();
  expect(model.first.weight.device).toBe('meta');
});

test("under replicas, a subclass's step and compute get each batch whole", async () => {
  const sizes: number[] = [];
  const note = (args: readonly unknown[]): void => void sizes.push((args[0] as Tensor[])[0].size(0));
  class Stepping extends DataParallelStrategy {
    override step(hook: StepHook, args: readonly unknown[]): unknown {
      note(args);
      return super.step(hook, args);
    }
  }
  class Computing extends DDP2Strategy {
    protected override compute(hook: StepHook, args: readonly unknown[]): unknown {
      note(args);
      return super.compute(hook, args);
    }
  }
  for (const strategy of [new Stepping(), new Computing()])
    await quietTrainer({ strategy, devices: 2 }).fit(new Net({}), samples(10, 6));
  expect(sizes).toEqual([6, 4, 6, 4]);
});

test('replicas go to the devices that a subclass lists during its setup', async () => {
  class Widening extends DataParallelStrategy {
    override setup() {
      this.parallelDevices = ['cpu', 'cpu', 'cpu'];
      return super.setup();
    }
  }
  const model = new Net({});
  const step = jest.spyOn(model, 'trainingStep');
  await quietTrainer({ strategy: new Widening(), devices: 2 }).fit(model, samples(6, 6));
  expect(step).toHaveBeenCalledTimes(3);
});

describe('a DDP subclass that makes its own group and turns on syncBatchnorm', () => {
  const [strategy, model] = [new OwnGroupStrategy(), new Watching({ middle: 'batchNorm' })];
  const whole = new Watching({ middle: 'batchNorm' });

  beforeAll(async () => {
    whole.loadStateDict(model.stateDict());
    await quietTrainer({ strategy, devices: 2 }).fit(model, samples(8, 4));
    await quietTrainer().fit(whole, samples(8, 8));
  });

  test('trains as one process does on the whole batch', () => {
    assertClose(model.stateDict(), whole.stateDict());
  });

  test("shows the module's backward the averaged gradients", () => {
    assertClose(model.afterBackward, whole.afterBackward);
  });

  test("calls a parameter's hook once for each backward pass", () => {
    expect(model.hookCalls).toBe(1);
  });
});

test.each(['ddp_spawn', 'ddp_sharded_spawn'])(
  'a module with no parameters predicts under %s',
  async (strategy) => {
    const trainer = quietTrainer({ strategy, devices: 2 });
    const outputs = await trainer.predict(new Baseline(), new DataLoader(torch.arange(4)));
    expect(outputs.map((output) => output.item())).toEqual([0, 2, 4, 6]);
  },
);

test('two plain modules train in shards over one group of ranks, with no Trainer', async () => {
  const build = () => {
    torch.manualSeed(0);
    const modules = [new nn.Linear(3, 4), new nn.Linear(4, 1)];
    return { modules, optimizers: modules.map((module) => new optim.Adam(module.parameters())) };
  };
  const [plain, sharded, x] = [build(), build(), torch.randn([5, 3])];
  plain.modules[1].forward(plain.modules[0].forward(x)).sum().backward();
  for (const optimizer of plain.optimizers) optimizer.step();

  const topology = { worldSize: 1, globalRank: 0, localRank: 0, nodeRank: 0, numNodes: 1, numProcesses: 1 };
  const ranks = await launch(
    { ...topology, clusterEnvironment: new LightningEnvironment() },
    { call: 'launch', backend: 'gloo', timeout: 10_000, command: () => Promise.resolve({ args: [] }) },
  );
  const peers = {
    size: 1,
    meet: ranks.meet.bind(ranks),
    any: ranks.any.bind(ranks),
    mean: (tensor: Tensor) => tensor,
    group: ranks.world.group,
    device: 'cpu',
    trains: true,
    syncBatchnorm: false,
  } as const;
  const [first, second] = sharded.modules.map((module, i) => {
    const placement = new ShardedPlacement(module, peers, { ...DEFAULTS.gloo, stage: 3 }, undefined);
    placement.setup();
    placement.setupOptimizers([sharded.optimizers[i]]);
    return placement;
  });
  const hidden = first.forward('training', [x], () => sharded.modules[0].forward(x)) as Tensor;
  const loss = second.forward('training', [hidden], () => sharded.modules[1].forward(hidden).sum()) as Tensor;
  first.backward(loss, true, () => second.backward(loss, true, () => loss.backward()));
  const update = { precision: new PrecisionPlugin(), beforeUpdate() {}, closure: undefined };
  [first, second].forEach((placement, i) => {
    placement.optimizerStep(sharded.optimizers[i], update);
    placement.close(false);
  });
  await ranks.endRun();

  const states = ({ modules }: typeof plain) => modules.map((module) => module.stateDict());
  assertClose(states(sharded), states(plain));
});
