import { DataLoader, type Tensor, type TrainerOptions, type TrainingData } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const inScratch = useScratch();
const warnings = useWarnings();
const SAMPLES = Array.from({ length: 23 }, (_, i) => i);

class Recorder extends BoringModel {
  batches: number[][] = [];

  override trainingStep(batch: unknown): Tensor {
    this.batches.push(([batch].flat()[0] as Tensor).tolist<number[]>());
    return this.parameters()[0].sum();
  }
}

/** Fits until `maxSteps`, from the last call's checkpoint if `resumes`, and gives the batches. */
async function train(data: TrainingData, options: TrainerOptions, resumes = true): Promise<number[][]> {
  const [model, trainer] = [new Recorder(), quietTrainer({ limitValBatches: 0, ...options })];
  await trainer.fit(model, data, { ckptPath: resumes ? inScratch('run.ckpt') : null });
  await trainer.saveCheckpoint(inScratch('run.ckpt'));
  return model.batches;
}

class Counter {
  at = 0;
  next = (): IteratorResult<number> =>
    this.at < 23 ? { value: this.at++ } : { done: true, value: undefined };
  stateDict = (): number => this.at;
  loadStateDict = (at: number): void => void (this.at = at);
}

const loaders: Record<string, (batchSize: number) => TrainingData> = {
  shuffled: (batchSize) => new DataLoader(SAMPLES, { batchSize, shuffle: true, seed: 1 }),
  'a stream': (batchSize) => new DataLoader(() => SAMPLES.values(), { batchSize }),
  'a stream with state': (batchSize) =>
    new DataLoader(() => ({ [Symbol.iterator]: () => new Counter() }), { batchSize }),
  'beside a shorter loader': (batchSize) => [
    new DataLoader(SAMPLES, batchSize),
    new DataLoader([1, 2], batchSize),
  ],
};

describe.each(Object.entries(loaders))('%s', (_, loader) => {
  test.each([
    [4, 2, 3],
    [2, 5, 4],
    [3, 8, 1],
    [5, 3, 4],
  ])('batches of %d and then %d see each sample once, in order', async (first, second, maxSteps) => {
    const whole = await train(loader(first), { maxEpochs: 2 }, false);
    const before = await train(loader(first), { maxSteps }, false);
    const after = await train(loader(second), { maxEpochs: 2 });
    expect([...before, ...after].flat()).toEqual(whole.flat());
    expect(after[0]).toHaveLength(second - ((first * maxSteps) % second));
    expect(warnings.filter((warning) => !warning.includes('no stateDict()'))).toEqual([]);
  });

  test('a checkpoint taken before the short batch keeps the place', async () => {
    const whole = await train(loader(3), {}, false);
    const before = await train(loader(3), { maxSteps: 1 }, false);
    const saver = callback({
      onTrainBatchStart: (trainer) => trainer.saveCheckpoint(inScratch('inside.ckpt')),
    });
    await train(loader(8), { maxSteps: 2, callbacks: saver });
    const model = new Recorder();
    await quietTrainer({ limitValBatches: 0 }).fit(model, loader(2), { ckptPath: inScratch('inside.ckpt') });
    expect([...before, ...model.batches].flat()).toEqual(whole.flat());
  });
});

test('ranks go on from the same sample under another size and count', () => {
  const read = (batchSize: number, worldSize: number) =>
    Array.from({ length: worldSize }, (_, rank) =>
      new DataLoader(SAMPLES, batchSize).feed({ rank, worldSize }),
    );
  const [saved] = read(2, 3);
  const epoch = saved.open(0);
  for (let i = 0; i < 2; i++) void epoch.next();
  const firsts = read(4, 2).map((feed) => {
    feed.loadStateDict(saved.stateDict());
    return (feed.open(0).next() as { indices: number[] }).indices;
  });
  expect(firsts).toEqual([
    [12, 14],
    [13, 15],
  ]);
});

test('where the place cannot be found, there is a warning', async () => {
  const bySampler = (...batchSampler: number[][]): DataLoader => new DataLoader(SAMPLES, { batchSampler });
  await train(bySampler([0], [1], [2], [3]), { maxSteps: 1 }, false);
  await train(bySampler([0, 1], [2, 3]), {});

  const [model, trainer] = [new Recorder(), quietTrainer({ limitValBatches: 0, maxSteps: 2 })];
  await trainer.fit(model, new DataLoader(SAMPLES, 4));
  trainer.maxSteps = -1;
  await trainer.fit(model, new DataLoader(SAMPLES, 8));
  expect(warnings).toEqual([
    expect.stringMatching(/had 4 batches, and now has 2.*missed or repeated/),
    expect.stringMatching(/had 6 batches, and now has 3.*after batch 2/),
  ]);
});
