import { CombinedLoader, DataLoader, LightningDataModule, TensorDataset, torch, Tuner } from 'fulmen';
import type { CombinationMode, ScaleBatchSizeOptions, TrainerFn } from 'fulmen';
import { reference } from '../support/reference';
import { quietTrainer } from '../support/training';
import { plain, range, SelfFeeding, Watcher } from './fixtures/watcher';

const lightning = reference<{
  byHand: Record<CombinationMode, unknown[]>;
  loops: {
    fn: TrainerFn;
    mode: CombinationMode;
    hasStream: boolean;
    limit: number | null;
    seen: unknown[];
  }[];
  searches: { room: number; samples: number; options: ScaleBatchSizeOptions; size: number }[];
  fromDatasets: unknown[];
}>('loaders_and_tuning');

beforeEach(() => void jest.spyOn(console, 'log').mockImplementation(() => {}));
afterEach(() => jest.restoreAllMocks());

function combined(mode: CombinationMode, hasStream = false) {
  const short = new DataLoader(hasStream ? new Set([20, 21, 22]) : [20, 21, 22]);
  return new CombinedLoader(
    { a: new DataLoader(range(0, 7), 2), b: [short, new DataLoader(range(10, 15))] },
    mode,
  );
}

describe.each(Object.entries(lightning.byHand) as [CombinationMode, unknown[]][])(
  'by hand, %s',
  (mode, items) => {
    test("gives Lightning's items to for", () => expect([...combined(mode)].map(plain)).toEqual(items));

    test('gives them to for await', async () => {
      const seen: unknown[] = [];
      for await (const item of combined(mode)) seen.push(plain(item));
      expect(seen).toEqual(items);
    });

    test('has their number as its length', () => expect(combined(mode).length).toBe(items.length));
  },
);

test.each(lightning.loops)(
  "$fn gets Lightning's batches under $mode (stream: $hasStream, limit: $limit)",
  async ({ fn, mode, hasStream, limit, seen }) => {
    const [model, loader] = [new Watcher(), combined(mode, hasStream)];
    if (fn === 'fit') await quietTrainer({ maxEpochs: 2, limitTrainBatches: limit }).fit(model, loader);
    else await quietTrainer({ limitValBatches: limit })[fn](model, loader);
    expect(model.seen).toEqual(seen);
  },
);

test.each(lightning.searches)(
  'with room for $room of $samples samples and $options, the search finds $size',
  async ({ room, samples, options, size }) => {
    const model = new SelfFeeding({ room, samples });
    expect([await new Tuner(quietTrainer()).scaleBatchSize(model, options), model.batchSize]).toEqual([
      size,
      size,
    ]);
  },
);

test("fromDatasets gives Lightning's batches", async () => {
  const datasets = [3, 5].map((count) => new TensorDataset(torch.arange(count)));
  const model = new Watcher();
  await quietTrainer().validate(model, LightningDataModule.fromDatasets(null, datasets, { batchSize: 2 }));
  expect(model.seen).toEqual(lightning.fromDatasets);
});
