import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataLoader, DistributedSampler, LightningModule, nn, optim, seedEverything } from 'fulmen';
import { Subset, torch, WeightedRandomSampler, type DataLoaderOptions, type FeedState } from 'fulmen';
import { type StreamContext, type Tensor, type TrainerOptions, type TrainingData } from 'fulmen';
import { collect, range, take } from '../support/data';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const inScratch = useScratch();
useWarnings();
beforeEach(() => seedEverything(1));

const noise = (): Tensor => torch.rand([], { dtype: 'float64' });
const noisy = (length: number) => ({ length, get: noise });
const loaderOf = (length: number, options: DataLoaderOptions = {}) => new DataLoader(noisy(length), options);
const repeatsIn = (values: unknown[]): number => values.length - new Set(values).size;

class Recorder extends LightningModule {
  weight = new nn.Parameter(torch.zeros([]));
  /** The values of each step's batch, a list for each loader. */
  steps: number[][][] = [];

  override trainingStep(batch: Tensor | Tensor[]): Tensor {
    this.steps.push([batch].flat().map((values) => values.tolist<number[]>()));
    return this.weight.sum();
  }

  override validationStep = (batch: Tensor): void => void this.trainingStep(batch);
  override testStep = this.validationStep;
  override configureOptimizers = () => new optim.SGD(this.parameters(), { lr: 0 });
}

async function fit(
  train: TrainingData,
  options: TrainerOptions = {},
  val?: TrainingData,
): Promise<number[][][]> {
  const model = new Recorder();
  await quietTrainer(options).fit(model, train, val);
  return model.steps;
}

function* noiseStream(): Generator<Tensor> {
  for (let i = 0; i < 3; i++) yield noise();
}

describe('no random number comes twice', () => {
  const getItems = (indices: number[]): Tensor[] => indices.map(noise);
  const collateFn = (): Tensor => noise().view([1]);

  test.each<[string, () => TrainingData]>([
    [
      'a weighted sampler',
      () => loaderOf(3, { batchSize: 4, sampler: new WeightedRandomSampler([9, 1, 1], 24) }),
    ],
    [
      'a batch sampler that repeats',
      () =>
        loaderOf(2, {
          batchSampler: [
            [0, 0],
            [0, 1],
            [0, 0],
          ],
        }),
    ],
    ['a subset that repeats', () => new DataLoader(new Subset(noisy(2), [1, 1, 0, 1]))],
    [
      'getItems',
      () =>
        new DataLoader(
          { ...noisy(2), getItems },
          {
            batchSampler: [
              [0, 1],
              [0, 1],
            ],
          },
        ),
    ],
    ['two loaders', () => [loaderOf(4), loaderOf(4)]],
    ['laps of a dataset', () => [loaderOf(9), loaderOf(2)]],
    ['laps of a loader with its own seed', () => [loaderOf(9), loaderOf(2, { seed: 5 })]],
    ['laps of a stream', () => [loaderOf(9), new DataLoader(noiseStream)]],
    ['laps of a collateFn', () => [loaderOf(9), new DataLoader(range(2), { collateFn })]],
    ['draws after an await', () => new DataLoader({ length: 6, get: () => sleep(1).then(noise) }, 2)],
  ])('with %s', async (_, data) => {
    expect(repeatsIn((await fit(data(), { maxEpochs: 2 })).flat(2))).toBe(0);
  });

  test('across splits, the sanity check and the validations of one epoch', async () => {
    const [model, trainer, loader] = [new Recorder(), quietTrainer({ valCheckInterval: 2 }), loaderOf(6)];
    await trainer.fit(model, loader, [loader, loader]);
    await trainer.test(model, loader, { ckptPath: null });
    expect([model.steps.length, repeatsIn(model.steps.flat(2))]).toEqual([4 + 6 + 36 + 6, 0]);
  });

  test.each([
    ['padded shares', {}, true],
    ['a DistributedSampler that pads', { sampler: new DistributedSampler(range(4)) }, true],
    ['whole batches that are dealt out twice', { batchSampler: [[0], [1]] }, true],
    ['ranks that all read everything', {}, false],
  ])('across ranks, with %s', async (_, options, shard) => {
    const ranks = range(3).map((rank) => take(loaderOf(4, options).feed({ rank, worldSize: 3, shard }), 0));
    expect(repeatsIn((await Promise.all(ranks)).flat(2))).toBe(0);
  });

  test('in loaders that are made anew and iterated by hand', async () => {
    const passes = [await collect(loaderOf(3)), await collect(loaderOf(3)), await collect(loaderOf(3))];
    expect(repeatsIn(passes.flat(2))).toBe(0);
  });
});

test('loaders that are iterated by hand repeat after the same seed', async () => {
  const read = async (): Promise<unknown> => {
    seedEverything(4);
    return [await collect(loaderOf(3)), await collect(loaderOf(3))];
  };
  expect(await read()).toEqual(await read());
});

test('a sample draws the same after an await as before it', async () => {
  const late = new DataLoader({ length: 6, get: (i: number) => sleep(i % 3).then(noise) }, { seed: 2 });
  expect(await collect(late)).toEqual(await collect(loaderOf(6, { seed: 2 })));
});

test('a Node stream that reads ahead draws the same however it is timed', async () => {
  async function* slowly(pause: number): AsyncGenerator<Tensor> {
    for (let i = 0; i < 20; i++) yield sleep(i % pause).then(noise);
  }
  const read = (pause: number) =>
    collect(new DataLoader(() => Readable.from(slowly(pause)), { seed: 1, prefetchFactor: pause - 1 }));
  const [before, first] = [torch.getRngState(), await read(1)];
  expect([await read(4), repeatsIn(first.flat()), torch.getRngState().equal(before)]).toEqual([
    first,
    0,
    true,
  ]);
});

test('overfitting goes on from the end of an epoch', async () => {
  const options = { overfitBatches: 2, maxEpochs: 2 };
  const callbacks = callback({ onTrainEpochEnd: (t) => t.saveCheckpoint(inScratch(`${t.globalStep}.ckpt`)) });
  const [whole, resumed] = [await fit(loaderOf(2), { ...options, callbacks }), new Recorder()];
  await quietTrainer(options).fit(resumed, loaderOf(2), { ckptPath: inScratch('2.ckpt') });
  expect(resumed.steps).toEqual(whole.slice(2));
});

test('ranks draw for repeated samples what one process with a larger batch does', async () => {
  const feed = (batchSize: number, rank: number, worldSize: number) =>
    loaderOf(2, { batchSize, sampler: [0, 0, 1, 0, 1, 1, 0, 0] }).feed({ rank, worldSize });
  const ranks = [await take(feed(2, 0, 2), 0), await take(feed(2, 1, 2), 0)];
  expect(ranks.flat(2).sort()).toEqual((await take(feed(4, 0, 1), 0)).flat().sort());
});

describe('the order', () => {
  const shuffled = (options: DataLoaderOptions = { shuffle: true }) =>
    new DataLoader(range(12), { batchSize: 12, ...options });
  const bySeed = ({ seed }: StreamContext): number[] => [seed % 2 ** 20];

  test.each<[string, () => DataLoader<number, unknown>]>([
    ['a shuffle', () => shuffled()],
    ['a DistributedSampler', () => shuffled({ sampler: new DistributedSampler(range(12)) })],
    ["a stream's seed", () => new DataLoader(bySeed)],
  ])('of %s differs from lap to lap', async (_, short) => {
    const steps = await fit([new DataLoader(range(4)), short()], { limitTrainBatches: 4 });
    expect(new Set(steps.map(([, lap]) => lap.join())).size).toBe(4);
  });

  test('of two loaders differs', async () => {
    const [[first, second]] = await fit([shuffled(), shuffled()]);
    expect(first).not.toEqual(second);
  });

  test('of two loaders with one seed is the same', async () => {
    const [[first, second]] = await fit(range(2).map(() => shuffled({ shuffle: true, seed: 3 })));
    expect(first).toEqual(second);
  });
});

test('a position that has no version goes on with the streams that it was saved under', async () => {
  const feed = loaderOf(2, { sampler: [1, 1, 1] }).feed();
  const old: FeedState = { seed: 1, epoch: 0, batches: 1, worldSize: 1, stream: null };
  feed.loadStateDict(old);
  const later = loaderOf(2, { sampler: [1, 1, 1] }).feed();
  later.loadStateDict(feed.stateDict());
  const [[first]] = await take(loaderOf(2, { sampler: [1] }).feed({ seed: 1 }), 0);
  expect((await take(later, 0)).flat()).toEqual([first, first]);
});

describe('a second fit inside an epoch', () => {
  class Rows {
    row = 0;
    stateDict = () => ({ row: this.row });
    loadStateDict = ({ row }: { row: number }) => void (this.row = row);

    *[Symbol.iterator](): Generator<Tensor> {
      while (this.row < 6) yield noise().add(this.row++);
    }
  }

  async function twice(first: DataLoader<unknown, unknown>, second = first): Promise<number[][][]> {
    const [model, trainer] = [new Recorder(), quietTrainer({ maxSteps: 2 })];
    await trainer.fit(model, first);
    trainer.maxSteps = 4;
    await trainer.fit(model, second);
    return model.steps;
  }

  test.each<[string, () => DataLoader<unknown, unknown>]>([
    ['a dataset with state', () => new DataLoader(new Rows())],
    ['an opened stream with state', () => new DataLoader(() => new Rows())],
  ])('goes on in %s', async (_, loader) => {
    expect(await twice(loader())).toEqual(await fit(loader(), { maxSteps: 4 }));
  });

  test('reads another stream from its start', async () => {
    const steps = await twice(new DataLoader(new Rows()), new DataLoader(new Rows()));
    expect(steps.flat(2).map(Math.floor)).toEqual([0, 1, 0, 1]);
  });

  test('draws new numbers in a stream with no state', async () => {
    expect(new Set((await twice(new DataLoader(noiseStream))).flat(2)).size).toBe(4);
  });
});

describe('a loader that starts again within an epoch resumes from every step', () => {
  /** Its rows tell how many passes it has finished. */
  class Passes {
    state = { row: 0, passes: 0 };
    constructor(readonly rows: number) {}
    stateDict = () => ({ ...this.state });
    loadStateDict = (state: Passes['state']) => void (this.state = state);

    *[Symbol.iterator](): Generator<Tensor> {
      while (this.state.row < this.rows) yield noise().add(this.state.passes * 100 + this.state.row++);
      this.state = { row: 0, passes: this.state.passes + 1 };
    }
  }

  test.each<[string, () => DataLoader<unknown, unknown>]>([
    [
      'a weighted sampler',
      () => loaderOf(2, { batchSize: 2, sampler: new WeightedRandomSampler([9, 1], 3) }),
    ],
    ['a stream with a short last batch', () => new DataLoader(noiseStream, 2)],
    [
      'a stream that drops its last batch',
      () => new DataLoader(noiseStream, { batchSize: 2, dropLast: true }),
    ],
    ['a dataset with state and a short last batch', () => new DataLoader(new Passes(3), 2)],
    ['a dataset with state and whole batches', () => new DataLoader(new Passes(4), 2)],
    ['an opened stream with state', () => new DataLoader(() => new Passes(3), 2)],
  ])('%s', async (_, short) => {
    const data = (): TrainingData => [new DataLoader(() => range(5)), short()];
    const whole = await fit(data(), { maxEpochs: 2 });
    expect(whole).toHaveLength(10);
    for (const maxSteps of range(9).map((step) => step + 1)) {
      seedEverything(1);
      const [before, after, first] = [
        new Recorder(),
        new Recorder(),
        quietTrainer({ maxEpochs: 2, maxSteps }),
      ];
      await first.fit(before, data());
      await first.saveCheckpoint(inScratch('run.ckpt'));
      seedEverything(2);
      await quietTrainer({ maxEpochs: 2 }).fit(after, data(), { ckptPath: inScratch('run.ckpt') });
      expect([maxSteps, ...before.steps, ...after.steps]).toEqual([maxSteps, ...whole]);
    }
  });
});
