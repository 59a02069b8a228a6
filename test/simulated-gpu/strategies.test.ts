// Every registered strategy on two simulated GPUs, over libtorch's ProcessGroupNCCL.
import { isDeepStrictEqual } from 'node:util';
import { StrategyRegistry } from 'fulmen';
import { only, type TraceEvent } from '../cuda-simulator';
import { runScript, type Outcome } from './fixtures/scripts';
import type { Report } from './fixtures/train-and-resume';

const ONE_PROCESS = ['single_device', 'dp', 'ddp2'];

/** The class and options that a name stands for. */
function meaningOf(name: string): unknown {
  const { plugin, initParams } = StrategyRegistry.entry(name);
  return [plugin, initParams];
}

const names = StrategyRegistry.availableStrategies()
  .filter((name) => !/tpu|xla|^ddp_cpu$/.test(name))
  .filter(
    (name, _, all) => name === all.find((other) => isDeepStrictEqual(meaningOf(other), meaningOf(name))),
  );
const spawning = names.filter((name) => name.includes('spawn'));
const rerunning = names.filter((name) => !spawning.includes(name) && !ONE_PROCESS.includes(name));

/** Runs the strategies once, in one script, and tests what holds for any number of processes. */
function useRuns(strategies: string[], stepsPerEpoch: number): () => Outcome<Report> {
  let outcome: Outcome<Report>;
  beforeAll(async () => void (outcome = await runScript('train-and-resume.ts', strategies)));

  test.each(strategies)('%s resumes from the checkpoint of its first epoch', (name) => {
    expect(outcome.reports.find(({ strategy }) => strategy === name)?.runs).toEqual([
      ['finished', stepsPerEpoch],
      ['finished', 2 * stepsPerEpoch],
    ]);
  });

  test('nothing warns, during the runs or at exit', () => expect(outcome.stderr).toBe(''));
  return () => outcome;
}

const contextsOf = (log: TraceEvent[]): number[] => only('context', log).map(({ device }) => device);
const initsOf = (log: TraceEvent[]) => only('communicator', log).filter(({ action }) => action === 'init');

describe('in one process', () => {
  useRuns(ONE_PROCESS, 4);
});

describe.each([
  ['with ranks that run the script again', rerunning],
  ['with spawned ranks', spawning],
])('%s', (_title, strategies) => {
  const outcome = useRuns(strategies, 2);

  test('each strategy communicates over NCCL', () => {
    expect(outcome().reports.filter(({ collectives }) => collectives === 0)).toEqual([]);
  });

  test('the ranks issue the same collectives in the same order', () => {
    const [[leader], others] = [0, 1].map((rank) =>
      outcome().logs.filter((log) => initsOf(log)[0].rank === rank),
    );
    const calls = (log: TraceEvent[]) =>
      only('collective', log).map(({ communicator, name, count, dtype }) => ({
        communicator,
        // A send is the other rank's receive.
        call: `${name.replace('recv', 'send')} ${count} ${dtype}`,
      }));
    const inOrder = others.toSorted((a, b) =>
      initsOf(a)[0].communicator.localeCompare(initsOf(b)[0].communicator),
    );
    expect(inOrder.flatMap(calls)).toEqual(calls(leader));
  });

  test("each rank makes a context on its own GPU and on no other's", () => {
    const { logs } = outcome();
    expect(logs.map(contextsOf)).toEqual(logs.map((log) => [2 + initsOf(log)[0].rank]));
  });

  test('every communicator is closed before its process ends', () => {
    for (const log of outcome().logs) {
      const closed = only('communicator', log).filter(({ action }) => action !== 'init');
      const [made, ended] = [initsOf(log), closed].map((events) =>
        events.map(({ communicator }) => communicator).sort(),
      );
      expect(ended).toEqual(made);
    }
  });

  test('deterministic: true keeps NCCL from reducing inside a switch', () => {
    const chosen = outcome().logs.flatMap((log) => initsOf(log).map(({ algorithms }) => algorithms));
    expect(new Set(chosen)).toEqual(new Set(['^NVLS']));
  });
});
