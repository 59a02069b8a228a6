// The tests of jobs that take many processes: every kind of strategy, and every way to end.
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import path from 'node:path';
import { EarlyStopping, ModelCheckpoint, seedEverything, type TrainerOptions } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { Net, samples, weightsOf } from '../strategies/fixtures/models';
import { Splits, Tally } from '../strategies/fixtures/tally';
import { eventually } from '../support/eventually';
import { processesOf } from '../support/processes';
import { nodeCommand, start } from '../support/ranks';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { Fragile, Late, type Fault } from '../trainer/job/fixtures';
import { failureOf } from '../trainer/job/support';

const inScratch = useScratch();
const trainerOf = (options: TrainerOptions = {}) => quietTrainer({ defaultRootDir: inScratch(), ...options });
const script = (name: string): string => path.join(__dirname, '../trainer/job', name);

const startFragile = (fault: Fault, options = {}) =>
  trainerOf().start(new Fragile({ fault }), samples(8, 2), options);

test.each(['ddp_spawn', 'ddp_sharded', 'deepspeed_stage_3'])(
  'a job under %s trains as one process does, and its checkpoint resumes in one',
  async (strategy) => {
    const [model, expected, resumed] = [0, 1, 2].map(
      () => (seedEverything(1), new Net({ optimizer: 'adam' })),
    );
    const job = trainerOf({ strategy, devices: 2, precision: 64 }).start(model, samples(12, 2));
    const { checkpointPath: ckptPath } = await job.result;
    const alone = trainerOf({ precision: 64 });
    await alone.fit(expected, samples(12, 4));
    assertClose(weightsOf(model), weightsOf(expected), { rtol: 0, atol: 1e-9 });

    const unbroken = (seedEverything(1), new Net({ optimizer: 'adam' }));
    await trainerOf({ precision: 64, maxEpochs: 2 }).fit(unbroken, samples(12, 4));
    await trainerOf({ precision: 64, maxEpochs: 2 }).fit(resumed, samples(12, 4), { ckptPath });
    assertClose(weightsOf(resumed), weightsOf(unbroken), { rtol: 0, atol: 1e-9 });
  },
);

test('the result names the best checkpoint, or with no monitor one of the last step', async () => {
  const nameWith = async (options: object): Promise<string> => {
    const callbacks = new ModelCheckpoint({ everyNTrainSteps: 2, ...options });
    const job = trainerOf({ callbacks, enableCheckpointing: true }).start(new Net({}), samples(10, 2));
    return path.relative(job.folder, (await job.result).checkpointPath);
  };
  expect(await Promise.all([nameWith({ monitor: 'step' }), nameWith({})])).toEqual([
    'checkpoints/epoch=0-step=2.ckpt',
    'checkpoints/final.ckpt',
  ]);
});

test("a job inherits no ranking, patience or folder from its Trainer's own fit", async () => {
  const callbacks = [new ModelCheckpoint({ monitor: 'score' }), new EarlyStopping('score', { patience: 2 })];
  const trainer = trainerOf({ callbacks, enableCheckpointing: true, maxEpochs: 5 });
  await trainer.fit(new Tally({}), new Splits());
  const job = trainer.start(Object.assign(new Tally({}), { score: 10 }), new Splits());
  expect(await job.result).toMatchObject({
    epochs: 3,
    checkpointPath: path.join(job.folder, 'checkpoints/epoch=0-step=4.ckpt'),
  });
});

test('a job that runs out of heap says so', async () => {
  const NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --max-old-space-size=128`;
  const environment = jest.replaceProperty(process, 'env', { ...process.env, NODE_OPTIONS });
  const error = await failureOf(startFragile({ kind: 'heap', step: 0 }));
  environment.restore();
  expect(error.message).toContain('heap out of memory');
  expect(error.signal).toBe('SIGABRT');
});

test('a job whose second rank is killed names that rank', async () => {
  const model = new Fragile({ fault: { kind: 'kill', step: 1, rank: 1 } });
  const { cause } = await failureOf(trainerOf({ devices: 2 }).start(model, samples(8, 2)));
  expect(cause).toMatchObject({ name: 'RankError', message: expect.stringContaining('rank 1') as string });
});

test('a job that keeps failing is given up after maxRestarts', async () => {
  const job = startFragile({ kind: 'kill', step: 0 }, { maxRestarts: 1 });
  const restart = jest.fn();
  job.on('restart', restart);
  expect(await failureOf(job)).toMatchObject({ signal: 'SIGKILL', checkpointPath: undefined });
  expect(restart).toHaveBeenCalledTimes(1);
});

test('a job that does not stop is killed, and not restarted', async () => {
  const job = startFragile(
    { kind: 'hang', step: 1, once: inScratch('stuck') },
    { stopTimeoutMs: 100, maxRestarts: 1 },
  );
  await eventually('the job is stuck', () => existsSync(inScratch('stuck')));
  await expect(job.stop()).rejects.toThrow('did not stop within 100 ms');
});

test('weights that the model cannot take are reported with their checkpoint', async () => {
  const job = trainerOf().start(new Late({ hook: 'setup' }), samples(4, 2));
  await expect(job.result).rejects.toThrow(/saved '.*final.ckpt'.*configureModel/);
});

test('no process outlives a service that is killed, not even one in an endless step', async () => {
  const { child, ending } = start(nodeCommand(script('service.ts'), inScratch()));
  const pid = parseInt(String(await once(child.stdout!, 'data')));
  expect(processesOf(pid).length).toBeGreaterThanOrEqual(2);
  child.kill('SIGKILL');
  await ending;
  await eventually('no process is left', () => processesOf(pid).length === 0, 3000);
});

test('a file that starts its own job is told to move the class, by a warning if nobody awaits it', async () => {
  const { code, stdout, stderr } = await start(nodeCommand(script('self-starting.ts')), { ROOT: inScratch() })
    .ending;
  expect(stderr).toMatch(/FulmenWarning: .*Trainer.start: called while.*Move Eager to a file of its own/);
  expect([code, stdout]).toEqual([0, '']);
});
