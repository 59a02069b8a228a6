// A Fabric's loop on two simulated GPUs, over libtorch's ProcessGroupNCCL.
import type { Report } from './fixtures/fabric-loop';
import { runScript, type Outcome } from './fixtures/scripts';

const STRATEGIES = ['ddp', 'fsdp'];

let outcome: Outcome<Report>;
beforeAll(async () => void (outcome = await runScript('fabric-loop.ts', STRATEGIES)));

describe.each(STRATEGIES)('under %s', (strategy) => {
  const reports = (): Report[] =>
    outcome.reports.filter((each) => each.strategy === strategy).sort((a, b) => a.rank - b.rank);

  test("each rank's tensors are on its own GPU", () => {
    expect(reports().map(({ devices }) => devices)).toEqual([['cuda:2'], ['cuda:3']]);
  });

  test('the ranks communicate over NCCL', () => {
    expect(reports().map(({ collectives }) => collectives > 0)).toEqual([true, true]);
  });
});

test('nothing warns, during the loops or at exit', () => expect(outcome.stderr).toBe(''));
