import { getEventListeners, once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { JobError, seedEverything, Trainer, type JobEvent, type TrainerOptions } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { History } from '#lib/trainer/job/history';
import { Net, samples, weightsOf } from '../../strategies/fixtures/models';
import { processesOf } from '../../support/processes';
import { useScratch } from '../../support/scratch';
import { callback, MemoryLogger, quietTrainer } from '../../support/training';
import { useWarnings } from '../../support/warnings';
import { Fragile, Late } from './fixtures';
import { eventsOf, failureOf } from './support';

const inScratch = useScratch();
const warnings = useWarnings();

const trainerOf = (options: TrainerOptions = {}): Trainer =>
  new Trainer({ accelerator: 'cpu', maxEpochs: 3, defaultRootDir: inScratch(), ...options });
const data = () => [samples(8, 2, true), samples(4, 2)] as const;

function seeded(hparams: Fragile['hparams'] = {}): Fragile {
  seedEverything(3);
  return new Fragile({ middle: 'dropout', optimizer: 'adam', ...hparams });
}

/** What `fit` makes of the same model, in this process. */
async function fitted(options: TrainerOptions = {}) {
  const [model, logger] = [seeded(), new MemoryLogger()];
  const result = await quietTrainer({ maxEpochs: 3, logger, ...options }).fit(model, ...data());
  return { weights: weightsOf(model), result, rows: logger.rows };
}

test('a job gives the bits, metrics and result that fit gives, and keeps its files in its folder', async () => {
  const expected = await fitted({ precision: 64 });
  const behind = callback({ rankZeroOnly: true, onTrainStart: jest.fn() });
  const trainer = trainerOf({ precision: 64, maxEpochs: 1, callbacks: behind });
  trainer.maxEpochs = 3;
  const model = seeded();
  const job = trainer.start(model, ...data());
  const heard: JobEvent[] = [];
  for (const type of ['progress', 'metrics', 'checkpoint'] as const)
    job.on(type, (event: JobEvent) => heard.push(event));
  const iterated = await eventsOf(job);

  const checkpointPath = path.join(job.folder, 'checkpoints', 'epoch=2-step=12.ckpt');
  expect(await job.result).toEqual({ ...expected.result, checkpointPath, restarts: 0 });
  expect(weightsOf(model)).toEqual(expected.weights);
  const rows = heard.flatMap((event) =>
    event.type === 'metrics' ? { step: event.step, ...event.metrics } : [],
  );
  expect(rows).toEqual(expected.rows);
  const progress = heard.filter(({ type }) => type === 'progress');
  expect(progress[0]).toMatchObject({ epoch: 0, batch: 1, totalBatches: 4, step: 1, totalSteps: 12 });
  expect(progress.at(-1)).toMatchObject({ epoch: 2, batch: 4, step: 12 });
  expect(heard).toContainEqual({
    type: 'checkpoint',
    path: checkpointPath,
    epoch: 2,
    step: 12,
    weightsOnly: false,
  });
  const lasting = (events: JobEvent[]) => events.filter(({ type }) => type !== 'progress');
  expect(lasting(iterated)).toEqual(lasting(heard));
  expect(lasting(await eventsOf(job))).toEqual(lasting(heard));

  expect(readdirSync(inScratch('lightning_logs'))).toEqual([path.basename(job.folder)]);
  expect(readdirSync(job.folder)).toEqual(['checkpoints', 'hparams.yaml', 'metrics.csv', 'output.log']);
  expect(readFileSync(path.join(job.folder, 'output.log'), 'utf8')).toContain('Epoch 2');
  expect(warnings).toEqual([expect.stringMatching(/rankZeroOnly callback.*stays behind/)]);
});

test('a model is in one job at a time, and a job that was stopped is resumed by the next', async () => {
  const model = seeded();
  const trainer = trainerOf({ maxEpochs: -1 });
  const job = trainer.start(model, ...data());
  expect(() => trainerOf().start(model)).toThrow('Trainer.start: this Fragile is in use by a job');
  await expect(trainerOf().fit(model)).rejects.toThrow('Trainer.fit: this Fragile is in use by a job');
  await once(job, 'progress');
  const { status, steps, checkpointPath } = await job.stop();
  expect([status, job.pid]).toEqual(['stopped', undefined]);
  expect(weightsOf(model)).toEqual(weightsOf(await Fragile.loadFromCheckpoint(checkpointPath)));

  trainer.maxSteps = steps + 3;
  const next = trainer.start(model, ...data(), { ckptPath: 'last' });
  expect(await next.result).toMatchObject({ status: 'finished', steps: steps + 3 });
  expect(next.folder).not.toBe(job.folder);
  expect(weightsOf(model)).toEqual((await fitted({ maxEpochs: -1, maxSteps: steps + 3 })).weights);
});

test('a signal stops a job that has not begun, which still gives a checkpoint and builds the model', async () => {
  const controller = new AbortController();
  const model = new Late({ hook: 'configureModel' });
  const job = trainerOf({ barebones: true }).start(model, samples(8, 2), { signal: controller.signal });
  controller.abort();
  const { status, steps, checkpointPath } = await job.result;
  expect([status, steps]).toEqual(['stopped', 0]);
  expect(weightsOf(model)).toEqual(weightsOf(await Late.loadFromCheckpoint(checkpointPath)));
  expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
});

test('a job of two ranks that is killed goes on from its last checkpoint, to the same bits', async () => {
  const ranks = { strategy: 'ddp', devices: 2 };
  const expected = await fitted(ranks);
  const model = seeded({ fault: { kind: 'kill', step: 5, once: inScratch('struck') } });
  const job = trainerOf(ranks).start(model, ...data(), { maxRestarts: 1 });
  let first = 0;
  job.once('progress', () => (first = job.pid!));
  const restart = jest.fn((_event: JobEvent) => processesOf(first));
  job.on('restart', restart);

  expect(await job.result).toMatchObject({ status: 'finished', steps: 6, restarts: 1 });
  expect(weightsOf(model)).toEqual(expected.weights);
  expect(restart).toHaveReturnedWith([]);
  expect(restart).toHaveBeenCalledWith({
    type: 'restart',
    restarts: 1,
    reason: expect.stringMatching(/SIGKILL.*memory/) as string,
    checkpointPath: path.join(job.folder, 'checkpoints', 'epoch=1-step=4.ckpt'),
  });
});

test('an error rejects the result and the iteration with its cause, and leaves the model as it was', async () => {
  const model = seeded({ fault: { kind: 'throw', step: 5 } });
  const before = weightsOf(model);
  const job = trainerOf().start(model, ...data());
  const error = await failureOf(job);
  expect(error).toBeInstanceOf(JobError);
  expect(error).toMatchObject({
    message: 'Trainer.start: the job failed with RangeError: the loss is cursed',
    cause: { name: 'RangeError', stack: expect.stringContaining('Fragile.trainingStep') as string },
    checkpointPath: path.join(job.folder, 'checkpoints', 'epoch=0-step=4.ckpt'),
  });
  await expect(eventsOf(job)).rejects.toBe(error);
  expect(weightsOf(model)).toEqual(before);
  await expect(quietTrainer({ maxSteps: 1 }).fit(model, ...data())).resolves.toMatchObject({ steps: 1 });
});

describe('a mistake is named before anything starts', () => {
  test('in the arguments', () => {
    const start = (options: object) => () => trainerOf().start(new Net({}), options);
    expect(start({ max_restarts: 1 })).toThrow(/Trainer.start: unknown option 'max_restarts'.*maxRestarts/);
    expect(start({ maxRestarts: -1 })).toThrow('maxRestarts must be a whole number');
    expect(start({ stopTimeoutMs: 2 ** 31 })).toThrow('stopTimeoutMs must be a number from 0');
    expect(() => trainerOf().start({} as Net)).toThrow('Trainer.start: expected an instance');
  });

  test('in what cannot travel', async () => {
    class Local extends BoringModel {}
    await expect(trainerOf().start(new Local()).result).rejects.toThrow(/start: run.model .*static source/);
    const job = trainerOf({ logger: new MemoryLogger() }).start(new Net({}));
    await expect(job.result).rejects.toThrow(/logger cannot travel.*MemoryLogger/);
    expect(readdirSync(inScratch())).toEqual([]);
  });

  test('in the folder', async () => {
    writeFileSync(inScratch('file'), '');
    const job = trainerOf({ defaultRootDir: inScratch('file') }).start(new Net({}));
    await expect(job.result).rejects.toThrow('Choose another defaultRootDir');
  });
});

test('a reader that falls behind gets the newest progress and a bounded number of other events', async () => {
  const history = new History();
  const progress = {
    type: 'progress',
    epoch: 0,
    batch: 0,
    totalBatches: 0,
    totalSteps: 0,
    metrics: {},
  } as const;
  for (let step = 0; step < 10_010; step++) history.add({ type: 'metrics', step, metrics: {} });
  for (let step = 0; step < 5; step++) history.add({ ...progress, step });
  history.close();
  const events = await eventsOf(history.read());
  expect(events).toHaveLength(10_000);
  expect([events[0], events.at(-1)]).toMatchObject([{ step: 11 }, { ...progress, step: 4 }]);
});
