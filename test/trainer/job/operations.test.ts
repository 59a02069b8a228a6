// What a service in production asks of a job: its output, its environment, and figures to watch.
import { Trainer, type JobEndMessage, type JobEvent, type JobRefusalMessage } from 'fulmen';
import type { JobStartMessage, StartOptions, TrainerView } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { Reporter } from '#lib/trainer/job/reporter';
import { readCall } from '#lib/trainer/options/call-arguments';
import { samples } from '../../strategies/fixtures/models';
import { useChannel } from '../../support/channels';
import { useScratch } from '../../support/scratch';
import { SetUpLate, Talker } from './fixtures';
import { eventsOf } from './support';

const inScratch = useScratch();
const starts = useChannel<JobStartMessage>('fulmen:job:start');
const ends = useChannel<JobEndMessage>('fulmen:job:end');
const refusals = useChannel<JobRefusalMessage>('fulmen:job:refusal');

const trainerOf = (): Trainer =>
  new Trainer({ accelerator: 'cpu', maxSteps: 1, barebones: true, defaultRootDir: inScratch() });

test('a job runs with its env and numThreads, and gives each line of its output to a function', async () => {
  const lines: Record<string, string[]> = { stdout: [], stderr: [] };
  const job = trainerOf().start(new Talker({}), samples(4, 2), {
    env: { GREETING: 'grüß dich', PATH: undefined },
    numThreads: 3,
    output: (line, stream) => lines[stream].push(line),
  });
  await job.result;
  expect(lines).toEqual({
    stdout: ['{"GREETING":"grüß dich","threads":3}'],
    stderr: ['with no end of line'],
  });
});

test("a job's start and end are published", async () => {
  const job = trainerOf().start(new BoringModel());
  await job.started;
  const identity = { folder: job.folder, name: 'BoringModel' };
  expect(starts).toEqual([identity]);
  await job.result;
  expect(ends).toMatchObject([{ ...identity, outcome: 'finished', restarts: 0 }]);
  expect(ends[0].durationMs).toBeGreaterThan(ends[0].startupMs!);
});

test('a model that cannot travel rejects `started`, and counts as a refusal and not as a job', async () => {
  class Local extends BoringModel {}
  await expect(trainerOf().start(new Local()).started).rejects.toThrow('run.model cannot travel');
  expect([refusals.length, starts.length, ends.length]).toEqual([1, 0, 0]);
});

test('a layer that setup makes, whose weights could not come back, fails the job before it trains', async () => {
  const job = trainerOf().start(new SetUpLate());
  const progress = jest.fn();
  job.on('progress', progress);
  await expect(eventsOf(job)).rejects.toThrow("SetUpLate.setup made 'extra.weight'");
  expect(progress).not.toHaveBeenCalled();
  expect(ends).toMatchObject([{ outcome: 'failed', error: { name: 'JobError' } }]);
});

test.each<[object, string]>([
  [{ output: 'pipe' }, "output must be 'inherit' or a function"],
  [{ env: { PORT: 80 } }, 'env.PORT must be a string'],
  [{ env: { 'A=B': '' } }, "'A=B' cannot name a variable"],
  [{ env: 'A=B' }, 'env must be an object'],
  [{ numThreads: 0 }, 'numThreads must be a whole number from 1'],
])('start refuses %j', (options, message) => {
  expect(() => trainerOf().start(new BoringModel(), options as StartOptions)).toThrow(message);
  expect(refusals).toHaveLength(1);
});

test("loaders may bear the names of a job's options", () => {
  const loaders = { input: samples(4, 2), output: samples(4, 2) };
  expect(readCall('start', new BoringModel(), [loaders]).data.train).toBe(loaders);
});

test('progress is told after a batch whose optimizers step past maxSteps', () => {
  const events: JobEvent[] = [];
  const trainer = { maxSteps: 3, globalStep: 2, isLastBatch: false } as TrainerView;
  const reporter = new Reporter(
    (event) => events.push(event),
    () => trainer,
  );
  reporter.onTrainBatchEnd(trainer, null, null, null, 0);
  reporter.onTrainBatchEnd({ ...trainer, globalStep: 4 }, null, null, null, 1);
  expect(events).toMatchObject([{ step: 2 }, { step: 4 }]);
});
