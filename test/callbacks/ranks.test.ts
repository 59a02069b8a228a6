import { EarlyStopping, EMAWeightAveraging, LearningRateFinder, LearningRateMonitor } from 'fulmen';
import { AsyncCheckpointIO, ModelCheckpoint, ModelSummary, StochasticWeightAveraging, Timer } from 'fulmen';
import { useScratch } from '../support/scratch';
import { Checking, Disagreeing, filesIn, SlowIO, trainerWith } from './fixtures';

const scratch = useScratch();
const twoRanks = { strategy: 'ddp_spawn', devices: 2 } as const;

beforeEach(() => void jest.spyOn(console, 'log').mockImplementation());
afterEach(() => jest.restoreAllMocks());

test("ranks that see different metrics keep rank 0's best files, and stop together when one wants to", async () => {
  const saver = new ModelCheckpoint(scratch(), '{epoch}-{score:d}', 'score', {
    saveTopK: 2,
    saveLast: 'link',
  });
  const stopper = new EarlyStopping('score', { patience: 3 });
  const callbacks = [saver, stopper, new EMAWeightAveraging(), new ModelSummary(), new Timer({ hours: 1 })];
  const { epochs } = await trainerWith(callbacks, { ...twoRanks, maxEpochs: 9 }).fit(new Disagreeing());
  expect([epochs, stopper.waitCount]).toEqual([4, 1]);
  expect(filesIn(scratch())).toEqual(['epoch=1-score=1.ckpt', 'epoch=2-score=0.ckpt', 'last.ckpt']);
});

test('ranks search for a rate and measure batch norms together', async () => {
  const [model, monitor] = [new Disagreeing({ norm: true }), new LearningRateMonitor()];
  const callbacks = [new LearningRateFinder(1e-3, 0.5, 15), new StochasticWeightAveraging(0.05, 2), monitor];
  await trainerWith(callbacks, { ...twoRanks, maxEpochs: 3, logger: true, defaultRootDir: scratch() }).fit(
    model,
  );
  expect(model.lr).not.toBe(0.1);
  expect(monitor.lrs['lr-SGD'][0]).toBe(model.lr);
  expect(model.stateDict()['backbone.1.num_batches_tracked'].item()).toBe(2);
});

test('a checkpoint that is written in the background is there for every rank when training ends', async () => {
  const model = new Checking();
  const plugins = new AsyncCheckpointIO(new SlowIO());
  await trainerWith([new ModelCheckpoint(scratch())], { ...twoRanks, maxEpochs: 1, plugins }).fit(model);
  expect(model.found).toEqual([true, true]);
});
