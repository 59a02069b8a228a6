import { DDPSpawnStrategy, LearningRateFinder, optim, Tuner } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { callback, MemoryLogger, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { lineRun } from './fixtures/line';

const warnings = useWarnings();
beforeEach(() => void jest.spyOn(console, 'log').mockImplementation(() => {}));
afterEach(() => jest.restoreAllMocks());

test('lrFind finds what the callback finds, and the fit after it is the same', async () => {
  const finder = new LearningRateFinder(1e-4, 1, 30);
  const [expected, sameData] = lineRun(1e-6);
  await quietTrainer({ callbacks: finder }).fit(expected, sameData);

  const [logger, onFitStart] = [new MemoryLogger(), jest.fn()];
  const trainer = quietTrainer({ logger, minEpochs: 1, callbacks: callback({ onFitStart }) });
  const [model, data] = lineRun(1e-6);
  const before = model.net.weight.tolist();
  const found = await new Tuner(trainer).lrFind(model, data, { minLr: 1e-4, numTraining: 30 });
  expect([found?.results, model.hparams.lr]).toEqual([finder.optimalLr?.results, expected.hparams.lr]);
  expect(model.hparams.lr).toBeGreaterThan(1e-4);
  expect([model.net.weight.tolist(), trainer.state.status]).toEqual([before, 'initializing']);
  expect([logger.status, onFitStart.mock.calls]).toEqual([undefined, []]);

  await trainer.fit(model, data);
  expect(model.net.weight.tolist()).toEqual(expected.net.weight.tolist());
});

test("it takes Lightning's positions, and can leave the rate alone", async () => {
  const [model, data] = lineRun(0.5);
  const tuner = new Tuner(quietTrainer());
  const found = await tuner.lrFind(model, data, null, null, null, 'fit', 0.01, 0.1, 5, 'linear', null, false);
  expect([found?.results.lr.length, found?.results.lr[0], model.hparams.lr]).toEqual([5, 0.01, 0.5]);
  await expect(tuner.lrFind(model, { method: 'test' as never })).rejects.toThrow("'method' is not available");
  expect(() => new Tuner({} as never)).toThrow('expected a Trainer');
});

test('a fast development run finds nothing and trains nothing', async () => {
  const [model, data] = lineRun(0.5);
  const before = model.net.weight.tolist();
  expect(await new Tuner(quietTrainer({ fastDevRun: true })).lrFind(model, data)).toBeUndefined();
  expect([model.net.weight.tolist(), warnings]).toEqual([before, [expect.stringContaining('no search')]]);
});

test('it searches on spawned ranks, and leaves their strategy fit to train', async () => {
  const [model, data] = lineRun(1e-6);
  const trainer = quietTrainer({ strategy: new DDPSpawnStrategy(), devices: 2 });
  const found = await new Tuner(trainer).lrFind(model, data, { minLr: 1e-4, numTraining: 20 });
  expect(model.hparams.lr).toBe(found?.suggestion());
  expect((await trainer.fit(model, data)).steps).toBe(4);
}, 120_000);

const { CosineAnnealingLR, CyclicLR, LinearLR, OneCycleLR, SequentialLR } = optim.lrScheduler;

test.each<[string, (optimizer: optim.Optimizer, lr: number) => optim.lrScheduler.LRScheduler]>([
  ['OneCycleLR', (optimizer, lr) => new OneCycleLR(optimizer, lr, 8)],
  ['CyclicLR', (optimizer, lr) => new CyclicLR(optimizer, lr / 10, lr, 3)],
  [
    'a warm-up and a decay',
    (optimizer) =>
      new SequentialLR(optimizer, [new LinearLR(optimizer), new CosineAnnealingLR(optimizer, 5)], [3]),
  ],
])(
  'under %s, the callback trains at the rates of a fit that starts from its suggestion',
  async (_, schedule) => {
    async function ratesOf(lr: number, finders: LearningRateFinder[]): Promise<number[]> {
      const [model, data] = lineRun(lr);
      const optimizer = new optim.SGD(model.parameters(), { lr, momentum: 0.5 });
      const lrScheduler = { scheduler: schedule(optimizer, lr), interval: 'step' };
      Object.assign(model, { configureOptimizers: () => ({ optimizer, lrScheduler }) });
      const rates: number[] = [];
      const watcher = callback({ onTrainBatchStart: () => void rates.push(optimizer.paramGroups[0].lr) });
      await quietTrainer({ callbacks: [...finders, watcher] }).fit(model, data);
      return rates;
    }
    const finder = new LearningRateFinder(1e-4, 1, 30);
    const rates = await ratesOf(1e-6, [finder]);
    assertClose(rates, await ratesOf(finder.optimalLr!.suggestion()!, []), { rtol: 1e-12, atol: 0 });
  },
);
