import {
  BackboneFinetuning,
  BaseFinetuning,
  BasePredictionWriter,
  DataLoader,
  DeviceStatsMonitor,
} from 'fulmen';
import { EarlyStopping, EMAWeightAveraging, GradientAccumulationScheduler, LambdaCallback } from 'fulmen';
import { LearningRateFinder, LearningRateMonitor, ModelCheckpoint, nn, optim } from 'fulmen';
import { StochasticWeightAveraging, Timer, torch, WeightAveraging, type Callback, type Tensor } from 'fulmen';
import { assertClose, BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { MemoryLogger, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { Net, readCheckpoint, trainerWith } from './fixtures';

const scratch = useScratch();
const warnings = useWarnings();
let printed: string[];
beforeEach(() => {
  printed = [];
  jest.spyOn(console, 'log').mockImplementation((text) => void printed.push(String(text)));
});
afterEach(() => jest.restoreAllMocks());

describe('Timer', () => {
  /** Makes each training batch take a second. */
  function clock(): Callback {
    let now = 0;
    jest.spyOn(performance, 'now').mockImplementation(() => now);
    return new LambdaCallback({ onTrainBatchStart: () => void (now += 1000) });
  }

  test("maxTime ends training after the batch that uses it up, also beside a user's Timer", async () => {
    const timer = new Timer();
    const { steps } = await trainerWith([clock(), timer], { maxEpochs: 9, maxTime: '00:00:00:06' }).fit(
      new Net(),
    );
    expect([steps, timer.timeElapsed(), timer.timeRemaining()]).toEqual([6, 6, undefined]);
    expect(printed).toEqual(['Time limit reached after 00:06. Training stops.']);
  });

  test('time that was used before a resume counts', async () => {
    const first = trainerWith([clock(), new Timer({ seconds: 3 }, 'epoch')], { maxEpochs: 9 });
    expect((await first.fit(new Net())).steps).toBe(4);
    await first.saveCheckpoint(scratch('a.ckpt'));
    const resume = async (seconds: number) =>
      (
        await trainerWith([clock(), new Timer({ seconds })], { maxEpochs: 9 }).fit(new Net(), {
          ckptPath: scratch('a.ckpt'),
        })
      ).steps;
    expect([await resume(7), await resume(4)]).toEqual([7, 4]);
  });
});

test('the default summary lists the layers, with shapes at the precision of the run', async () => {
  const model = new Net();
  model.exampleInputArray = torch.zeros([5, 3]);
  model.registerParameter('extra', new nn.Parameter(torch.ones([1500]), false));
  await quietTrainer({ enableModelSummary: true, precision: 64 }).fit(model);
  expect(printed[0].split('\n')).toEqual([
    '  | Name         | Type       | Params | Mode  | In sizes | Out sizes',
    '---------------------------------------------------------------------',
    '0 | backbone     | Sequential |     16 | train | [5, 3]   | [5, 4]',
    '1 | head         | Linear     |      5 | train | [5, 4]   | [5, 1]',
    '  | other params | n/a        |  1.5 K | n/a   | n/a      | n/a',
    '---------------------------------------------------------------------',
    '21        Trainable params',
    '1.5 K     Non-trainable params',
    '1.5 K     Total params',
    '0.012     Total estimated model params size (MB)',
    '5         Modules in train mode',
    '0         Modules in eval mode',
  ]);
});

describe('EarlyStopping', () => {
  test('names the fix for a metric that is not logged, unless it is not strict', async () => {
    await expect(trainerWith([new EarlyStopping('acc')]).fit(new Net())).rejects.toThrow(
      /this\.log\('acc'.*val_loss/,
    );
    await trainerWith([new EarlyStopping('acc', { strict: false, verbose: true })]).fit(new Net());
    expect(warnings).toEqual([expect.stringContaining("monitors 'acc'")]);
  });

  test("stops on another rank's verdict", async () => {
    const callback = new EarlyStopping('score', { verbose: true });
    const trainer = trainerWith([callback], { maxEpochs: 5 });
    const verdict = [4, 'score is NaN. Training stops.'];
    const isVerdict = (value: unknown): boolean => Array.isArray(value) && typeof value[1] === 'string';
    trainer.strategy.allGatherObject = <T>(own: T) => (isVerdict(own) ? [own, verdict as T] : [own]);
    expect((await trainer.fit(new Net())).epochs).toBe(1);
    expect(printed).toEqual([verdict[1]]);
  });
});

describe('weight averaging', () => {
  test('the best checkpoint holds the weights that its score was measured with', async () => {
    const saver = new ModelCheckpoint({ dirpath: scratch(), monitor: 'val_loss' });
    const trainer = trainerWith([new EMAWeightAveraging({ decay: 0.9 }), saver], { maxEpochs: 3 });
    await trainer.fit(new Net());
    expect((await trainer.validate(new Net(), { ckptPath: 'best' }))[0].val_loss).toBe(saver.bestModelScore);
    const { state_dict: average, current_model_state: current } = await readCheckpoint(saver.bestModelPath);
    expect(() => assertClose(average, current)).toThrow();
  });

  test('tied weights are averaged once, and integer buffers stay as they are', async () => {
    const [plain, tied] = [new Net(), new Net()];
    tied.registerParameter('alias', tied.head.weight);
    const ids = tied.registerBuffer('ids', torch.arange(100));
    for (const model of [plain, tied]) await trainerWith([new EMAWeightAveraging({ decay: 0.9 })]).fit(model);
    assertClose([tied.head.weight, ids], [plain.head.weight, torch.arange(100)], { rtol: 0, atol: 0 });
  });

  test('avgFn and multiAvgFn replace the rule', async () => {
    const [last, one, all] = [new Net(), new Net(), new Net()];
    await trainerWith([]).fit(last);
    await trainerWith([new WeightAveraging({ avgFn: (_, current) => current.clone() })]).fit(one);
    const multiAvgFn = (old: Tensor[], now: Tensor[]): void =>
      old.forEach((tensor, i) => tensor.copy_(now[i]));
    await trainerWith([new WeightAveraging({ multiAvgFn, device: 'cpu' })]).fit(all);
    assertClose([one.stateDict(), all.stateDict()], [last.stateDict(), last.stateDict()], {
      rtol: 0,
      atol: 0,
    });
  });

  test('a step leaves no tensor behind', async () => {
    const counts: number[] = [];
    const counter = new LambdaCallback({ onTrainBatchStart: () => void counts.push(torch.liveTensors()) });
    await trainerWith([new EMAWeightAveraging(), counter], { maxEpochs: 5 }).fit(new Net({ norm: true }));
    expect(counts[19]).toBeLessThanOrEqual(counts[7]);
  });
});

test('a subclass of BaseFinetuning leaves what is frozen untouched until its epoch', async () => {
  class Late extends BaseFinetuning {
    freezeBeforeTraining(model: Net): void {
      this.freeze([model.backbone], { trainBn: false });
    }

    finetuneFunction(model: Net, epoch: number, optimizer: optim.Optimizer): void {
      if (epoch === 2) this.unfreezeAndAddParamGroup(model.backbone, optimizer);
    }
  }
  const [model, untrained] = [new Net({ norm: true, schedule: false }), new Net({ norm: true })];
  const trainer = trainerWith([new Late()], { maxEpochs: 2 });
  await trainer.fit(model);
  assertClose(model.backbone.stateDict(), untrained.backbone.stateDict(), { rtol: 0, atol: 0 });
  for (trainer.maxEpochs of [3, 4]) {
    await trainer.fit(model);
    expect(trainer.optimizers[0].paramGroups.map(({ lr, params }) => [lr, params.length])).toEqual([
      [0.1, 2],
      [0.01, 4],
    ]);
  }
  expect(model.parameters().every(({ requiresGrad }) => requiresGrad)).toBe(true);
});

describe('LearningRateFinder', () => {
  test('without updateAttr it leaves no trace in the run', async () => {
    const [searched, plain] = [new Net({ norm: true }), new Net({ norm: true })];
    const finder = new LearningRateFinder({ numTrainingSteps: 15, updateAttr: false });
    await trainerWith([finder]).fit(searched);
    await trainerWith([]).fit(plain);
    assertClose(searched.stateDict(), plain.stateDict(), { rtol: 0, atol: 0 });
    expect(finder.optimalLr?.results.loss).toHaveLength(15);
  });

  test('a schedule starts from the rate that was found', async () => {
    const model = new Net();
    model.configureOptimizers = () => {
      const optimizer = new optim.SGD(model.parameters(), { lr: 7 });
      return {
        optimizer,
        lrScheduler: new optim.lrScheduler.LambdaLR(optimizer, (epoch) => (epoch + 1) / 4),
      };
    };
    const monitor = new LearningRateMonitor();
    await trainerWith([new LearningRateFinder(1e-3, 1, 20), monitor], {
      maxEpochs: 2,
      logger: new MemoryLogger(),
    }).fit(model);
    expect(monitor.lrs).toEqual({ 'lr-SGD': [model.lr / 4, model.lr / 2] });
  });
});

test('DeviceStatsMonitor logs the load and memory on logging steps', async () => {
  const logger = new MemoryLogger();
  await trainerWith([new DeviceStatsMonitor()], { logger, logEveryNSteps: 2 }).fit(new Net());
  const prefix = 'DeviceStatsMonitor.on_train_batch_end/';
  const rows = logger.rows.filter((row) => `${prefix}cpu_percent` in row);
  expect(rows.map(({ step }) => step)).toEqual([1, 3]);
  expect(rows[0][`${prefix}process_rss_bytes`]).toBeGreaterThan(1e7);
  expect(rows[0][`${prefix}cpu_vm_percent`]).toBeLessThan(100);
});

test('a prediction writer gets each batch with its indices, and then all of them', async () => {
  const written: unknown[] = [];
  const writer = new BasePredictionWriter('batch_and_epoch');
  writer.writeOnBatchEnd = async (_trainer, _module, prediction, indices) => {
    await Promise.resolve();
    written.push([prediction.shape, indices]);
  };
  writer.writeOnEpochEnd = (_trainer, _module, predictions, indices) => {
    written.push([torch.cat(predictions.flat()).shape, indices]);
  };
  const model = new Net();
  await trainerWith([writer]).predict(
    model,
    new DataLoader(model.data, { batchSize: 2, sampler: [9, 4, 7] }),
    { returnPredictions: false },
  );
  expect(written).toEqual([
    [
      [2, 1],
      [9, 4],
    ],
    [[1, 1], [7]],
    [[3, 1], [[[9, 4], [7]]]],
  ]);
  await expect(trainerWith([new BasePredictionWriter('epoch')]).predict(new BoringModel())).rejects.toThrow(
    'must define writeOnEpochEnd',
  );
});

test.each([
  [() => new LambdaCallback({ onTrainEpochEnded() {} } as object), "Did you mean 'onTrainEpochEnd'"],
  [() => new LambdaCallback({ setup: 3 } as object), 'setup must be a function'],
  [() => new EarlyStopping({} as never), "'monitor' is missing"],
  [() => new Timer('1 hour'), 'must be a duration'],
  [() => new GradientAccumulationScheduler({ 2: 0 }), 'the count for epoch 2'],
  [() => new EMAWeightAveraging({ decay: 2 }), 'from 0 to 1'],
  [() => new StochasticWeightAveraging(0.1, 2.5), 'swaEpochStart must be a whole number'],
])('a bad option is refused: %#', (make: () => unknown, message) => {
  expect(make).toThrow(message);
});

test.each([
  [new LearningRateMonitor(), {}, 'has no logger'],
  [new DeviceStatsMonitor(), {}, 'has no logger'],
  [new GradientAccumulationScheduler({ 0: 2 }), { accumulateGradBatches: 4 }, 'Remove one of the two'],
  [new StochasticWeightAveraging(0.1), { maxEpochs: -1 }, 'there is no maxEpochs'],
  [new BackboneFinetuning(), {}, "its field 'backbone'"],
  [new LearningRateFinder(), {}, "no field or hyperparameter 'lr'"],
])('a run that a callback cannot serve is refused: %#', async (callback: Callback, options, message) => {
  await expect(trainerWith([callback], options).fit(new BoringModel())).rejects.toThrow(message);
});
