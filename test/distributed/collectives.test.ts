import path from 'node:path';
import { nodeCommand, reportsOf, runRanks } from '../support/ranks';

const RANKS = [0, 1, 2];
const ALL = RANKS.map((rank) => [rank + 1, 10 * (rank + 1)]);

let reports: Record<string, unknown>[];
const byRank = (name: string): unknown[] => reports.map((report) => report[name]);

beforeAll(async () => {
  const command = nodeCommand(path.join(__dirname, 'fixtures', 'collectives.ts'));
  reports = reportsOf(...(await runRanks([command, command, command])));
});

describe('three ranks over Gloo', () => {
  test.each<[string, (rank: number) => unknown]>([
    ['allReduce', () => [6, 60]],
    ['max', () => [3, 30]],
    ['avg', () => [2, 20]],
    ['broadcast', () => [2, 20]],
    ['reduce', (rank) => (rank === 2 ? [[6, 6000]] : [])],
    ['allGather', () => ALL],
    ['allGatherIntoTensor', () => ALL],
    ['gather', (rank) => (rank === 0 ? ALL : RANKS.map(() => [0, 0]))],
    ['scatter', (rank) => [1, rank]],
    ['reduceScatter', (rank) => [3, 3 * rank]],
    ['reduceScatterTensor', (rank) => [3, 3 * rank]],
    ['allToAll', (rank) => RANKS.map((from) => [from, rank])],
    ['allToAllSingle', (rank) => RANKS.flatMap((from) => Array<number>(rank).fill(from + 0.5))],
  ])('%s gives the same blocking and awaited', (name, expected) => {
    expect(byRank(name)).toEqual(RANKS.map((rank) => [expected(rank), expected(rank)]));
  });

  test('each knows its place until the group is destroyed', () => {
    expect(byRank('place')).toEqual(RANKS.map((rank) => [rank, 3, 'gloo', true]));
    expect(byRank('afterwards')).toEqual([false, false, false]);
  });

  test("a group's own method scatters into tensors with no dimensions", () => {
    expect(byRank('singleNumbers')).toEqual([3, 6, 9]);
  });

  test('tensors go from rank to rank, and a receive from anyone names the sender', () => {
    expect(byRank('ring')).toEqual([ALL[2], ALL[0], ALL[1]]);
    expect(byRank('fromAnyone')).toEqual([2, null, null]);
  });

  test('timers run while a collective is awaited', () => {
    expect(byRank('freeLoop')).toEqual(RANKS.map(() => [true, true]));
  });

  test('a subgroup takes ranks of the whole job, and leaves outsiders alone', () => {
    expect(byRank('subgroup')).toEqual([
      [0, [4, 40], [3, 30]],
      [-1, [2, 20], [2, 20]],
      [1, [4, 40], [3, 30]],
    ]);
  });

  test('objects of different sizes travel with their tensors', () => {
    const gathered = RANKS.map((rank) => ['x'.repeat(rank), ALL[rank]]);
    expect(byRank('objects')).toEqual(
      RANKS.map((rank) => ({
        gathered,
        atOne: rank === 1 ? [0, 2, 4] : null,
        sent: ['from 2'],
        share: ['abc'[rank]],
      })),
    );
  });

  test('a parameter can be reduced in place', () => {
    expect(byRank('parameter')).toEqual(RANKS.map(() => [6, 60]));
  });

  test('SyncBatchNorm on shares of 0, 2 and 4 samples is batch norm on all 6', () => {
    expect(byRank('syncBatchNorm')).toEqual(RANKS.map(() => [true, true, true]));
  });

  test('wrong arguments are refused before anything is sent', () => {
    const patterns = [
      /contiguous\(\)/,
      /rank 3 is not in the group/,
      /list of 3 tensors/,
      /3 times its elements/,
      /to itself/,
      /'mean' is not a valid reduction/,
      /^reduceScatter: expected a list of 3 tensors/,
      /^allGatherIntoTensor: expected a tensor/,
      /^allToAllSingle: .* lists with no negative size/,
    ];
    expect(byRank('refusals')).toEqual(
      RANKS.map(() => patterns.map((pattern): unknown => expect.stringMatching(pattern))),
    );
  });
});
