// What one run leaves to the next: after a failure, after a stop, and when the model is another.
import { existsSync, utimesSync } from 'node:fs';
import {
  DataLoader,
  EarlyStopping,
  F,
  LightningDataModule,
  LightningModule,
  metrics,
  ModelCheckpoint,
  nn,
  OnExceptionCheckpoint,
  optim,
  TensorDataset,
  Timer,
  torch,
  type Callback,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import { samples } from '../strategies/fixtures/models';
import { Tally } from '../strategies/fixtures/tally';
import { useScratch } from '../support/scratch';
import { callback, MemoryLogger, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const scratch = useScratch();
const warnings = useWarnings();

/** The numbers from 0 to 5. */
const data = (batchSize = 2) =>
  new DataLoader(new TensorDataset(torch.arange(6).float().view([6, 1])), { batchSize });

/** Its `val_loss` in each epoch is scripted, and `error` averages the samples that it is shown. */
class Scripted extends LightningModule<{ scores?: number[] }> {
  layer = new nn.Linear(1, 1);
  error = new metrics.MeanAbsoluteError();

  override trainingStep([x]: Tensor[]): Tensor {
    this.log('mean', x.mean(), { onStep: false, onEpoch: true });
    return F.mseLoss(this.layer.forward(x), x);
  }

  override validationStep(): void {
    this.log('val_loss', this.hparams.scores?.[this.currentEpoch] ?? 1);
  }

  override testStep([x]: Tensor[]): void {
    this.error.update(x, x.mul(0));
    this.log('error', this.error);
  }

  override predictStep([x]: Tensor[]): Tensor {
    return this.layer.forward(x);
  }

  override configureOptimizers() {
    const optimizer = new optim.SGD(this.parameters(), { lr: 0.01 });
    const scheduler = new optim.lrScheduler.ReduceLROnPlateau(optimizer);
    return { optimizer, lrScheduler: { scheduler, monitor: 'val_loss' } };
  }
}

function failsOnce(hook: keyof Callback): Callback {
  let calls = 0;
  return callback({
    [hook]() {
      if (calls++ === 0) throw new Error('boom');
    },
  });
}

const saving = (options: TrainerOptions) =>
  quietTrainer({ enableCheckpointing: true, defaultRootDir: scratch(), numSanityValSteps: 0, ...options });

describe('after a failure', () => {
  test("a metric object's unfinished epoch counts in that Trainer's second fit, and in no other's", async () => {
    const [model, trainer] = [Object.assign(new Tally({}), { failsAtStep: 2 }), quietTrainer()];
    await expect(trainer.fit(model, samples(16, 4))).rejects.toThrow('boom');
    model.failsAtStep = -1;
    expect((await quietTrainer().fit(model, samples(16, 4))).metrics.metric).toBe(120);
    expect((await trainer.fit(model, samples(16, 4))).metrics.metric).toBe(120);
  });

  test.each<keyof Callback>([
    'onTrainBatchEnd',
    'onBeforeOptimizerStep',
    'onValidationStart',
    'onValidationBatchEnd',
    'onValidationEpochEnd',
    'onValidationEnd',
    'onTrainEpochEnd',
    'onSaveCheckpoint',
  ])('in %s, a second fit completes the epoch with its metrics', async (hook) => {
    const callbacks = [
      failsOnce(hook),
      new EarlyStopping('val_loss'),
      new ModelCheckpoint({ monitor: 'val_loss' }),
    ];
    const [model, trainer] = [new Scripted(), saving({ callbacks, precision: 16 })];
    await expect(trainer.fit(model, data(6), data())).rejects.toThrow('boom');
    await trainer.test(model, data());
    expect(await trainer.fit(model, data(6), data())).toMatchObject({
      epochs: 1,
      steps: 1,
      metrics: { mean: 2.5, val_loss: 1 },
    });
  });

  test('a checkpoint from inside a validation does that validation again', async () => {
    const saver = new OnExceptionCheckpoint(scratch());
    const failing = saving({ callbacks: [failsOnce('onValidationBatchEnd'), saver] });
    await expect(failing.fit(new Scripted(), data(), data())).rejects.toThrow('boom');
    const stopper = new EarlyStopping('val_loss');
    const resumed = quietTrainer({ callbacks: stopper });
    await resumed.fit(new Scripted({ scores: [7] }), data(), data(), { ckptPath: saver.ckptPath });
    expect([resumed.globalStep, stopper.bestScore]).toEqual([3, 7]);
  });

  test('the batches of a failed evaluation do not count in the next', async () => {
    const model = new Scripted();
    await expect(
      quietTrainer({ callbacks: failsOnce('onTestBatchEnd') }).test(model, data()),
    ).rejects.toThrow('boom');
    expect(await quietTrainer().test(model, data())).toEqual([{ error: 2.5 }]);
  });

  test("a checkpoint that is missing or does not fit leaves the Trainer's counters", async () => {
    const longer = quietTrainer({ maxEpochs: 5 });
    await longer.fit(Object.assign(new Scripted(), { configureOptimizers: () => null }), data());
    await longer.saveCheckpoint(scratch('no-optimizer.ckpt'));
    const [model, trainer] = [new Scripted(), quietTrainer()];
    await trainer.fit(model, data(), data());
    for (const name of ['missing.ckpt', 'no-optimizer.ckpt']) {
      await expect(trainer.fit(model, data(), data(), { ckptPath: scratch(name) })).rejects.toThrow(name);
    }
    const onTrainEpochStart = jest.fn();
    trainer.maxEpochs = 2;
    await trainer.fit(Object.assign(model, { onTrainEpochStart }), data(), data());
    expect([onTrainEpochStart.mock.calls.length, trainer.globalStep]).toEqual([1, 6]);
  });
});

test('after a stop, a second fit logs the mean of the whole epoch', async () => {
  const [model, logger] = [new Scripted(), new MemoryLogger()];
  const trainer = quietTrainer({ logger, maxSteps: 1 });
  await trainer.fit(model, data(), data());
  trainer.maxSteps = -1;
  await trainer.fit(model, data(), data());
  expect(logger.rows.flatMap(({ mean }) => mean ?? [])).toEqual([0.5, 2.5]);
});

test('a metric that is logged by step starts each epoch afresh, also after a resume', async () => {
  class Stepwise extends Scripted {
    totals: number[] = [];
    override trainingStep(batch: Tensor[]): Tensor {
      this.error.forward(batch[0].add(this.currentEpoch), batch[0]);
      this.log('error', this.error);
      return super.trainingStep(batch);
    }
    override onTrainEpochEnd(): void {
      this.totals.push(this.error.compute().item());
    }
  }
  const [whole, resumed] = [new Stepwise(), new Stepwise()];
  const { checkpointPath: ckptPath } = await saving({ maxEpochs: 2 }).fit(whole, data(), data());
  await quietTrainer({ maxEpochs: 3 }).fit(resumed, data(), data(), { ckptPath });
  expect([whole.totals, resumed.totals]).toEqual([[0, 1], [2]]);
});

describe('another model under the same Trainer', () => {
  test.each(['val_loss', null])(
    'is judged afresh and gets its own checkpoint (monitor %s)',
    async (monitor) => {
      const callbacks = [
        new EarlyStopping({ monitor: 'val_loss', patience: 1 }),
        new ModelCheckpoint({ monitor }),
      ];
      const trainer = saving({ callbacks, maxEpochs: 2 });
      const first = await trainer.fit(new Scripted({ scores: [2, 1] }), data(), data());
      const second = await trainer.fit(new Scripted({ scores: [9, 8] }), data(), data());
      expect(second.epochs).toBe(2);
      const saved = [first, second].map(({ checkpointPath = '' }) =>
        Scripted.loadFromCheckpoint(checkpointPath),
      );
      expect((await Promise.all(saved)).map(({ hparams }) => hparams.scores?.[0])).toEqual([2, 9]);
    },
  );

  test('has all of the time limit', async () => {
    const timer = new Timer({ duration: { hours: 1 }, verbose: false });
    const trainer = quietTrainer({ callbacks: timer });
    timer.loadStateDict({ time_elapsed: { train: 7200 } });
    expect((await trainer.fit(new Scripted(), data(), data())).steps).toBe(0);
    expect((await trainer.fit(new Scripted(), data(), data())).steps).toBe(3);
  });

  test("has the Trainer's callbacks, and not those of the model before", async () => {
    const trainer = saving({});
    const own = [...trainer.callbacks];
    const configureCallbacks = () => [new EarlyStopping('val_loss'), new ModelCheckpoint(scratch('own'))];
    await trainer.fit(Object.assign(new Scripted(), { configureCallbacks }), data(), data());
    await trainer.fit(new Scripted(), data(), data());
    expect(trainer.callbacks.map((each) => own.indexOf(each))).toEqual([0]);
  });
});

describe('evaluating after fit', () => {
  const scores = [3, 1, 2];

  test('with no model takes the best checkpoint, unless told otherwise', async () => {
    const best = new ModelCheckpoint({ monitor: 'val_loss' });
    const [model, trainer] = [new Scripted({ scores }), saving({ callbacks: best, maxEpochs: 3 })];
    await trainer.fit(model, data(), data());
    const datamodule = Object.assign(new LightningDataModule(), { testDataloader: data });
    for (const [run, expected] of [
      [() => trainer.test(model, data()), undefined],
      [() => trainer.test({ dataloaders: data(), ckptPath: null }), undefined],
      [() => trainer.validate(null, data()), best.bestModelPath],
      [() => trainer.predict({ dataloaders: data() }), best.bestModelPath],
      [() => trainer.test({ datamodule, ckptPath: 'best' }), best.bestModelPath],
      [() => trainer.test(), best.bestModelPath],
    ] as const) {
      await run();
      expect(trainer.ckptPath).toBe(expected);
    }
  });

  test('with no model keeps the present weights if nothing is monitored', async () => {
    const trainer = saving({});
    await trainer.fit(new Scripted(), data(), data());
    await trainer.test(null, data());
    expect(trainer.ckptPath).toBeUndefined();
  });

  test("finds the best checkpoint of the module's own callback", async () => {
    const configureCallbacks = () => new ModelCheckpoint({ monitor: 'val_loss' });
    const model = Object.assign(new Scripted({ scores }), { configureCallbacks });
    const trainer = saving({ maxEpochs: 3 });
    await trainer.fit(model, data(), data());
    await trainer.test(model, data(), { ckptPath: 'best' });
    expect(trainer.ckptPath).toMatch(/epoch=1-step=6.ckpt$/);
  });

  test('from an earlier checkpoint does not wind the ranking back', async () => {
    const best = new ModelCheckpoint({ monitor: 'val_loss', saveTopK: 2 });
    const stopper = new EarlyStopping('val_loss');
    const [model, trainer] = [
      new Scripted({ scores: [3, 2, 1] }),
      saving({ callbacks: [best, stopper], maxEpochs: 3 }),
    ];
    await trainer.fit(model, data(), data());
    await trainer.test(model, data(), { ckptPath: best.kthBestModelPath });
    expect([best.bestModelScore, stopper.bestScore]).toEqual([1, 1]);
    expect(Object.keys(best.bestKModels).map((file) => existsSync(file))).toEqual([true, true]);
  });
});

describe('resuming', () => {
  test("from 'last' passes over newer files that hold only weights", async () => {
    const first = saving({});
    const { checkpointPath = '' } = await first.fit(new Scripted(), data(), data());
    await first.saveCheckpoint(scratch('checkpoints', 'weights.ckpt'), { weightsOnly: true });
    utimesSync(checkpointPath, 1, 1);
    const second = saving({ maxEpochs: 2 });
    await second.fit(new Scripted(), data(), data(), { ckptPath: 'last' });
    expect(second.ckptPath).toBe(checkpointPath);
  });

  test('into an epoch that has become shorter than what is done still validates it', async () => {
    const first = quietTrainer({ maxSteps: 4 });
    await first.fit(new Scripted(), data(1), data());
    await first.saveCheckpoint(scratch('a.ckpt'));
    const shorter = quietTrainer({ limitTrainBatches: 2 });
    const result = await shorter.fit(new Scripted(), data(1), data(), { ckptPath: scratch('a.ckpt') });
    expect(result).toMatchObject({ epochs: 1, steps: 4, metrics: { val_loss: 1 } });
    expect(warnings).toEqual([]);
  });
});
