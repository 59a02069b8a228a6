// One script runs every case on each number of ranks, because starting the ranks costs more than training.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { torch } from 'fulmen';
import { runCases } from './fixtures/launch';
import { distance, Language, sentences, trainerOf } from './fixtures/models';

type Distances = Record<string, number>;
type Counts = Record<'parameters' | 'peakParameters' | 'gradients' | 'state', number>;

interface Report {
  float64: Distances;
  float32: Distances;
  mixed: Record<string, Record<string, number[]>>;
  awkward: Record<string, Distances>;
  settings: Distances;
  resumption: Distances;
  evaluation: Record<string, number[]>;
  memory: Record<string, Counts> & { built: number };
  save: string;
  resume: number;
}

const DDP = 'ddp_find_unused_parameters_true';
const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const reports: Record<number, Report[]> = {};

beforeAll(async () => {
  reports[3] = await runCases(3, folder, ['float64', 'float32', 'memory', 'evaluation', 'save']);
  const groups = ['float64', 'float32', 'mixed', 'awkward', 'settings', 'resumption', 'evaluation', 'resume'];
  reports[2] = await runCases(2, folder, groups, reports[3][0].save);
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

/** Every rank found every distance within `limit`. */
function expectWithin(
  ranks: number,
  pick: (report: Report) => Distances,
  count: number,
  limit: number,
): void {
  expect(reports[ranks]).toHaveLength(ranks);
  for (const distances of reports[ranks].map(pick)) {
    expect(Object.keys(distances)).toHaveLength(count);
    // JSON turns NaN into null.
    expect(Object.entries(distances).filter(([, value]) => value === null || value > limit)).toEqual([]);
  }
}

describe.each([2, 3])('on %i ranks', (ranks) => {
  test("every sharded name ends with DDP's weights in float64", () => {
    expectWithin(ranks, (report) => report.float64, 10, 1e-9);
  });

  test("every sharded name ends with DDP's weights in float32", () => {
    expectWithin(ranks, (report) => report.float32, 10, 1e-5);
  });

  test('stage 3 evaluates as DDP does when the ranks have different numbers of batches', () => {
    for (const { evaluation } of reports[ranks]) {
      expect(evaluation.fsdp).toEqual(evaluation[DDP].map((loss) => expect.closeTo(loss, 6) as number));
    }
  });
});

test.each([
  ['bf16-mixed', 0.02],
  ['16-mixed', 0.005],
])("at %s the losses follow DDP's", (precision, tolerance) => {
  for (const { mixed } of reports[2]) {
    const { [DDP]: expected, ...stages } = mixed[precision];
    expect(expected[9]).toBeLessThan(expected[4]);
    for (const losses of Object.values(stages)) {
      expect(Math.max(...expected.map((loss, i) => Math.abs(losses[i] - loss)))).toBeLessThan(tolerance);
    }
  }
});

test.each([
  ['ranks take different branches and skip batches', 'branching'],
  ['the weights are used and changed outside their modules', 'meddling'],
  ['two optimizers are stepped by hand', 'manual'],
  ['one rank calls manualBackward long before the other', 'straggling'],
  ['a frozen layer starts to train', 'thawing'],
  ['the model has buffers', 'normalising'],
  ['batch norm is synchronised', 'synchronised'],
])("the weights are DDP's when %s", (_, name) => {
  expectWithin(2, (report) => report.awkward[name], 2, 1e-9);
});

test('policies, a DeepSpeed config and building in configureModel change no weight', () => {
  expectWithin(2, (report) => report.settings, 4, 1e-9);
});

test('each stage divides what it says, and stage 3 never holds the whole model', () => {
  for (const { memory } of reports[3]) {
    const whole = memory[DDP];
    const [first, second, third] = [1, 2, 3].map((stage) => memory[`deepspeed_stage_${stage}`]);
    for (const { state } of [first, second, third]) expect(state).toBeLessThan(0.36 * whole.state);
    expect([first.gradients, second.gradients, third.gradients]).toEqual([whole.gradients, 0, 0]);
    expect([first.parameters, second.parameters, third.parameters]).toEqual([
      whole.parameters,
      whole.parameters,
      0,
    ]);
    expect(third.peakParameters).toBeLessThan(0.5 * whole.parameters);
    expect(memory.built).toBeLessThan(0.5 * whole.parameters);
  }
});

test('a checkpoint from inside an accumulation window resumes under other strategies', () => {
  expectWithin(2, (report) => report.resumption, 3, 1e-9);
});

test('a stage 3 checkpoint from three ranks resumes on two, and in one process', async () => {
  const unbroken = trainerOf({ maxEpochs: 2 });
  const expected = new Language();
  await unbroken.fit(expected, sentences(24, 6));
  const alone = new Language();
  await trainerOf({ maxEpochs: 2 }).fit(alone, sentences(24, 6), { ckptPath: reports[3][0].save });

  expect(reports[2].map(({ resume }) => resume)).toEqual([4, 4]);
  expect(distance(await torch.load(path.join(folder, 'resumed.pt')), expected.stateDict())).toBeLessThan(
    1e-9,
  );
  expect(distance(alone.stateDict(), expected.stateDict())).toBeLessThan(1e-9);
});
