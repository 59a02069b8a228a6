import { readFileSync } from 'node:fs';
import { ChromeTraceProfiler, LambdaCallback, SimpleProfiler } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const scratch = useScratch();
const warnings = useWarnings();
const short = { limitTrainBatches: 3, limitValBatches: 0, limitTestBatches: 2 };

type Slice = { name: string; ph: string; ts: number; dur: number };
const slicesOf = (file: string): Slice[] =>
  (JSON.parse(readFileSync(file, 'utf8')) as { traceEvents: Slice[] }).traceEvents.filter(
    ({ ph }) => ph === 'X',
  );

afterEach(() => jest.restoreAllMocks());

test("profiler: 'simple' prints each hook's calls and time, the slowest first", async () => {
  let now = 0;
  jest.spyOn(performance, 'now').mockImplementation(() => now);
  const log = jest.spyOn(console, 'log').mockImplementation();
  const slow = new LambdaCallback({ onTrainBatchEnd: () => Promise.resolve().then(() => void (now += 250)) });
  await quietTrainer({ ...short, profiler: 'simple', callbacks: slow }).fit(new BoringModel());
  const rows = String(log.mock.calls[0][0])
    .split('\n')
    .map((line) => line.split('|').map((cell) => cell.trim()));
  expect(rows[0]).toEqual(['FIT Profiler Report']);
  expect(rows.slice(4, 6)).toContainEqual([
    '[Callback]LambdaCallback.onTrainBatchEnd',
    '0.250000',
    '3',
    '0.750000',
    '100.00',
  ]);
  expect(rows).toContainEqual([
    '[LightningModule]BoringModel.trainingStep',
    '0.000000',
    '3',
    '0.000000',
    '0.00',
  ]);
});

test('each run has a report of its own, in a file if one is named', async () => {
  const trainer = quietTrainer({ ...short, profiler: new SimpleProfiler(scratch(), 'times', false) });
  await trainer.fit(new BoringModel());
  await trainer.test();
  const [fit, test] = ['fit', 'test'].map((stage) => readFileSync(scratch(`${stage}-times.txt`), 'utf8'));
  expect(fit).toContain('trainingStep');
  expect(test).toContain('testStep');
  expect(test).not.toMatch(/trainingStep|Num calls/);
});

test('an action that was not started cannot be stopped', () => {
  expect(() => new SimpleProfiler().stop('load')).toThrow("'load' was not started");
});

test("profiler: 'trace' writes slices that nest, also when the run fails", async () => {
  const failing = new LambdaCallback({ onTrainEnd: () => Promise.reject(new Error('Late failure.')) });
  const trainer = quietTrainer({
    ...short,
    profiler: 'trace',
    defaultRootDir: scratch(),
    callbacks: failing,
  });
  await expect(trainer.fit(new BoringModel())).rejects.toThrow('Late failure');
  const named = (name: string): Slice[] =>
    slicesOf(scratch('fit-trace.json')).filter((slice) => slice.name.endsWith(name));
  const [batches, steps] = [named('runTrainingBatch'), named('.trainingStep')];
  const isInside = (step: Slice, i: number): boolean =>
    step.ts >= batches[i].ts && step.ts + step.dur <= batches[i].ts + batches[i].dur;
  expect(steps.map(isInside)).toEqual([true, true, true]);
});

test('a trace has a bounded size, and says when it is cut', async () => {
  const profiler = new ChromeTraceProfiler({ dirpath: scratch(), maxEvents: 5 });
  await quietTrainer({ ...short, profiler }).fit(new BoringModel());
  expect(slicesOf(profiler.tracePath!)).toHaveLength(5);
  expect(warnings).toEqual([expect.stringContaining('Raise maxEvents')]);
});
