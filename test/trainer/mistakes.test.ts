import {
  DataLoader,
  F,
  LightningDataModule,
  LightningModule,
  nn,
  optim,
  torch,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import { BoringModel, RandomDataset } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const inScratch = useScratch();
const warnings = useWarnings();
const fitWith = (hooks: object, options: TrainerOptions = {}) =>
  quietTrainer({ limitTrainBatches: 2, limitValBatches: 1, ...options }).fit(
    Object.assign(new BoringModel(), hooks),
  );

function plateau(monitor?: string): object {
  return {
    configureOptimizers(this: BoringModel) {
      const optimizer = new optim.SGD(this.parameters());
      return { optimizer, lrScheduler: new optim.lrScheduler.ReduceLROnPlateau(optimizer), monitor };
    },
  };
}

function logging(hook: string, value: unknown, options?: object): object {
  return {
    [hook](this: BoringModel) {
      this.log('x', value as number, options);
    },
  };
}

function* once(): Generator<Tensor> {
  yield torch.ones([1, 32]);
}

test.each<[string, object, RegExp]>([
  [
    'no configureOptimizers',
    { configureOptimizers: undefined },
    /has no configureOptimizers. Define it, as in/,
  ],
  ["Python's spelling", { trainingStep: null, training_step() {} }, /Rename training_step to trainingStep/],
  ['a forgotten return', { configureOptimizers() {} }, /returned undefined. Return an optimizer/],
  [
    'an async step',
    { trainingStep: () => Promise.resolve() },
    /trainingStep returned a promise.*Remove 'async'/,
  ],
  ['an async inner hook', { onAfterBackward: () => Promise.resolve() }, /onAfterBackward returned a promise/],
  ['a loss with no graph', { trainingStep: () => torch.tensor(1) }, /loss with no graph.*without detach\(\)/],
  ['a number as the loss', { trainingStep: () => 0.5 }, /returned 0.5. Return the loss as a tensor/],
  ['a result with no loss', { trainingStep: () => ({ los: 1 }) }, /Its 'loss' must be a tensor/],
  ['a loss for each sample', { trainingStep: () => torch.ones([2]) }, /as with mean\(\)/],
  [
    'numbers as classes',
    { trainingStep: (x: Tensor) => F.crossEntropy(x, torch.tensor([1])) },
    /'target' must hold integers.*long\(\)/,
  ],
  [
    'numbers as tokens',
    { trainingStep: (x: Tensor) => F.embedding(torch.tensor([0]), x) },
    /'input' must hold integers.*dtypes/,
  ],
  ['a closure never run', { optimizerStep() {} }, /never ran its closure/],
  ['a metric never logged', plateau('val_loss'), /monitors 'val_loss'.*Call this.log\('val_loss'/],
  ['no metric to follow', plateau(), /needs a metric to follow/],
  ['no data', { trainDataloader: undefined }, /there is no data. Pass a DataLoader/],
  [
    'an empty loader',
    { trainDataloader: () => new DataLoader(new RandomDataset(32, 3), { batchSize: 4, dropLast: true }) },
    /is empty.*dropLast/,
  ],
  ['an empty stream', { trainDataloader: () => [].values() }, /trainDataloader is empty/],
  [
    'a dataset for a loader',
    { trainDataloader: () => new RandomDataset(32, 3) },
    /Wrap a dataset as new DataLoader/,
  ],
  ['a spent iterator', { valDataloader: once }, /Generator, is spent.*Pass a function/],
  ['logging many values', logging('trainingStep', torch.ones([2])), /Reduce a tensor with mean/],
  ['logging in the wrong hook', logging('onFitStart', 1), /cannot be called in onFitStart/],
  ['a misspelt option of log', logging('trainingStep', 1, { prog_bar: true }), /write 'progBar'/],
])('%s gets a message that names the fix', async (_, hooks, message) => {
  await expect(fitWith(hooks)).rejects.toThrow(message);
});

test('an async step gets the same message under autocast', async () => {
  await expect(fitWith({ trainingStep: () => Promise.resolve() }, { precision: 'bf16' })).rejects.toThrow(
    /Remove 'async'/,
  );
});

test('a checkpoint that is of another model, only weights or no checkpoint says so', async () => {
  const trainer = quietTrainer({ fastDevRun: true });
  await trainer.fit(new BoringModel());
  await trainer.saveCheckpoint(inScratch('whole.ckpt'));
  await trainer.saveCheckpoint(inScratch('weights.ckpt'), { weightsOnly: true });
  await torch.save(new BoringModel().stateDict(), inScratch('bare.pt'));
  const resume = (name: string, model = new BoringModel()) =>
    quietTrainer().fit(model, { ckptPath: inScratch(name) });

  const other = Object.assign(new BoringModel(), { layer: new nn.Linear(32, 3) });
  await expect(resume('whole.ckpt', other)).rejects.toThrow(/do not fit this BoringModel[^]*layer.weight/);
  await expect(resume('weights.ckpt')).rejects.toThrow(/holds only weights/);
  await expect(resume('bare.pt')).rejects.toThrow(/loadStateDict\(await torch.load/);
  await expect(quietTrainer().test(other, { ckptPath: 'best' })).rejects.toThrow(/no 'best' checkpoint/);
});

test('wrong arguments reject, and a second run waits for the first', async () => {
  const [trainer, model] = [quietTrainer({ fastDevRun: true }), new BoringModel()];
  await expect(trainer.fit(BoringModel as never)).rejects.toThrow(/instance of a LightningModule/);
  await expect(trainer.fit(model, { ckpt_path: 'x' } as never)).rejects.toThrow(/write 'ckptPath'/);
  model.onTrainStart = () => expect(quietTrainer().test(model)).rejects.toThrow(/still in a run/);
  expect((await trainer.fit(model)).status).toBe('finished');
});

test('a misspelt hook is warned of, unless the real one is beside it', async () => {
  const callbacks = [callback({ on_train_start() {} } as object)];
  await fitWith({ valDataLoader() {}, on_fit_end() {}, onFitEnd() {}, my_helper() {} }, { callbacks });
  expect(warnings).toEqual([
    'BoringModel.valDataLoader is never called by the Trainer. Rename it to valDataloader.',
    'Callback.on_train_start is never called by the Trainer. Rename it to onTrainStart.',
  ]);
});

test('layers that only an object or a Map holds are warned of', async () => {
  const [layer, stray] = [new nn.Linear(32, 2), new nn.Linear(1, 1)];
  await fitWith({ layer, aliases: { layer }, heads: { stray }, scales: new Map([['a', stray.weight]]) });
  expect(warnings).toEqual([
    expect.stringMatching(/^BoringModel.heads holds parameters.*nn.ModuleDict/),
    expect.stringMatching(/^BoringModel.scales holds parameters/),
  ]);
});

test('a configureModel that throws trained weights away is warned of', async () => {
  const [model, trainer] = [new BoringModel(), quietTrainer({ fastDevRun: true })];
  model.configureModel = () => void (model.layer = new nn.Linear(32, 2));
  await trainer.fit(model);
  expect(warnings).toEqual([]);
  await trainer.test(model);
  expect(warnings).toEqual([expect.stringMatching(/ran again and replaced 'layer.weight'.*build only once/)]);
});

test('a model that kept its argument from super is told why it cannot be loaded', async () => {
  class Sized extends LightningModule<{ size?: number }> {
    layer: nn.Linear;
    constructor({ size }: { size: number }) {
      super();
      this.layer = new nn.Linear(32, size);
    }
  }
  const [path, trainer] = [inScratch('sized.ckpt'), quietTrainer({ fastDevRun: true })];
  await trainer.fit(new BoringModel());
  await trainer.saveCheckpoint(path);
  await expect(Sized.loadFromCheckpoint(path)).rejects.toThrow(/holds no hyperparameters.*argument to super/);
  await expect(Sized.loadFromCheckpoint(path, { map_location: 'cpu' } as never)).rejects.toThrow(
    /write 'mapLocation'/,
  );
  expect((await Sized.loadFromCheckpoint(path, { size: 2 })).layer.outFeatures).toBe(2);
});

test.each<[object, string]>([
  [{ trainingStep() {} }, 'trainingStep returned nothing'],
  [{ validationStep: () => ({ progress_bar: { a: 1 } }) }, "Write 'progressBar'"],
])('a step whose result would go unused is warned of once (%#)', async (hooks, message) => {
  await fitWith(hooks);
  expect(warnings).toEqual([expect.stringContaining(message)]);
});

describe('the default predictStep', () => {
  const [x, y] = [torch.ones([2, 32]), torch.ones([2])];
  const predict = (model: LightningModule, batch: unknown) => quietTrainer().predict(model, [batch]);
  const withForward = (forward: (batch: Tensor[]) => unknown) =>
    Object.assign(new LightningModule(), { forward });

  test('says what forward was given, and what to define', async () => {
    await expect(predict(new BoringModel(), [x, y])).rejects.toThrow(
      /no predictStep.*whole batch, \[float32\[2, 32\], float32\[2\]\].*forward\(batch\[0\]\).*Linear: received/,
    );
    await expect(predict(new BoringModel(), { id: 'a', x })).rejects.toThrow("this.forward(batch['x'])");
    await expect(predict(new LightningModule(), x)).rejects.toThrow('neither predictStep nor forward');
  });

  test('gives forward the whole batch, and lets its other errors through', async () => {
    expect(
      await predict(
        withForward((batch) => batch.length),
        [x, y],
      ),
    ).toEqual([2]);
    for (const [error, batch] of [
      [new RangeError('mine'), [x, y]] as const,
      [new TypeError('mine'), x] as const,
    ]) {
      const failing = withForward(() => {
        throw error;
      });
      await expect(predict(failing, batch)).rejects.toBe(error);
    }
  });
});

test('a transfer hook that forgets to return the batch is named', async () => {
  await expect(fitWith({ onAfterBatchTransfer() {} })).rejects.toThrow(
    'BoringModel.onAfterBatchTransfer returned nothing. Return the batch',
  );
});

test.each(['4', [4, 32], -1, NaN])('log refuses the batchSize %p', async (batchSize) => {
  await expect(fitWith(logging('validationStep', 1, { batchSize }))).rejects.toThrow(
    "log('x'): batchSize must be a number from 0 up",
  );
});

test("null selects log's defaults, as None does", async () => {
  const options = { onStep: null, onEpoch: null, batchSize: null };
  expect((await fitWith(logging('validationStep', 3, options))).metrics).toEqual({ x: 3 });
});

test('a stream with no samples is reported as an empty loader is', async () => {
  const empty = new DataLoader(() => []);
  await expect(quietTrainer().test(new BoringModel(), empty)).rejects.toThrow('testDataloader is empty');
  await fitWith({ valDataloader: () => empty });
  expect(warnings).toEqual([expect.stringContaining('valDataloader is empty')]);
});

test('loadFromCheckpoint takes a device by position, and makes no hyperparameters of anything else', async () => {
  const trainer = quietTrainer({ limitTrainBatches: 1, limitValBatches: 0 });
  await trainer.fit(new BoringModel());
  const file = inScratch('a.ckpt');
  await trainer.saveCheckpoint(file);
  expect((await BoringModel.loadFromCheckpoint(file, 'cpu')).hparams).toEqual({});
  await expect(BoringModel.loadFromCheckpoint(file, [1])).rejects.toThrow('expected an object of options');
  expect((await LightningDataModule.loadFromCheckpoint(file, 'cpu')).hparams).toEqual({});
  await expect(LightningDataModule.loadFromCheckpoint(file, [1])).rejects.toThrow(
    'expected an object of options',
  );
});
