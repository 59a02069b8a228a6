import { PassThrough } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataLoader, seedEverything, torch, type FitResult, type Trainer } from 'fulmen';
import type { Tensor, TrainerOptions, TrainingData } from 'fulmen';
import { inProcess } from '../support/node';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { Model, never, OwnShare, rows, stream } from './fixtures/stalling';

const inScratch = useScratch();
const warnings = useWarnings();

type Data = [train: TrainingData, val?: TrainingData];

function seededModel(): Model {
  seedEverything(1);
  return new Model();
}

/** Fits on data that stalls, and aborts when `isStalled`. */
async function stop(
  model: Model,
  [train, val]: Data,
  options: TrainerOptions,
  isStalled: (trainer: Trainer) => boolean,
): Promise<FitResult> {
  const controller = new AbortController();
  const trainer = quietTrainer({ enableCheckpointing: true, defaultRootDir: inScratch(), ...options });
  const running = trainer.fit(model, train, val, { signal: controller.signal });
  while (!isStalled(trainer) && trainer.state.status === 'running') await sleep(10);
  // Synchronous steps give the event loop a turn too, and the loop has yet to come to its wait then.
  await sleep(300);
  controller.abort();
  return running;
}

/** Stops a run where it stalls, resumes it on `healthy` data, and compares it with one that never stalled. */
async function stopAndResume(stalling: Data, healthy: () => Data, options: TrainerOptions, steps: number) {
  const isStalled = (trainer: Trainer): boolean =>
    steps === 0 ? trainer.sanityChecking : trainer.globalStep === steps;
  const result = await stop(seededModel(), stalling, options, isStalled);
  const [resumed, whole] = [new Model(), seededModel()];
  await quietTrainer(options).fit(whole, healthy()[0], healthy()[1]);
  await quietTrainer(options).fit(resumed, healthy()[0], healthy()[1], { ckptPath: result.checkpointPath });
  expect([result.status, result.steps, resumed.layer.weight.tolist()]).toEqual([
    'stopped',
    steps,
    whole.layer.weight.tolist(),
  ]);
}

describe('an abort ends fit with a checkpoint that resumes exactly, while it waits', () => {
  const validating = { valCheckInterval: 4, numSanityValSteps: 0 };

  test.each<[string, Data, () => Data, TrainerOptions, number]>([
    ['for a dataset inside a window', [rows({ row: 5 })], () => [rows()], { accumulateGradBatches: 2 }, 2],
    ['for a stream', [stream({ row: 4 })], () => [stream()], {}, 3],
    ['for a worker', [stream({ row: 4 }, 1)], () => [stream()], {}, 3],
    ['for validation data', [rows(), stream({ row: 3 })], () => [rows(), stream()], validating, 4],
    ['in the sanity check', [rows(), rows({ row: 1 })], () => [rows(), rows()], {}, 0],
  ])('%s', (_, stalling, healthy, options, steps) => stopAndResume(stalling, healthy, options, steps));

  test('for the loaders of a later epoch', async () => {
    const model = seededModel();
    model.trainDataloader = () => (model.currentEpoch === 1 ? never() : rows());
    const options = { maxEpochs: 2, reloadDataloadersEveryNEpochs: 1 };
    const { checkpointPath } = await stop(model, [null as never], options, (t) => t.currentEpoch === 1);
    const [resumed, whole] = [new Model(), seededModel()];
    await quietTrainer(options).fit(whole, rows());
    await quietTrainer(options).fit(resumed, rows(), { ckptPath: checkpointPath });
    expect(resumed.layer.weight.tolist()).toEqual(whole.layer.weight.tolist());
  });
});

test.each(['prepareData', 'setup', 'trainDataloader'])(
  'an abort ends a fit that waits in %s',
  async (hook) => {
    const model = Object.assign(new Model(), { trainDataloader: () => rows() }, { [hook]: never });
    const result = await stop(model, [null as never], {}, () => true);
    expect(result).toMatchObject({ status: 'stopped', steps: 0, checkpointPath: undefined });
  },
);

test('data that is only slow still closes its window after an abort', async () => {
  const controller = new AbortController();
  const slow = new DataLoader({ length: 8, get: () => sleep(60, torch.ones([2])) }, { prefetchFactor: 0 });
  const callbacks = callback({ onTrainBatchEnd: () => controller.abort() });
  const trainer = quietTrainer({ accumulateGradBatches: 3, callbacks });
  expect((await trainer.fit(new Model(), slow, { signal: controller.signal })).steps).toBe(1);
});

test('a stop closes a cursor that is stuck in a read', async () => {
  const cursor = { next: never, return: never, close: jest.fn() };
  await stop(new Model(), [new DataLoader(() => cursor)], {}, () => true);
  expect(cursor.close).toHaveBeenCalledTimes(1);
});

test.each(['validate', 'test', 'predict'] as const)('an abort rejects a %s that waits', async (method) => {
  const signal = AbortSignal.timeout(100);
  const queue = new DataLoader(() => new PassThrough({ objectMode: true }));
  await expect(quietTrainer()[method](new Model(), queue, { signal })).rejects.toThrow(/timeout/);
});

test('a process with nothing else to do stays until SIGTERM has stopped its fit', () => {
  const status = inProcess(async ({ DataLoader, LightningModule, nn, optim, Trainer }) => {
    const model = Object.assign(new LightningModule(), {
      layer: new nn.Linear(1, 1),
      trainingStep: (x: Tensor): Tensor => x,
      configureOptimizers: (): unknown => new optim.SGD(model.parameters(), { lr: 0.1 }),
      onTrainStart: () => void setTimeout(() => process.kill(process.pid, 'SIGTERM'), 200).unref(),
    });
    const quiet = {
      logger: false,
      enableCheckpointing: false,
      enableProgressBar: false,
      enableModelSummary: false,
    };
    const stalled = new DataLoader({ length: 1, get: () => new Promise(() => {}) });
    return (await new Trainer({ ...quiet, maxEpochs: 1 }).fit(model, stalled)).status;
  });
  expect(status).toBe('stopped');
});

test('a loop of your own keeps the process while it waits for a batch', () => {
  const batches = inProcess(async ({ DataLoader }) => {
    const get = (index: number) => new Promise((resolve) => setTimeout(resolve, 20, index).unref());
    const seen: number[] = [];
    for await (const batch of new DataLoader({ length: 2, get })) seen.push((batch as Tensor).item());
    return seen;
  });
  expect(batches).toEqual([0, 1]);
});

describe('on two ranks', () => {
  const ranks = { strategy: 'ddp_spawn', devices: 2, numSanityValSteps: 0 } as const;

  test("an abort of rank 0 ends the other's wait for training data, and the run resumes exactly", () =>
    stopAndResume([rows({ row: 7 })], () => [rows()], { ...ranks, accumulateGradBatches: 2 }, 1));

  test("an abort of rank 0 ends the other's wait for validation data", async () => {
    const data: Data = [rows(), stream({ row: 2, rank: 1 })];
    const result = await stop(new Model(), data, ranks, ({ globalStep }) => globalStep === 4);
    expect([result.status, result.checkpointPath]).toEqual(['stopped', expect.stringMatching(/interrupted/)]);
  });

  test('samplers that differ between the ranks are warned of', async () => {
    const model = new OwnShare();
    await quietTrainer(ranks).fit(model);
    expect(warnings).toContainEqual(expect.stringMatching(/samplers give different indices/));
  });
});
