// The Trainer's features on one device of XLA's CPU plugin.
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import {
  EarlyStopping,
  F,
  metrics,
  ModelCheckpoint,
  nn,
  optim,
  StochasticWeightAveraging,
  torch,
} from 'fulmen';
import { Tuner, type Tensor, type Trainer, type TrainerOptions } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, MemoryLogger, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { assertSameWeights, Classifier, CLOSE, fitted, loader, type Batch } from './fixtures/runs';
import { useCpuPlugin, useDebugLines, xlaTrainer } from './fixtures/runs';

const executables = useCpuPlugin();
const debugLines = useDebugLines();
const warnings = useWarnings();
const inScratch = useScratch();

const make = () => new Classifier();
const linesWith = (pattern: RegExp) => debugLines.filter((line) => pattern.test(line));

/** Its learning rate starts at 0, passes through 1 and changes at every step. */
class Scheduled extends Classifier {
  constructor(
    private readonly makeOptimizer = (parameters: Tensor[]): optim.Optimizer =>
      new optim.Adam(parameters, { lr: 0.01 }),
  ) {
    super();
  }

  override configureOptimizers() {
    const optimizer = this.makeOptimizer(this.parameters());
    const scheduler = new optim.lrScheduler.LambdaLR(optimizer, (step: number) => (step % 4) / 2);
    return { optimizer, lrScheduler: { scheduler, interval: 'step' as const } };
  }
}

class Manual extends Classifier {
  override automaticOptimization = false;

  override trainingStep(batch: Batch): null {
    const optimizer = this.optimizers<optim.Optimizer>();
    optimizer.zeroGrad();
    this.manualBackward(this.loss(batch));
    optimizer.step();
    return null;
  }
}

/** A model whose loss passes through `change`. */
const changing = (change: (loss: Tensor, batch: Batch, model: Classifier) => Tensor) => () =>
  new (class extends Classifier {
    override trainingStep(batch: Batch): Tensor {
      return change(this.loss(batch), batch, this);
    }
  })();

const shrinkWeights = () =>
  callback({
    onTrainBatchEnd: (_, module) =>
      torch.noGrad(() => module.parameters().forEach((weight) => weight.mul_(0.9))),
  });

const stopInWindow = () =>
  new (class extends Classifier {
    override onTrainBatchStart(_batch: unknown, batchIdx: number) {
      return batchIdx === 3 ? -1 : undefined;
    }
  })();

function scaledByHostTensor(loss: Tensor): Tensor {
  const factor = torch.ones([]);
  const scaled = loss.mul(factor.clone()).add(factor);
  factor.zero_();
  return scaled.mul(factor.add(2));
}

test.each<[string, () => Classifier, (() => TrainerOptions)?]>([
  ['a short last batch', make],
  ['accumulation', make, () => ({ accumulateGradBatches: 3 })],
  ['an epoch that ends inside a window', stopInWindow, () => ({ accumulateGradBatches: 2 })],
  ['a scheduler', () => new Scheduled()],
  ['manual optimization', () => new Manual()],
  ['a read inside the step', changing((loss) => loss.mul(loss.item() > 1.1 ? 2 : 1))],
  ['a tensor on the host that changes after its use', changing(scaledByHostTensor)],
  [
    'sizes that the step computes and an operator reads',
    changing((loss, [x, y]) =>
      loss.mul(x.tensorSplit(torch.ones([1], { dtype: 'int64' }).add_(y.max()))[0].size(0)),
    ),
  ],
  ['a gradient hook', changing((loss) => (loss.registerHook((gradient) => gradient.mul(3)), loss))],
  ['a hook that changes the weights', make, () => ({ callbacks: shrinkWeights() })],
  [
    'weight averaging',
    make,
    () => ({ callbacks: new StochasticWeightAveraging({ swaLrs: 0.05, swaEpochStart: 1 }) }),
  ],
  ['a marked module', () => torch.compile(make())],
])('%s gives the weights of the CPU', async (_name, model, options = () => ({})) => {
  const eager = await fitted(model, quietTrainer({ maxEpochs: 2, ...options() }), loader(36, 8));
  assertSameWeights(await fitted(model, xlaTrainer({ maxEpochs: 2, ...options() }), loader(36, 8)), eager);
});

test.each<[string, (parameters: Tensor[]) => optim.Optimizer]>([
  ['Adam', (parameters) => new optim.Adam(parameters)],
  ['unfused AdamW', (parameters) => new optim.AdamW(parameters, { fused: false })],
  ['SGD', (parameters) => new optim.SGD(parameters, { lr: 1, momentum: 0.9 })],
  ['RMSprop', (parameters) => new optim.RMSprop(parameters)],
])('a changing learning rate of %s compiles nothing anew', async (_name, optimizer) => {
  const [short, long] = [xlaTrainer({ maxSteps: 2 }), xlaTrainer({ maxEpochs: 3 })];
  for (const trainer of [short, long]) await fitted(() => new Scheduled(optimizer), trainer);
  expect(long.compileStats).toEqual({ ...short.compileStats, replayed: 12 });
});

test('a recomputed dropout has the mask of the forward pass', async () => {
  const pairs: Tensor[][] = [];
  const model = changing((loss, [x]) => {
    const ones = torch.onesLike(x).requiresGrad_();
    const dropped = torch.checkpoint((input: Tensor) => F.dropout(input, { p: 0.5 }), ones);
    pairs.push([dropped.detach(), ...torch.autograd.grad(dropped.sum(), ones)]);
    return loss;
  });
  await fitted(model, xlaTrainer({ maxSteps: 1 }));
  const [[dropped, gradient]] = pairs;
  expect([gradient.tolist(), dropped.unique().tolist()]).toEqual([dropped.tolist(), [0, 2]]);
});

test('logged values and metrics are those of the CPU', async () => {
  class Measured extends Classifier {
    accuracy = new metrics.Accuracy({ task: 'multiclass', numClasses: 3 });

    override validationStep([inputs, labels]: Batch): void {
      super.validationStep([inputs, labels]);
      this.accuracy.update(this.predictStep([inputs, labels]), labels);
      this.log('accuracy', this.accuracy);
    }
  }
  const [expected, actual] = [new MemoryLogger(), new MemoryLogger()];
  const options = { maxEpochs: 2, logEveryNSteps: 3 };
  await fitted(
    () => new Measured(),
    quietTrainer({ ...options, logger: expected }),
    loader(32, 8),
    loader(16, 8),
  );
  await fitted(
    () => new Measured(),
    xlaTrainer({ ...options, logger: actual }),
    loader(32, 8),
    loader(16, 8),
  );
  assertClose(actual.rows, expected.rows, CLOSE);
});

test('early stopping ends the run where it does on the CPU', async () => {
  const trainers = [quietTrainer, xlaTrainer].map((trainer) =>
    trainer({
      maxEpochs: 50,
      callbacks: new EarlyStopping({ monitor: 'val_loss', minDelta: 0.05, patience: 1 }),
    }),
  );
  for (const trainer of trainers) await fitted(make, trainer, loader(32, 8), loader(16, 8));
  expect(trainers[0].globalStep).toBeLessThan(200);
  expect(trainers[1].globalStep).toBe(trainers[0].globalStep);
});

test('the learning-rate finder sees the losses of the CPU, and leaves the weights as they were', async () => {
  const model = make();
  const before = model.parameters().map((weight) => weight.tolist());
  const find = (trainer: Trainer) =>
    new Tuner(trainer).lrFind(model, loader(32, 8), { numTraining: 6, maxLr: 0.1, updateAttr: false });
  const [expected, actual] = [await find(quietTrainer()), await find(xlaTrainer())];
  assertClose(actual!.results, expected!.results, CLOSE);
  expect(model.parameters().map((weight) => weight.tolist())).toEqual(before);
});

describe('a checkpoint from inside an epoch', () => {
  const dropping = () => new Classifier(new nn.Sequential(new nn.Dropout(), new nn.Linear(6, 3)));
  const data = ({ devices = 1 }: TrainerOptions) => loader(32, 8 / Number(devices), true);

  /** Gives the model of an unbroken run, and that of one which resumes after its third step. */
  async function resumed(model: () => Classifier, first: TrainerOptions, second: TrainerOptions) {
    const callbacks = new ModelCheckpoint({
      dirpath: inScratch(),
      filename: '{step}',
      everyNTrainSteps: 3,
      saveTopK: -1,
    });
    const saving = quietTrainer({ ...first, maxEpochs: 2, enableCheckpointing: true, callbacks });
    const [unbroken, other] = [await fitted(model, saving, data(first)), model()];
    await quietTrainer({ ...second, maxEpochs: 2 }).fit(other, data(second), {
      ckptPath: inScratch('step=3.ckpt'),
    });
    return [other, unbroken] as const;
  }

  test.each<[string, TrainerOptions, TrainerOptions]>([
    ['XLA to the CPU', { accelerator: 'tpu' }, {}],
    ['the CPU to XLA', {}, { accelerator: 'tpu' }],
    ['two replicas to the CPU', { accelerator: 'tpu', devices: 2 }, {}],
    ['the CPU to two replicas', {}, { accelerator: 'tpu', devices: 2 }],
  ])('passes from %s', async (_name, first, second) => {
    assertSameWeights(...(await resumed(() => new Scheduled(), first, second)));
  });

  test.each([1, 2])('resumes with the same dropout masks on %i devices', async (devices) => {
    const options = { accelerator: 'tpu', devices };
    assertSameWeights(...(await resumed(dropping, options, options)));
  });
});

describe('debug', () => {
  const trainer = (options: TrainerOptions = {}) => xlaTrainer({ strategy: 'tpu_spawn_debug', ...options });
  const quiet = changing((loss) => loss);

  test('shows that nothing comes back before the end of the run', async () => {
    await fitted(quiet, trainer());
    expect(new Set(linesWith(/transferred/).map((line) => line.split('for ')[1]))).toEqual(
      new Set(['the end of the run']),
    );
  });

  test('gives the line of a hook that reads a weight', async () => {
    const callbacks = callback({ onTrainEpochEnd: (_, module) => void module.parameters()[1].sum() });
    await fitted(quiet, trainer({ callbacks }));
    expect(linesWith(/outside a step/)).toEqual([expect.stringMatching(/32 bytes.*trainer\.test\.ts:\d+/)]);
  });

  test('names a checkpoint as a cause', async () => {
    await fitted(quiet, trainer({ enableCheckpointing: true, defaultRootDir: inScratch() }));
    expect(linesWith(/for a checkpoint/)).toHaveLength(8);
  });

  test('explains the program for a short batch', async () => {
    await fitted(quiet, trainer(), loader(29, 8));
    expect(linesWith(/compiled.*training step 4/)).toEqual([
      expect.stringMatching(/addmm, at .*runs\.ts.*\[5, 8\]/),
    ]);
  });

  test('is silent unless it is asked for', async () => {
    await fitted(make, xlaTrainer());
    expect(debugLines).toEqual([]);
  });
});

describe('the cache on disk', () => {
  const run = async () => {
    debugLines.length = 0;
    await fitted(make, xlaTrainer({ strategy: 'xla_debug', maxSteps: 1 }));
    return linesWith(/program \d/).map((line) => line.split(' ')[1]);
  };
  beforeEach(() => rmSync(executables(), { recursive: true, force: true }));
  afterEach(() => rmSync(executables(), { recursive: true }));

  test('serves the next run', async () => {
    expect([await run(), await run()]).toEqual([['compiled'], ['loaded']]);
  });

  test('does not trust a damaged file', async () => {
    await run();
    for (const file of readdirSync(executables()))
      writeFileSync(path.join(executables(), file), 'x'.repeat(99));
    expect(await run()).toEqual(['compiled']);
  });

  test('costs only a warning if it cannot be written', async () => {
    writeFileSync(executables(), '');
    await run();
    expect(warnings).toEqual([expect.stringMatching(/cannot be kept in/)]);
  });

  test('keeps no part of a file that it could not finish', async () => {
    await run();
    const names = readdirSync(executables());
    for (const file of names.map((name) => path.join(executables(), name))) {
      rmSync(file);
      mkdirSync(file);
    }
    await run();
    expect(readdirSync(executables())).toEqual(names);
  });

  test('keeps the precisions of matrix products apart', async () => {
    await run();
    torch.setFloat32MatmulPrecision('medium');
    const other = await run().finally(() => torch.setFloat32MatmulPrecision('highest'));
    expect(other).toEqual(['compiled']);
  });
});

describe('a step that cannot run', () => {
  const LINE = String.raw`at .*trainer\.test\.ts:\d+`;

  test.each<[string, Parameters<typeof changing>[0], string]>([
    [
      'an operator with no rule',
      (loss, [x]) => loss.add(torch.histc(x).sum()),
      `histc cannot run on XLA.*${LINE}`,
    ],
    [
      'a shape that depends on values',
      (loss, [, y]) => loss.add(y.nonzero().sum()),
      `nonzero.*depends on.*${LINE}`,
    ],
    [
      'an argument with no rule',
      (loss, [x]) => loss.add(torch.bernoulli(x.sigmoid(), { generator: new torch.Generator() }).sum()),
      `generator.*${LINE}`,
    ],
    [
      'an index out of range',
      (loss, [x, y]) => loss.add(x.indexSelect(0, y.add(9)).sum()),
      `out of[^]*${LINE}`,
    ],
  ])('is refused for %s, with its line', async (_name, change, message) => {
    await expect(fitted(changing(change), xlaTrainer())).rejects.toThrow(new RegExp(message));
  });

  test('fails once, although the step after it has been started', async () => {
    const outOfRange = changing((loss, [x, y]) => loss.add(x.indexSelect(0, y.add(9)).sum()));
    await expect(fitted(outOfRange, xlaTrainer())).rejects.toThrow(RangeError);
    expect(warnings).toEqual([]);
  });

  test('leaves the weights of the steps before it', async () => {
    torch.manualSeed(0);
    const model = changing((loss, [x], { globalStep }) =>
      globalStep === 2 ? loss.add(torch.histc(x).sum()) : loss,
    )();
    await expect(xlaTrainer().fit(model, loader(32, 8))).rejects.toThrow('histc');
    assertSameWeights(model, await fitted(make, quietTrainer({ maxSteps: 2 })));
  });
});

test('the event loop turns while a step is compiled', async () => {
  const events: string[] = [];
  const model = changing((loss) => (setImmediate(() => events.push('turn')), loss.mul(loss)));
  const callbacks = callback({ onTrainBatchEnd: () => void events.push('end') });
  await fitted(model, xlaTrainer({ maxSteps: 1, callbacks }));
  expect(events).toEqual(['turn', 'end']);
});

test('after the run the model is an ordinary one, which compile can replay', async () => {
  const model = await fitted(make, xlaTrainer());
  const trainer = quietTrainer({ compile: 'exact', maxEpochs: 2 });
  await trainer.fit(model, loader(32, 8));
  expect(trainer.compileStats).toMatchObject({ replayed: expect.any(Number) as number, reasons: [] });
  expect(trainer.compileStats.replayed).toBeGreaterThan(0);
});

test('a second run on the same thread is refused while the first goes on', async () => {
  const refusals: unknown[] = [];
  const onTrainStart = () =>
    xlaTrainer()
      .fit(make(), loader(8, 8))
      .then(undefined, (error) => void refusals.push(String(error))) as Promise<void>;
  await fitted(make, xlaTrainer({ callbacks: callback({ onTrainStart }) }));
  expect(refusals).toEqual([expect.stringMatching(/another run/)]);
});
