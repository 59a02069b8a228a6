import path from 'node:path';
import * as fulmen from 'fulmen';
import { BackboneFinetuning, EarlyStopping, LearningRateFinder, LearningRateMonitor } from 'fulmen';
import {
  ModelCheckpoint,
  nn,
  summarize,
  torch,
  type Metrics,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { reference } from '../support/reference';
import { useScratch } from '../support/scratch';
import { MemoryLogger } from '../support/training';
import { filesIn, Net, readCheckpoint, trainerWith } from './fixtures';

type Case<Fields> = { options: object; trainer: TrainerOptions } & Fields;
type Weights = Record<string, Tensor>;

const lightning = reference<{
  names: [string, number, string][];
  timedKey: string;
  checkpoints: Case<{ files: string[]; steps: number[]; paths: string[]; key: string }>[];
  stopping: Case<{ scores: number[]; outcome: number[]; key: string }>[];
  weights: Case<{
    name: 'WeightAveraging';
    norm: boolean;
    weights: Weights;
    rates: number[];
    loss: number;
  }>[];
  searches: Case<{ lr: number[]; loss: number[]; suggestion: number; weights: Weights }>[];
  rates: Case<{ schedule: boolean; rows: Metrics[]; lrs: Record<string, number[]> }>[];
  summaries: Record<string, { modelSize: number }>;
}>('callbacks');

const scratch = useScratch();
const tolerance = { rtol: 1e-4, atol: 1e-6 };
const floats = (model: Net): Weights =>
  Object.fromEntries(Object.entries(model.stateDict()).filter(([, tensor]) => tensor.isFloatingPoint()));

beforeEach(() => void jest.spyOn(console, 'log').mockImplementation());
afterEach(() => jest.restoreAllMocks());

test('numbers in a filename are written as Python writes them', () => {
  const callback = new ModelCheckpoint({ autoInsertMetricName: false });
  const names = lightning.names.map(([spec, x]) => [
    spec,
    x,
    callback.formatCheckpointName({ x }, `{x:${spec}}`).slice(0, -5),
  ]);
  expect(names).toEqual(lightning.names);
});

test('a checkpoint by time has the state key that Lightning gives it', () => {
  expect(new ModelCheckpoint({ trainTimeInterval: { days: 1, minutes: 2 } }).stateKey).toBe(
    lightning.timedKey,
  );
});

test.each(lightning.checkpoints)(
  'ModelCheckpoint keeps the same files with $options, $trainer',
  async (expected) => {
    const callback = new ModelCheckpoint(scratch(), expected.options);
    await trainerWith([callback], { maxEpochs: 8, ...expected.trainer }).fit(new Net());
    const files = filesIn(scratch());
    const steps = await Promise.all(
      files.map(async (name) => (await readCheckpoint(scratch(name))).global_step),
    );
    const paths = [callback.bestModelPath, callback.kthBestModelPath].map((file) => path.basename(file));
    expect({ ...expected, files, steps, paths, key: callback.stateKey }).toEqual(expected);
  },
);

test.each(lightning.stopping)(
  'EarlyStopping stops at the same step with $options, $trainer',
  async (expected) => {
    const callback = new EarlyStopping('score', expected.options);
    const { steps } = await trainerWith([callback], { maxEpochs: 12, ...expected.trainer }).fit(
      new Net({ scores: expected.scores }),
    );
    expect([steps, callback.stoppedEpoch, callback.waitCount, callback.stoppingReason]).toEqual(
      expected.outcome,
    );
    expect(callback.stateKey).toBe(expected.key);
  },
);

test.each(lightning.weights)('$name ends with the same weights with $options', async (expected) => {
  const { name, options, norm } = expected;
  const model = new Net({ norm });
  const trainer = trainerWith([new fulmen[name](options)], { maxEpochs: 6, ...expected.trainer });
  const { metrics } = await trainer.fit(model);
  assertClose(floats(model), expected.weights, tolerance);
  // To measure batch norms after SWA, Lightning counts one more epoch, with its scheduler step and validation.
  if (norm && 'swaLrs' in options) return;
  assertClose(
    trainer.optimizers[0].paramGroups.map(({ lr }) => lr),
    expected.rates,
    tolerance,
  );
  assertClose(metrics.val_loss, expected.loss, tolerance);
});

test.each(lightning.searches)('LearningRateFinder suggests the same rate with $options', async (expected) => {
  const [finder, model] = [new LearningRateFinder(expected.options), new Net({ schedule: false })];
  await trainerWith([finder], { limitValBatches: 0 }).fit(model);
  assertClose(finder.optimalLr?.results, { lr: expected.lr, loss: expected.loss }, { rtol: 1e-3, atol: 0 });
  expect(model.lr).toBeCloseTo(expected.suggestion, 12);
  assertClose(floats(model), expected.weights, tolerance);
});

test.each(lightning.rates)('LearningRateMonitor logs the same rows with $options', async (expected) => {
  const [logger, monitor] = [new MemoryLogger(), new LearningRateMonitor(expected.options)];
  const trainer = trainerWith([new BackboneFinetuning(1), monitor], {
    maxEpochs: 3,
    logger,
    logEveryNSteps: 3,
  });
  await trainer.fit(new Net({ schedule: expected.schedule }));
  expect(logger.rows.filter((row) => !('score' in row))).toEqual(expected.rows);
  expect(monitor.lrs).toEqual(expected.lrs);
});

test.each([1, -1])('a summary to depth %d has the same counts and shapes', (depth) => {
  const model = new Net({ norm: true });
  model.exampleInputArray = torch.zeros([5, 3]);
  model.registerParameter('scale', new nn.Parameter(torch.ones([1500]), false));
  model.getSubmodule('backbone.1').eval();
  const { modelSize, ...expected } = lightning.summaries[depth];
  const summary = summarize(model, depth);
  expect(summary).toMatchObject(expected);
  expect(summary.modelSize).toBeCloseTo(modelSize, 9);
  expect(model.modules().filter(({ training }) => !training)).toHaveLength(1);
});
