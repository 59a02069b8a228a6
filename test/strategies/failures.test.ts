import { readFileSync } from 'node:fs';
import path from 'node:path';
import { DDPSpawnStrategy, RankError } from 'fulmen';
import { isRunning } from '../support/processes';
import { nodeCommand, runRanks, start } from '../support/ranks';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { Faulty, type Fault } from './fixtures/faulty';
import { Net, samples } from './fixtures/models';

/** The promise is that the others end within this time of a failure. */
const LIMIT = 10_000;
/** It also holds for the steps before the fault, so it leaves a rank that has just started time for those. */
const TIMEOUT = 3500;

const inScratch = useScratch();
type Plan = Omit<Fault, 'journal'>;

function command(plan: Plan & { devices?: number; timeout?: number; spawns?: boolean }): string[] {
  const script = path.join(__dirname, 'fixtures', 'faulty-script.ts');
  return nodeCommand(script, JSON.stringify({ ...plan, journal: inScratch('journal') }));
}

/** Checks that the job was over in time, and that none of its processes is left. */
function expectCleanEnd(endedAt: number, ranks: number): void {
  const entries = (kind: string): number[] =>
    Array.from(
      readFileSync(inScratch('journal'), 'utf8').matchAll(new RegExp(`${kind} (\\d+)`, 'g')),
      (match) => Number(match[1]),
    );
  expect(entries('pid')).toHaveLength(ranks);
  expect(entries('pid').filter((id) => id !== process.pid && isRunning(id))).toEqual([]);
  expect(endedAt - entries('time')[0]).toBeLessThan(LIMIT);
}

describe('the caller of ddp_spawn gets a rejection, and no process is left,', () => {
  const fit = (plan: Plan, devices = 2, timeout?: number): Promise<unknown> =>
    quietTrainer({ strategy: new DDPSpawnStrategy({ timeout }), devices })
      .fit(new Faulty({ ...plan, journal: inScratch('journal') }), samples(54, 2))
      .catch((error: unknown) => error);

  test.each<[string, Plan, RegExp]>([
    [
      'throws',
      { kind: 'throw', rank: 1 },
      /rank 1 threw an error:\nError: the loss is cursed\n\s+at Faulty.breakDown/,
    ],
    [
      'throws before it has joined',
      { kind: 'throwAtStart', rank: 1 },
      /rank 1 threw.*cursed.*Faulty.onFitStart/s,
    ],
    ['is killed', { kind: 'kill', rank: 1 }, /rank 1 ended without a word/],
    [
      'freezes',
      { kind: 'hang', rank: 1 },
      /rank 1 kept the others waiting for more than the timeout of 3500 ms/,
    ],
    ['is suspended', { kind: 'stop', rank: 1 }, /rank 1 (kept the others waiting|has shown no sign of life)/],
  ])('when another rank %s', async (_, plan, message) => {
    const error = await fit(plan, 2, plan.kind === 'hang' || plan.kind === 'stop' ? TIMEOUT : undefined);
    expect(error).toBeInstanceOf(RankError);
    expect(error).toMatchObject({ rank: 1, message: expect.stringMatching(message) as string });
    expectCleanEnd(Date.now(), 2);
  });

  test('with its own error when it throws, and can train again', async () => {
    expect(await fit({ kind: 'throw', rank: 0 })).toMatchObject({ message: 'the loss is cursed' });
    expectCleanEnd(Date.now(), 2);
    const again = quietTrainer({ strategy: 'ddp_spawn', devices: 2 }).fit(new Net({}), samples(8, 2));
    await expect(again).resolves.toMatchObject({ status: 'finished', steps: 2 });
    expect(process.exitCode).toBeUndefined();
  });
});

describe('a script fails with the rank named, and no process is left,', () => {
  test.each<[string, Parameters<typeof command>[0], RegExp]>([
    [
      'rank 2 throws while rank 0 is busy',
      { kind: 'throw', rank: 2, busyRank: 0, devices: 3 },
      /ending rank 0, because rank 2 threw.*Faulty.breakDown/s,
    ],
    [
      'rank 0 is killed while rank 1 is busy',
      { kind: 'kill', rank: 0, busyRank: 1, devices: 2, spawns: true },
      /ending rank 1, because rank 0 ended without a word/,
    ],
    [
      'rank 0 throws',
      { kind: 'throw', rank: 0, devices: 2 },
      /because rank 0 threw an error:\nError: the loss is cursed/,
    ],
  ])('when %s', async (_, plan, message) => {
    const { code, stderr, endedAt } = await start(command(plan)).ending;
    expect(code).not.toBe(0);
    expect(stderr).toMatch(message);
    expectCleanEnd(endedAt, plan.devices!);
  });

  test('when one of the ranks that were started separately is killed', async () => {
    const rank = command({ kind: 'kill', rank: 1 });
    const [first, , last] = await runRanks([rank, rank, rank]);
    for (const { code, stderr } of [first, last]) {
      expect(code).toBe(1);
      expect(stderr).toContain('RankError: The job ended because rank 1 ended without a word');
    }
    expectCleanEnd(Math.max(first.endedAt, last.endedAt), 3);
  });
});
