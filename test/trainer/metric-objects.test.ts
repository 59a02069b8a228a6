import { Callback, LightningModule, metrics, nn, optim, torch } from 'fulmen';
import type { LogOptions, Tensor, TrainerOptions } from 'fulmen';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const scratch = useScratch();
const warnings = useWarnings();
const EPOCH: LogOptions = { onStep: false, onEpoch: true };

/** Adds each batch, a number, to one metric in every stage, and logs that under the stage's name. */
class Summing extends LightningModule {
  weight = new nn.Parameter(torch.zeros([1]));
  total: metrics.SumMetric = new metrics.SumMetric();

  add(name: string, value: number): void {
    this.total.update(value);
    this.log(name, this.total, EPOCH);
  }
  override trainingStep(value: number): Tensor {
    this.add('train', value);
    return this.weight.sum();
  }
  override validationStep(value: number): void {
    this.add('val', value);
  }
  override testStep(value: number): void {
    this.add('test', value);
  }
  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: 0.1 });
  }
}

const LOADERS = { a: [1, 2], b: [10, 20], c: [100] };
const valuesOf = (results: object[]): unknown[] => results.flatMap(Object.values);

/** Trains, saves after the third batch, and gives the metrics of a new model that resumes from there. */
async function resumed(make: () => Summing, options: TrainerOptions = {}, own = (): Callback[] => []) {
  const saver = callback({
    async onTrainBatchEnd(trainer) {
      if (trainer.globalStep === 3) await trainer.saveCheckpoint(scratch('a.ckpt'));
    },
  });
  const train = [1, 2, 4, 8];
  await quietTrainer({ ...options, callbacks: [...own(), saver] }).fit(make(), train, [100]);
  const trainer = quietTrainer({ ...options, callbacks: own() });
  return (await trainer.fit(make(), train, [100], { ckptPath: scratch('a.ckpt') })).metrics;
}

describe('a logged metric that several loaders update', () => {
  test("gives each loader's own value", async () => {
    expect(valuesOf(await quietTrainer().test(new Summing(), LOADERS))).toEqual([3, 30, 100]);
    expect(warnings).toEqual([]);
  });

  test('is pooled under a name that asks for it', async () => {
    const model = new Summing();
    model.onTestBatchEnd = () => model.log('all', model.total, { addDataloaderIdx: false });
    const [first] = await quietTrainer().test(model, LOADERS);
    expect([first, warnings]).toEqual([{ 'test/dataloader_idx_0': 3, all: 133 }, []]);
  });

  test("holds all loaders' updates in the epoch's end hook", async () => {
    const model = new Summing();
    model.onTestEpochEnd = () => model.log('all', model.total.compute());
    expect((await quietTrainer().test(model, LOADERS))[0].all).toBe(133);
  });

  test('warns if it has state of its own that cannot be set aside', async () => {
    class Custom extends metrics.SumMetric {
      seen = 0;
      override reset(): void {
        super.reset();
        this.seen = 0;
      }
    }
    await quietTrainer().test(Object.assign(new Summing(), { total: new Custom() }), LOADERS);
    expect(warnings).toEqual([expect.stringContaining('total has updates from several loaders')]);
  });
});

describe('a metric that training and validation update', () => {
  test.each([undefined, 2])(
    'gives each its own value, with valCheckInterval %s',
    async (valCheckInterval) => {
      const trainer = quietTrainer({ maxEpochs: 2, valCheckInterval });
      const result = await trainer.fit(new Summing(), [1, 2, 4, 8], { a: [100], b: [200, 300] });
      expect(result.metrics).toEqual({ train: 15, 'val/dataloader_idx_0': 100, 'val/dataloader_idx_1': 500 });
      expect(warnings).toEqual([]);
    },
  );

  test('resumes inside an epoch to the same values', async () => {
    expect(await resumed(() => new Summing(), { valCheckInterval: 2 })).toEqual({ train: 15, val: 100 });
  });

  test('warns where its own compute() pools them', async () => {
    const model = new Summing();
    model.add = (_name, value) => model.total.update(value);
    model.onValidationEpochEnd = () => {
      model.total.compute();
      model.total.reset();
    };
    await quietTrainer({ maxEpochs: 2 }).fit(model, [1], [2]);
    expect(warnings).toEqual([expect.stringContaining('total has updates from train and validate')]);
  });

  test("does not warn where only each batch's value is used", async () => {
    const model = new Summing();
    model.add = (name, value) => model.log(name, model.total.forward(value));
    await quietTrainer().fit(model, [1], [2]);
    expect(warnings).toEqual([]);
  });
});

test("a validation hook still sees what training has added to training's own metric", async () => {
  const model = new Summing();
  model.validationStep = () => model.log('seen', model.total.compute());
  expect((await quietTrainer().fit(model, [1, 2], [0])).metrics).toEqual({ train: 3, seen: 3 });
});

test('a metric that an earlier run left updates in warns', async () => {
  const model = new Summing();
  model.total.update(1);
  await quietTrainer().test(model, [1]);
  expect(warnings).toEqual([expect.stringContaining('updates from an earlier run and test')]);
});

describe('a checkpoint inside an epoch', () => {
  class Box {
    constructor(readonly inside: unknown) {}
  }
  /** A model that reaches its metric through a closure, and also keeps it where `place` puts it. */
  const keeping = (place: (metric: unknown) => unknown, metric = new metrics.SumMetric()): Summing => {
    const model = Object.assign(new Summing(), { kept: place(metric), validationStep() {} });
    model.add = (name, value) => (metric.update(value), model.log(name, metric, EPOCH));
    return model;
  };

  test.each<[string, (metric: unknown) => unknown]>([
    ['a Map', (metric) => new Map([['a', metric]])],
    ['a Map with objects as keys', (metric) => new Map([[{}, metric]])],
    ['a Set', (metric) => new Set([1, metric])],
    ['deeply nested fields', (metric) => ({ a: [{ b: new Map([[1, [metric]]]) }] })],
    ["an instance of the user's class", (metric) => new Box(metric)],
    ['an object that also holds much data', (metric) => ({ data: Array(1e6).fill([1]), metric })],
    [
      'a long list of metrics',
      (metric) => [...Array.from({ length: 300 }, () => new metrics.MaxMetric()), metric],
    ],
  ])('holds a metric in %s', async (_place, place) => {
    expect(await resumed(() => keeping(place))).toEqual({ train: 15 });
  });

  test("holds a callback's metric", async () => {
    class Counting extends Callback {
      batches = new metrics.SumMetric();
      override onTrainBatchStart(_trainer: unknown, module: LightningModule): void {
        this.batches.update(1);
        module.log('batches', this.batches, EPOCH);
      }
    }
    expect(
      (
        await resumed(
          () => new Summing(),
          {},
          () => [new Counting()],
        )
      ).batches,
    ).toBe(4);
  });

  test('warns on resuming of a metric that it could not reach', async () => {
    await resumed(() => keeping(() => null));
    expect(warnings).toEqual([expect.stringContaining("'train' covers only the rest of this epoch")]);
  });
});
