import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  ConcatDataset,
  DataLoader,
  deserialize,
  RandomSampler,
  serialize,
  Subset,
  SubsetRandomSampler,
} from 'fulmen';
import { TensorDataset, torch, WeightedRandomSampler, type SampleContext } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { collect, range } from '../support/data';

describe('a dataset with indices', () => {
  test('is cut into batches, with or without a short last one', async () => {
    const loaders = [false, true].map((dropLast) => new DataLoader(range(5), { batchSize: 2, dropLast }));
    expect(loaders.map(({ length }) => length)).toEqual([3, 2]);
    expect(await collect(loaders[0])).toEqual([[0, 1], [2, 3], [4]]);
    expect([...loaders[1]].map((batch) => batch.sum().item())).toEqual([1, 5]);
  });

  test('of tensors gives the same batches gathered whole as collated one by one', () => {
    const rows = new Subset(new TensorDataset(torch.randn([6, 2]), torch.arange(6)), [5, 0, -2]);
    const options = { batchSize: 2, dtypes: ['float64', 'int32'] } as const;
    assertClose([...new DataLoader(rows, options)], [...new DataLoader(new ConcatDataset([rows]), options)]);
  });

  test.each([
    ['a view that starts within its storage', () => torch.randn([9, 3]).narrow(0, 2, 7)],
    ['a transposed tensor', () => torch.randn([3, 7]).t()],
    ['booleans', () => torch.randn([7]).gt(0)],
    ['a conjugated tensor', () => torch.randn([7, 2], { dtype: 'complex64' }).conj()],
    ['empty rows', () => torch.zeros([7, 0])],
    ['a tensor that needs a gradient', () => torch.randn([7, 2], { requiresGrad: true })],
  ])('gathers the rows of %s as indexSelect does', (_, make) => {
    const [rows, sampler] = [make(), [6, 0, 3, 3]];
    const [[batch]] = new DataLoader(new TensorDataset(rows), { sampler, batchSize: 4 });
    expect(batch.equal(rows.indexSelect(0, torch.tensor(sampler, { dtype: 'int64' })))).toBe(true);
    expect(batch.requiresGrad).toBe(rows.requiresGrad);
  });

  test('that overrides get is not gathered behind its back', () => {
    class Doubled extends TensorDataset {
      override get(index: number) {
        return super.get(index).map((row) => row.mul(2));
      }
    }
    const [[batch]] = new DataLoader(new Doubled(torch.arange(2)), 2);
    expect(batch.tolist()).toEqual([0, 2]);
  });

  test('is asked for a whole batch if it has getItems', async () => {
    const getItems = jest.fn((indices: number[]) => Promise.resolve(indices.map((i) => -i - 1)));
    expect(await collect(new DataLoader({ length: 3, get: () => 0, getItems }, 2))).toEqual([[-1, -2], [-3]]);
    expect(getItems).toHaveBeenCalledTimes(2);
  });

  test('that is asynchronous keeps its order, is read a bounded way ahead, and needs for await', async () => {
    const get = jest.fn((i: number) => sleep((i * 7) % 3, i));
    const loader = new DataLoader({ length: 9, get }, { prefetchFactor: 2 });
    await loader[Symbol.asyncIterator]().next();
    expect(get).toHaveBeenCalledTimes(3);
    expect((await collect(loader)).flat()).toEqual(range(9));
    expect(() => [...loader]).toThrow(/for await/);
  });

  test.each(['throws', 'rejects'])(
    'that %s is reported with the index, after the batches before it',
    async (how) => {
      const load = (i: number) => (i === 3 ? (JSON.parse('{') as number) : i);
      const get = how === 'throws' ? load : (i: number) => sleep(0, i).then(load);
      const batches = new DataLoader({ length: 8, get }, 2)[Symbol.asyncIterator]();
      expect((await batches.next()).value?.tolist()).toEqual([0, 1]);
      await expect(batches.next()).rejects.toThrow(/loading sample 3 failed: .*JSON/);
    },
  );

  test("draws from each sample's own generator, and leaves the global one alone", () => {
    const get = (_: number, context?: SampleContext) => [
      torch.randn([1]),
      torch.zeros([1]).uniform_(),
      context!.random(),
    ];
    const loader = (batchSize: number) => new DataLoader({ length: 4, get }, { batchSize, seed: 1 });
    const flat = (batches: Iterable<unknown>) =>
      [...batches].map((batch) => torch.columnStack(batch as never));
    const before = torch.getRngState();
    const whole = loader(4);
    const [first, second] = [flat(whole), flat(whole)];
    assertClose(torch.cat(flat(loader(1))), first[0]);
    expect(
      new Set(
        torch
          .cat([...first, ...second])
          .view(-1)
          .toTypedArray() as Float32Array,
      ).size,
    ).toBe(24);
    assertClose(torch.getRngState(), before);
  });

  test('is drawn from as its sampler says', async () => {
    const drawn = async (sampler: Iterable<number>) =>
      (await collect(new DataLoader(range(4), { sampler }))).flat().sort();
    expect(await drawn(new SubsetRandomSampler([3, 1]))).toEqual([1, 3]);
    expect(await drawn(new WeightedRandomSampler([0, 0, 1, 0], 3))).toEqual([2, 2, 2]);
    expect(await drawn(new RandomSampler(range(4), { numSamples: 8 }))).toEqual([0, 0, 1, 1, 2, 2, 3, 3]);
    expect(await drawn(new RandomSampler([0], { replacement: true, numSamples: 2 }))).toEqual([0, 0]);
    expect(await collect(new DataLoader(range(4), { batchSampler: [[3], [0, 1]] }))).toEqual([[3], [0, 1]]);
  });
});

describe('a stream', () => {
  function cursor(failAt = -1) {
    let row = 0;
    const next = () =>
      row === failAt ? Promise.reject(new Error('lost')) : sleep(0, { value: row, done: row++ === 20 });
    return { next, close: jest.fn() };
  }

  test('is opened for each epoch', async () => {
    const loader = new DataLoader(({ epoch }) => Readable.from([epoch, 8, 9]), 2);
    expect([await collect(loader), await collect(loader)]).toEqual([0, 1].map((epoch) => [[epoch, 8], [9]]));
  });

  test('is closed once at its end, on a break and on an error', async () => {
    const [finished, left, failed] = [cursor(), cursor(), cursor(3)];
    await collect(new DataLoader(() => finished, 2));
    for await (const batch of new DataLoader(() => left, 2)) if (batch) break;
    await expect(collect(new DataLoader(() => failed, 2))).rejects.toThrow('lost');
    for (const { close } of [finished, left, failed]) expect(close).toHaveBeenCalledTimes(1);
  });

  test('of Node that has stalled is destroyed on a break', async () => {
    const stream = new Readable({ objectMode: true, read() {} });
    stream.push(1);
    for await (const batch of new DataLoader(stream)) if (batch) break;
    expect(stream.destroyed).toBe(true);
  });

  test.each([
    ['an iterator', () => range(3).values()],
    ['a Node stream', () => Readable.from(range(3))],
  ])('that is %s is an error the second time, not an empty epoch', async (_kind, make) => {
    const stream = make();
    expect(await collect(new DataLoader(stream, 3))).toEqual([[0, 1, 2]]);
    await expect(collect(new DataLoader(stream, 3))).rejects.toThrow(/is spent/);
    await expect(collect(new DataLoader(() => stream, 3))).rejects.toThrow(/is spent/);
  });
});

test('a loader travels with its dataset and seed', async () => {
  const loader = new DataLoader(new Subset(range(9), [1, 2, 3, 4]), { batchSize: 2, shuffle: true, seed: 3 });
  const copy = await deserialize<typeof loader>(await serialize(loader));
  expect(await collect(copy)).toEqual(await collect(loader));
});

test.each<[() => unknown, RegExp]>([
  [() => new DataLoader(Promise.resolve([]) as never), /is an await missing/],
  [() => new DataLoader([1], { batch_size: 2 } as never), /write 'batchSize'/],
  [() => new DataLoader([1], 0), /batchSize must be a whole number of at least 1/],
  [() => new DataLoader(new Set([1]), { shuffle: true }), /shuffle cannot be used with a stream/],
  [() => new DataLoader([1], { shuffle: true, sampler: [0] }), /shuffle cannot be used with a sampler/],
  [() => [...new DataLoader([1], { sampler: [1] })], /index must be a whole number from 0 to 0, received 1/],
  [() => new TensorDataset(torch.zeros([2]), torch.zeros([3])), /have 2, 3 rows/],
])('a mistake is named: %#', (mistake, message) => {
  expect(mistake).toThrow(message);
});

(torch.cuda.isAvailable() ? test.skip : test)('with no GPU, pinMemory warns once and changes nothing', () => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation();
  const loader = new DataLoader(range(3), { batchSize: 3, pinMemory: true });
  expect([...loader, ...loader].map((batch) => batch.sum().item())).toEqual([3, 3]);
  expect(warn.mock.calls).toEqual([[expect.stringContaining('pinMemory has no effect'), 'FulmenWarning']]);
  warn.mockRestore();
});
