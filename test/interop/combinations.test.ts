// Every strategy at every precision. Accumulation, the place of the checkpoint and loader workers are spread over
// those runs so that each choice meets each choice of every other feature.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import type { Combination, Report } from '../strategies/fixtures/combinations';
import { nodeCommand, reportsOf, start } from '../support/ranks';

const DTYPES = new Map<Combination['precision'], string>([
  [32, 'float32'],
  [64, 'float64'],
  ['bf16-mixed', 'float32'],
  ['16-mixed', 'float32'],
  ['bf16-true', 'bfloat16'],
  ['16-true', 'float16'],
]);
const ONE_PROCESS = ['single_device', 'dp', 'ddp2'];
const SHARDED = ['1', '2', '2_offload', '3', '3_offload', '3_offload_nvme'].map(
  (n) => `deepspeed_stage_${n}`,
);

/** Spawned ranks cannot join a script's job, so each of these has a process of its own. */
const JOBS = [ONE_PROCESS, ['ddp_spawn'], ['ddp', ...SHARDED]];

const combinations = JOBS.flat().flatMap((strategy, row) =>
  [...DTYPES.keys()].map((precision, column): Combination => {
    const turn = (column + row + Math.floor(row / 6)) % 6;
    const hasWorkers = column === row % 6;
    return {
      strategy,
      precision,
      accumulate: turn % 2 ? 2 : 1,
      // With accumulation: inside a window, at the end of one, and at the end of the epoch's short one.
      saveAt: [2, 1, 4][turn % 3],
      workers: hasWorkers ? (row % 2 ? 'whole' : 'resumed') : 'neither',
    };
  }),
);

test('every pair of choices is among the combinations', () => {
  const rows = combinations.map((one) => Object.values({ ...one, workers: one.workers !== 'neither' }));
  const count = (...columns: number[]) => new Set(rows.map((row) => columns.map((i) => row[i]).join())).size;
  for (const a of rows[0].keys())
    for (let b = 0; b < a; b++) expect([a, b, count(a, b)]).toEqual([a, b, count(a) * count(b)]);
});

const mean = (values: number[]): number => values.reduce((sum, value) => sum + value) / values.length;

describe('a run', () => {
  let folder: string;
  let reports: Report[];

  beforeAll(async () => {
    folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
    const script = path.join(__dirname, '../strategies/fixtures/combinations.ts');
    const endings = JOBS.map((strategies) => {
      const own = combinations.filter(({ strategy }) => strategies.includes(strategy));
      return start(nodeCommand(script, folder, JSON.stringify(own))).ending;
    });
    reports = reportsOf<Report>(...(await Promise.all(endings)));
  });
  afterAll(() => rmSync(folder, { recursive: true }));

  test.each(combinations)('learns, agrees across ranks and resumes exactly: %j', (combination) => {
    const { strategy, precision, accumulate, saveAt } = combination;
    const { whole, resumed } = reports[combinations.indexOf(combination)];
    expect([whole.steps, whole.dtype]).toEqual([3 * Math.ceil(5 / accumulate), DTYPES.get(precision)]);
    expect(mean(whole.losses[2])).toBeLessThan(mean(whole.losses[0]) / 2);
    expect(whole.digests).toEqual(Array(ONE_PROCESS.includes(strategy) ? 1 : 2).fill(whole.digests[0]));

    // A replica has a loss of its own.
    const done = (5 + saveAt + 1) * (whole.losses[0].length / 5);
    expect(resumed.losses.flatMap((epoch) => epoch ?? [])).toEqual(whole.losses.flat().slice(done));
    expect({ ...resumed, losses: [] }).toEqual({ ...whole, losses: [] });
  });
});
