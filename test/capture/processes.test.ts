// Compiled steps in other processes.
import path from 'node:path';
import { nodeCommand, reportsOf, runRanks } from '../support/ranks';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { bitsOf } from './fixtures/bits';
import { classification } from './fixtures/models';
import type { Report } from './fixtures/two-ranks';

const inScratch = useScratch();

describe('DDP is replayed to the same bits on both ranks, with', () => {
  let reports: Report[];

  beforeAll(async () => {
    const command = nodeCommand(path.join(__dirname, 'fixtures', 'two-ranks.ts'));
    reports = reportsOf(...(await runRanks([command, command])));
  }, 120_000);

  test.each<Report['name']>([
    'every parameter in use',
    'gradients that are views of buckets, and accumulation',
    'a branch that the ranks take at different steps',
    'a Fabric that accumulates',
  ])('%s', (name) => {
    const own = reports.filter((report) => report.name === name);
    const expected = { isSame: true, reasons: [] };
    expect(own).toMatchObject([expected, expected]);
    expect(Math.min(...own.map(({ replayed }) => replayed))).toBeGreaterThanOrEqual(8);
  });
});

test('a job compiles as fit does, and its result has the statistics', async () => {
  const options = { compile: true, defaultRootDir: inScratch() };
  const [trainer, [here, loader]] = [quietTrainer(options), classification()];
  await trainer.fit(here, loader);
  const [there, again] = classification();
  const { compileStats } = await quietTrainer(options).start(there, again).result;
  expect([bitsOf(there.stateDict()), compileStats]).toEqual([bitsOf(here.stateDict()), trainer.compileStats]);
}, 120_000);
