// What `fit` does when a GPU, a collective or a rank fails. Each script goes on after its failures and exits with
// code 0, or none of its tests pass.
import { runScript } from './fixtures/scripts';
import type { Report, Scenario } from './fixtures/survive';

type Case = [title: string, scenario: Scenario, cause: RegExp];

const ASSERT = /device-side assert/;
const KILLED = /rank 1 (ended without a word|was killed)/;
const NCCL_ERROR = /rank \d could not communicate\. NCCL error/;
const onTwo = { devices: 2, rank: 1, step: 2 };
const onOne = { devices: 1, rank: 0, step: 2 };
const lastBatch = { step: 3, saves: false };

/** An assert spoils its process, so one that strikes the caller comes last in its script. */
const scripts: Case[][] = [
  [
    [
      'another rank runs out of memory',
      { ...onTwo, fault: 'outOfMemory', syncs: true },
      /rank 1 threw[^]*out of memory/,
    ],
    ['another rank hits an assert', { ...onTwo, fault: 'deviceAssert' }, ASSERT],
    [
      'another rank is killed while the caller waits for its GPU',
      { ...onTwo, fault: 'killed', syncs: true },
      KILLED,
    ],
    [
      'another rank is killed in a sharded run',
      { ...onTwo, fault: 'killed', strategy: 'ddp_sharded_spawn' },
      KILLED,
    ],
    ['another rank is killed as NCCL connects', { ...onTwo, fault: 'killedInNcclInit', step: 0 }, KILLED],
    ['NCCL fails on another rank', { ...onTwo, fault: 'ncclError' }, NCCL_ERROR],
    ['NCCL fails on the last batch', { ...onTwo, ...lastBatch, fault: 'ncclError', rank: 0 }, NCCL_ERROR],
    ['NCCL hangs', { ...onTwo, fault: 'ncclHang' }, /timed out|timeout/],
    ['the calling rank hits an assert', { ...onTwo, fault: 'deviceAssert', rank: 0 }, ASSERT],
  ],
  [['the only GPU hits an assert', { ...onOne, fault: 'deviceAssert' }, ASSERT]],
  [
    ['the only GPU runs out of memory', { ...onOne, fault: 'outOfMemory', saves: false }, /OutOfMemoryError/],
    [
      'the only GPU hits an assert on the last batch',
      { ...onOne, ...lastBatch, fault: 'deviceAssert' },
      ASSERT,
    ],
  ],
];

describe.each(scripts.map((cases, index) => [index + 1, cases] as const))(
  'in script %d',
  (_number, cases) => {
    let reports: Report[];
    beforeAll(async () => {
      const scenarios = cases.map(([, scenario]) => scenario);
      ({ reports } = await runScript<Report>('survive.ts', scenarios));
    });

    describe.each(cases.map((row, index) => [...row, index] as const))(
      'when %s',
      (_title, { step, saves = true }, cause, index) => {
        test('fit rejects with the cause', () => {
          expect(reports[index]).toMatchObject({
            error: expect.stringMatching(cause) as string,
            status: 'interrupted',
          });
        });

        test('fit ends within ten seconds', () => expect(reports[index].seconds).toBeLessThan(10));

        if (!saves) return;
        test('only the steps before the fault have checkpoints', () => {
          const sound = Array.from({ length: step }, (_, done) => `step=${done + 1}.ckpt`);
          expect(reports[index].checkpoints).toEqual(sound);
        });
      },
    );
  },
);
