// Calls as a user of Lightning writes them: by position, and with null for None.
import {
  DataLoader,
  EarlyStopping,
  EMAWeightAveraging,
  LightningDataModule,
  MLFlowLogger,
  ModelCheckpoint,
  ProgressBar,
  TensorBoardLogger,
  torch,
  Trainer,
  optim,
  type Tensor,
} from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, MemoryLogger, quietTrainer } from '../support/training';
import { Line, lineRun } from './fixtures/line';

const inScratch = useScratch();

/** Fits two steps, each of which also runs `more`. */
async function fitWith(more: (model: Line, batchIdx: number) => void): Promise<Trainer> {
  const [model, data] = lineRun(0.1);
  const callbacks = callback({ onTrainBatchStart: (_, __, ___, batchIdx) => more(model, batchIdx) });
  const trainer = quietTrainer({ limitTrainBatches: 2, logger: new MemoryLogger(), callbacks });
  await trainer.fit(model, data);
  return trainer;
}

describe('by position', () => {
  test('log and logDict', async () => {
    const trainer = await fitWith((model, i) => {
      model.log('bar', 1, true);
      model.log('hidden', 2, false, false);
      model.log('sum', 3, true, { onStep: false, onEpoch: true, reduceFx: 'sum' });
      model.log(
        'mean',
        i,
        false,
        null,
        false,
        true,
        'mean',
        false,
        false,
        null,
        true,
        1 + 2 * i,
        null,
        false,
      );
      model.logDict({ max: i }, true, null, false, true, 'max', false, false, null, true, null, true);
    });
    expect(trainer.progressBarMetrics).toEqual({ bar: 1, sum: 6, max: 1 });
    expect(trainer.loggedMetrics).toEqual({ bar: 1, sum: 6, mean: 0.75, max: 1 });
    expect(trainer.callbackMetrics.hidden).toBe(2);
    await expect(fitWith((model) => model.log('a', 1, { enableGraph: true as never }))).rejects.toThrow(
      "'enableGraph' is not available",
    );
    // @ts-expect-error The types refuse it too.
    await expect(fitWith((model) => model.log('a', 1, true, { progBar: true }))).rejects.toThrow(
      'both by position and by name',
    );
  });

  test('the four methods, and loadFromCheckpoint', async () => {
    class Data extends LightningDataModule {
      override trainDataloader = () => [torch.ones(1, 32)];
      override testDataloader = this.trainDataloader;
      override predictDataloader = this.trainDataloader;
    }
    const [file, trainer] = [inScratch('run.ckpt'), quietTrainer()];
    await trainer.fit(new BoringModel(), null, null, new Data());
    await trainer.saveCheckpoint(file, null);
    const resumed = await quietTrainer({ maxEpochs: 2 }).fit(
      new BoringModel(),
      null,
      null,
      new Data(),
      file,
      true,
    );
    expect([trainer.numTrainingBatches, resumed.steps]).toEqual([1, 2]);
    await trainer.test(new BoringModel(), null, file, false, new Data());
    expect([trainer.ckptPath, trainer.numTestBatches]).toEqual([file, [1]]);
    expect(await trainer.predict(new BoringModel(), null, new Data(), false)).toEqual([]);
    await expect(trainer.test(new BoringModel(), [1], [2] as never)).rejects.toThrow(
      'ckptPath must be a path',
    );

    await expect(Line.loadFromCheckpoint(file, 'cpu', null, true)).rejects.toThrow('do not fit');
    expect((await Line.loadFromCheckpoint(file, null, null, false, { lr: 3 })).hparams).toEqual({ lr: 3 });
    await expect(Line.loadFromCheckpoint(file, 'cpu', 'h.yaml' as never)).rejects.toThrow(
      "'hparamsFile' is not available",
    );
  });

  test('the methods of manual optimization', async () => {
    class Manual extends BoringModel {
      override automaticOptimization = false;
      override configureOptimizers = () => this.parameters().map((p) => new optim.SGD([p], { lr: 0.1 }));
      override trainingStep(): Tensor {
        const [weight, bias] = this.parameters();
        const [first] = this.optimizers<optim.Optimizer[]>(false);
        expect(first).toBe(this.trainer.optimizers[0]);
        const loss = this.toggledOptimizer(first, () =>
          weight.square().sum().add(bias.sum()).mul(0).add(weight.sum()),
        );
        this.manualBackward(loss, null, true);
        this.manualBackward(loss);
        this.clipGradients(first, null, null);
        expect([weight.grad?.max().item(), bias.grad, bias.requiresGrad]).toEqual([2, null, true]);
        this.clipGradients(first, 0.5, { gradientClipAlgorithm: 'value' });
        expect(this.allGather(weight.grad!, null, false).max().item()).toBe(0.5);
        expect(this.allGather(weight, null, true).requiresGrad).toBe(true);
        return loss;
      }
    }
    const trainer = quietTrainer({ limitTrainBatches: 1 });
    expect((await trainer.fit(new Manual())).epochs).toBe(1);
  });

  test('callbacks and loggers', () => {
    expect(new EarlyStopping('m', 0, 2, false, 'max', false, true, null, 9)).toEqual(
      new EarlyStopping({ monitor: 'm', patience: 2, mode: 'max', strict: false, divergenceThreshold: 9 }),
    );
    const saver = new ModelCheckpoint(null, null, 'm', false, null, 2, false, true, 'max');
    expect(saver).toEqual(
      new ModelCheckpoint({ monitor: 'm', saveTopK: 2, saveWeightsOnly: true, mode: 'max' }),
    );
    expect(saver.formatCheckpointName({ epoch: 1, step: 2 }, null, null, 'a')).toBe('a-epoch=1-step=2.ckpt');
    expect(saver.formatCheckpointName({}, 'b', { ver: 3 })).toBe('b-v3.ckpt');
    expect(new EMAWeightAveraging(null, true, 0.9, 4)).toEqual(
      new EMAWeightAveraging({ decay: 0.9, updateEveryNSteps: 4 }),
    );
    expect(new ProgressBar(2, 0, true)).toEqual(new ProgressBar({ refreshRate: 2, leave: true }));
    expect(new TensorBoardLogger('logs', 'n', 1, false, false, 'p', 'sub')).toEqual(
      new TensorBoardLogger('logs', 'n', 1, { defaultHpMetric: false, prefix: 'p', subDir: 'sub' }),
    );
    expect(new MLFlowLogger('e', null, 'http://127.0.0.1:1', null, null, false, 'p')).toMatchObject({
      settings: { prefix: 'p' },
    });
    expect(() => new ProgressBar(1, 1 as never)).toThrow("'processPosition' is not available");
    expect(() => new TensorBoardLogger('logs', { logGraph: true as never })).toThrow(
      "'logGraph' is not available",
    );
  });

  test('DataLoader', () => {
    const generator = new torch.Generator().manualSeed(5);
    const loader = new DataLoader(
      [1, 2],
      1,
      true,
      null,
      null,
      0,
      null,
      false,
      false,
      0,
      null,
      null,
      generator,
    );
    expect(loader.seed).toBe(5);
    expect(() => new DataLoader([1], { timeout: 5 as never })).toThrow("'timeout' is not available");
  });
});

describe('null selects the default', () => {
  test('in DataLoader', () => {
    const loader = new DataLoader([5, 6], { shuffle: null, sampler: [1, 0], prefetchFactor: null });
    expect([[...loader].map((batch) => batch.item()), loader.prefetchFactor]).toEqual([[6, 5], 2]);
    expect(new DataLoader([5], { shuffle: null, batchSampler: [[0]] })).toHaveLength(1);
    expect([...new DataLoader(new Set([5]), { shuffle: null })]).toHaveLength(1);
  });

  test("in every option of the Trainer that is None in Lightning's", () => {
    const trainer = new Trainer({
      accelerator: 'cpu', precision: null, logger: null, callbacks: null, maxEpochs: null, minEpochs: null, minSteps: null,
      maxTime: null, limitTrainBatches: null, limitValBatches: null, limitTestBatches: null, limitPredictBatches: null,
      valCheckInterval: null, numSanityValSteps: null, logEveryNSteps: null, enableCheckpointing: null,
      enableProgressBar: null, enableModelSummary: null, gradientClipVal: null, gradientClipAlgorithm: null,
      deterministic: null, benchmark: null, profiler: null, plugins: null, defaultRootDir: null,
    }); // prettier-ignore
    expect(trainer).toMatchObject({
      maxEpochs: 1000,
      precision: '32-true',
      limitValBatches: Infinity,
      numSanityValSteps: 2,
    });
    expect([trainer.callbacks.length, trainer.loggers.length]).toEqual([3, 1]);
  });
});

describe("Lightning's properties", () => {
  test('the loaders and the model', async () => {
    const [trainer, model] = [quietTrainer(), new BoringModel()];
    expect([trainer.model, trainer.trainDataloader, trainer.valDataloaders]).toEqual([
      undefined,
      undefined,
      undefined,
    ]);
    const [train, val, test] = [[torch.ones(1, 32)], { a: [torch.ones(1, 32)] }, [torch.ones(2, 32)]];
    await trainer.fit(model, train, val, {});
    await trainer.test(model, test);
    await trainer.predict(model);
    expect(trainer.model).toBe(model);
    expect(trainer.trainDataloader).toBe(train);
    expect(trainer.valDataloaders).toBe(val);
    expect(trainer.testDataloaders).toBe(test);
    expect(trainer.predictDataloaders).toBeInstanceOf(DataLoader);
  });

  test('the settings and the parts', () => {
    const stoppers = [new EarlyStopping('a'), new EarlyStopping('b')];
    const limits = {
      limitTrainBatches: 0.5,
      limitValBatches: 2,
      limitTestBatches: 3,
      limitPredictBatches: 4,
    };
    const settings = {
      ...limits,
      valCheckInterval: 5,
      numSanityValSteps: 6,
      reloadDataloadersEveryNEpochs: 7,
    };
    const trainer = quietTrainer({ ...settings, precision: 16, callbacks: [callback({}), ...stoppers] });
    expect(trainer).toMatchObject({ ...settings, overfitBatches: 0, barebones: false, deviceIds: [0] });
    expect([trainer.earlyStoppingCallback, trainer.earlyStoppingCallbacks]).toEqual([stoppers[0], stoppers]);
    expect([trainer.scaler?.getScale(), trainer.distributedSamplerKwargs]).toEqual([65536, undefined]);
    expect(quietTrainer({ devices: 2 })).toMatchObject({
      deviceIds: [0, 1],
      scaler: undefined,
      distributedSamplerKwargs: { numReplicas: 2, rank: 0 },
    });
  });

  test.each(['SIGINT', 'SIGTERM'] as const)('evaluating, and receivedSigterm after %s', async (signal) => {
    const seen: boolean[] = [];
    const callbacks = callback({
      onTrainBatchEnd(trainer) {
        seen.push(trainer.evaluating);
        process.listeners(signal).at(-1)?.(signal);
      },
      onValidationStart: (trainer) => void seen.push(trainer.evaluating),
    });
    const trainer = quietTrainer({ callbacks, limitTrainBatches: 1, limitValBatches: 1 });
    await trainer.fit(new BoringModel());
    expect([seen, trainer.receivedSigterm]).toEqual([[false, false, true], signal === 'SIGTERM']);
  });
});
