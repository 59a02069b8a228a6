import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { DataLoader, DistributedSampler, Sampler, TensorDataset, torch } from 'fulmen';
import type { LoadedBatch, SamplerContext, SamplerLike } from 'fulmen';
import { range, take } from '../support/data';

function plan(loader: DataLoader<number>, worldSize: number, training: boolean): LoadedBatch[][] {
  return range(worldSize).map((rank) => {
    const feed = loader.feed({ rank, worldSize, training });
    const epoch = feed.open(1);
    const batches: LoadedBatch[] = [];
    for (let batch; (batch = epoch.next() as LoadedBatch | null);) batches.push(batch);
    expect(batches.length).toBe(feed.length);
    return batches;
  });
}

const layouts = fc.record({
  length: fc.nat(40),
  batchSize: fc.integer({ min: 1, max: 5 }),
  worldSize: fc.integer({ min: 1, max: 4 }),
  dropLast: fc.boolean(),
});
const indicesOf = (batches: LoadedBatch[]) => batches.map(({ indices }) => indices!);

test('in training, ranks take equal shares of the batches of one process with a larger batch', () => {
  const property = fc.property(layouts, ({ length, batchSize, worldSize, dropLast }) => {
    const loader = (size: number) =>
      new DataLoader(range(length), { batchSize: size, shuffle: true, dropLast });
    const [alone] = plan(loader(batchSize * worldSize), 1, true).map(indicesOf);
    const ranks = plan(loader(batchSize), worldSize, true).map(indicesOf);
    for (const own of ranks)
      expect(own.map((batch) => batch.length)).toEqual(alone.map((b) => Math.ceil(b.length / worldSize)));
    alone.forEach((batch, step) => {
      expect(batch.map((_, i) => ranks[i % worldSize][step][Math.floor(i / worldSize)])).toEqual(batch);
    });
  });
  fc.assert(property, { seed: 1 });
});

test('in evaluation, ranks together see exactly the batches of one process, and can restore their order', () => {
  const property = fc.property(layouts, ({ length, batchSize, worldSize, dropLast }) => {
    const loader = new DataLoader(range(length), { batchSize, dropLast });
    const together = plan(loader, worldSize, false)
      .flat()
      .sort((a, b) => a.number - b.number);
    expect(indicesOf(together)).toEqual(indicesOf(plan(loader, 1, false)[0]));
  });
  fc.assert(property, { seed: 1 });
});

test('a DistributedSampler is not divided a second time', () => {
  const sampler = new DistributedSampler(range(4), { shuffle: false });
  const ranks = plan(new DataLoader(range(4), { sampler, batchSize: 2 }), 2, true);
  expect(ranks.map(indicesOf)).toEqual([[[0, 2]], [[1, 3]]]);
});

describe('a sampler of your own is divided once', () => {
  class ByContext extends Sampler {
    readonly length = 8;
    override order({ rank, worldSize }: SamplerContext): number[] {
      return range(8).filter((index) => index % worldSize === rank);
    }
  }

  class ByFields {
    readonly numReplicas = 2;
    readonly length = 4;
    constructor(readonly rank: number) {}
    [Symbol.iterator] = () =>
      range(4)
        .map((i) => 2 * i + this.rank)
        .values();
  }

  class Wrapping {
    readonly length = 4;
    constructor(readonly inner: Sampler) {}
    [Symbol.iterator] = () => this.inner[Symbol.iterator]();
  }

  test.each<[string, (rank: number) => SamplerLike]>([
    ["that reads its context's rank", () => new ByContext()],
    ['that was given its rank', (rank) => new ByFields(rank)],
    ['that wraps a DistributedSampler', (rank) => new Wrapping(new DistributedSampler(range(8), 2, rank))],
  ])('%s', async (_, samplerOf) => {
    for (const training of [true, false]) {
      const feedOf = (rank: number) =>
        new DataLoader(range(8), { batchSize: 2, sampler: samplerOf(rank) }).feed({
          rank,
          worldSize: 2,
          training,
        });
      expect([await take(feedOf(0), 0), await take(feedOf(1), 0)].flat(2).sort()).toEqual(range(8));
      expect(feedOf(0).length).toBe(2);
    }
  });
});

test("a batch belongs to the caller's scope, and the dataset's samples do not", () => {
  const samples = [torch.ones([2]), torch.zeros([2])];
  const live = () => torch.liveTensors();
  for (const loader of [
    new DataLoader(samples),
    new DataLoader(samples, null),
    new DataLoader(new TensorDataset(...samples)),
  ]) {
    const before = live();
    const epoch = loader.feed().open(0);
    for (let batch; (batch = epoch.next() as LoadedBatch | null);) {
      const loaded = batch;
      torch.scope(() => void loaded.collate());
    }
    expect(live()).toBeLessThanOrEqual(before);
    expect(samples[0].tolist()).toEqual([1, 1]);
  }
});

/** A stream whose rows depend on how many passes it has finished. */
class Counter {
  state = { row: 0, passes: 0 };
  stateDict = () => this.state;
  loadStateDict = (state: Counter['state']) => void (this.state = state);

  async *[Symbol.asyncIterator]() {
    while (this.state.row < 7) yield await sleep(0, this.state.passes * 100 + this.state.row++);
    this.state = { row: 0, passes: this.state.passes + 1 };
  }
}

function* noisy() {
  for (let i = 0; i < 7; i++) yield torch.rand([]);
}

describe('a saved position', () => {
  let warning: jest.SpyInstance;
  beforeEach(() => void (warning = jest.spyOn(process, 'emitWarning').mockImplementation()));
  afterEach(() => warning.mockRestore());

  test.each<[string, () => DataLoader<unknown, unknown>, boolean]>([
    [
      'a shuffled dataset with random draws',
      () => new DataLoader({ length: 7, get: (i: number) => sleep(0, torch.rand([]).add(i)) }, 2, true),
      false,
    ],
    ['a dataset with its own state', () => new DataLoader(new Counter(), 2), false],
    ['an opened stream with its own state', () => new DataLoader(() => new Counter(), 2), false],
    ['a stream with no state', () => new DataLoader(noisy, 2), true],
  ])('in %s gives the rest of the run, whatever the seed is by then', async (_kind, make, warns) => {
    torch.manualSeed(1);
    const whole = make().feed();
    const expected = [...(await take(whole, 0)), ...(await take(whole, 1))];
    expect(expected).toHaveLength(8);

    for (let stop = 0; stop <= 5; stop++) {
      torch.manualSeed(1);
      const first = make().feed();
      const before = await take(first, 0, stop);
      torch.manualSeed(2);
      const second = make().feed();
      second.loadStateDict(structuredClone(first.stateDict()));
      const rest = stop === 5 ? [] : await take(second, 0);
      expect([...before, ...rest, ...(await take(second, 1))]).toEqual(expected);
    }
    expect(warning.mock.calls.length > 0).toBe(warns);
  });
});

test('what was read ahead of an epoch that is cut short comes in the next', async () => {
  const feed = new DataLoader(new Counter()).feed();
  expect([await take(feed, 0, 2), await take(feed, 1, 2)].flat(2)).toEqual([0, 1, 2, 3]);
});
