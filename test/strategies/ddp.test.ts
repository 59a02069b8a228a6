import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import path from 'node:path';
import { assertClose } from 'fulmen/testing';
import { range } from '../support/data';
import { nodeCommand, start } from '../support/ranks';
import { evaluation, trainings, type everything } from './fixtures/scenarios';

type Report = Awaited<ReturnType<typeof everything>>;

const alone = { options: {}, ranks: 1, folder: tmpdir() };

describe.each([2, 3])('a script under ddp with %i ranks', (ranks) => {
  let reports: Report[];
  const onEveryRank = <T>(value: T): T[] => range(ranks).map(() => value);

  beforeAll(async () => {
    const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
    try {
      const command = nodeCommand(path.join(__dirname, 'fixtures', 'script.ts'), String(ranks), folder);
      const { code, stderr } = await start(command, { OMP_NUM_THREADS: undefined }).ending;
      expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
      reports = range(ranks).map(
        (rank) => JSON.parse(readFileSync(path.join(folder, `${rank}.json`), 'utf8')) as Report,
      );
    } finally {
      rmSync(folder, { recursive: true });
    }
  });

  test.each(Object.entries(trainings))('ends with the weights of one process: %s', async (name, train) => {
    const expected = await train(alone);
    assertClose(reports[0].trained[name], expected, {
      rtol: 0,
      atol: name === 'float32' ? 1e-5 : 1e-9,
    });
    expect(reports.map(({ trained }) => trained[name])).toEqual(onEveryRank(reports[0].trained[name]));
  });

  test('counts each of 101 samples once, and predicts them in order', async () => {
    const { metrics } = await evaluation(alone);
    expect(metrics).toMatchObject({ logged_index: 50, metric_index: 50 });
    for (const report of reports) {
      assertClose(report.evaluation.metrics, metrics, { rtol: 0, atol: 1e-12 });
      expect(report.evaluation.predicted).toEqual(range(101));
    }
  });

  test('resumes to the same bits', () => {
    for (const { resumption } of reports) expect(resumption.resumed).toEqual(resumption.unbroken);
  });

  test('skips a step on all ranks when it overflows on one', () => {
    expect(reports.map(({ overflow }) => overflow)).toEqual(onEveryRank([true, false, true]));
  });

  test('gets through unequal streams and logged keys, and stops early together', () => {
    const batches = range(ranks).reduce((sum, rank) => sum + 3 + rank, 0);
    expect(reports.map(({ unevenness }) => unevenness)).toEqual(
      onEveryRank({ epochs: 2, steps: 6, batches, fromRankOne: 1 }),
    );
  });

  test('lets hooks communicate, through the strategy and through torch.distributed', () => {
    const mean = (ranks - 1) / 2;
    expect(reports.map(({ collectives }) => collectives)).toEqual(
      onEveryRank([range(ranks), mean, mean * ranks, 1]),
    );
  });

  test('shares the cores', () => {
    for (const { threads } of reports)
      expect(threads).toBeLessThanOrEqual(Math.max(1, availableParallelism() / ranks));
  });
});
