import { metrics, torch } from 'fulmen';
import { quietTrainer } from '../support/training';
import { Computing } from './fixtures';

const model = new Computing();
const warnings: string[] = [];
const besideTheRun: number[] = [];

beforeAll(async () => {
  const spy = jest
    .spyOn(process, 'emitWarning')
    .mockImplementation((text) => void warnings.push(String(text)));
  const beside = new metrics.SumMetric();
  beside.update(5);
  const timer = setInterval(() => besideTheRun.push(beside.compute().item()), 5);
  try {
    const batches = Array.from({ length: 6 }, () => torch.ones([1, 1]));
    await quietTrainer({ strategy: 'ddp_spawn', devices: 3 }).fit(model, batches);
  } finally {
    clearInterval(timer);
    spy.mockRestore();
  }
});

const ALL = [111, 111, 111];

test.each([
  ['covers all ranks', 'together', ALL],
  ['covers all ranks for a metric that is in no field', 'inNoField', ALL],
  ['waits for a rank that is late', 'afterAnAwait', ALL],
  ['sees an update between two calls', 'twice', [222, 222, 222]],
  ['carries a state of more than 8 MiB', 'large', [0.5, 0.5, 0.5]],
  ['covers all ranks for a metric of texts', 'ofTexts', [0.25, 0.25, 0.25]],
  ['covers all ranks for a correlation, which no rank has by itself', 'ofSummaries', [0.5, 0.5, 0.5]],
  ['covers one rank with syncOnCompute off', 'notSynced', [1, 10, 100]],
  ['covers one batch inside forward', 'forward', [7, 7, 7]],
  ['on rank 0 alone gives its own value', 'aloneOnZero', [1, null, null]],
  ['on another rank alone gives its own value', 'aloneOnTwo', [null, null, 100]],
  ['on one rank in a training step gives its own value', 'aloneInAStep', [1, null, null]],
  ["on one rank does not disturb the user's next collective", 'reducedAfterAlone', [3, 3, 3]],
  ['on one rank does not disturb the next call on all', 'togetherAfterAlone', ALL],
  ["on rank 0 does not disturb another metric's call on all", 'anotherAfterAloneOnZero', [222, 222, 222]],
  ["on rank 1 does not disturb another metric's call on all", 'anotherAfterAloneOnOne', [222, 222, 222]],
  ['on all ranks sees an update that follows a call on rank 0', 'updatedAfterAloneOnZero', [222, 222, 222]],
  ['on all ranks sees an update that follows a call on rank 2', 'updatedAfterAloneOnTwo', [222, 222, 222]],
  ['on all ranks sees a reset that follows a call on one', 'refilledAfterAlone', ALL],
  ["on one rank does not see the others' later updates", 'aloneBeforeAnUpdate', [1, null, null]],
  ['on two ranks waits for the one that is still in a call of its own', 'twoAfterAloneOnOne', [11, 11, null]],
  ['covers ranks that made unequal numbers of updates', 'unequalShares', [321, 321, 321]],
  ['covers ranks that call it in different branches', 'inBranches', [111, 112, 112]],
  [
    'covers all ranks after calls on one while the others were in recv',
    'afterAloneBesideRecv',
    [444, 444, 444],
  ],
])('compute() %s', (_claim, name, expected) => {
  expect(model.results[name]).toEqual(expected);
});

test('a call that covers only some ranks says so, once', () => {
  expect(warnings).toEqual([expect.stringContaining('first.compute() was called on 1 of 3 ranks')]);
});

test('a metric beside the run is left alone', () => {
  expect(new Set(besideTheRun)).toEqual(new Set([5]));
});
