import { DataLoader, deserialize, LightningDataModule, serialize, TensorDataset, torch } from 'fulmen';
import { quietTrainer } from '../support/training';
import { range, Watcher } from './fixtures/watcher';

async function batchesOf(fn: 'fit' | 'test', data: LightningDataModule): Promise<unknown[]> {
  const model = new Watcher();
  torch.manualSeed(0);
  await quietTrainer()[fn](model, data);
  return model.seen.map(([batch]) => batch);
}

test('the training set is shuffled', async () => {
  const [batch] = (await batchesOf(
    'fit',
    LightningDataModule.fromDatasets(range(0, 9), { batchSize: 9 }),
  )) as number[][];
  expect(batch).not.toEqual(range(0, 9));
  expect(batch.toSorted()).toEqual(range(0, 9));
});

test('a stream is taken in its own order', async () => {
  expect(
    await batchesOf('fit', LightningDataModule.fromDatasets(new Set([3, 1, 2]), { batchSize: 2 })),
  ).toEqual([[3, 1], [2]]);
});

test('an object of datasets, even as the last argument, gives batches of that shape', async () => {
  const data = LightningDataModule.fromDatasets({ a: [1], b: { length: 1, get: () => 2 } });
  expect(await batchesOf('fit', data)).toEqual([{ a: [1], b: [2] }]);
});

test('an array of tensors is one dataset', async () => {
  const data = LightningDataModule.fromDatasets({
    testDataset: [torch.zeros([1]), torch.ones([1])],
    batchSize: 2,
  });
  expect(await batchesOf('test', data)).toEqual([[[0], [1]]]);
});

test('a split with no dataset has no hook', () => {
  expect('valDataloader' in LightningDataModule.fromDatasets([1])).toBe(false);
});

test('a subclass gets the further arguments', () => {
  class Named extends LightningDataModule<{ name: string }> {}
  const data = Named.fromDatasets([1], { batchSize: 4, name: 'digits' });
  expect([data instanceof Named, data.hparams]).toEqual([
    true,
    { name: 'digits', batchSize: 4, numWorkers: 0 },
  ]);
});

test('it travels', async () => {
  const data = LightningDataModule.fromDatasets(new TensorDataset(torch.arange(4)), [5, 6], { batchSize: 2 });
  const copy = await deserialize<LightningDataModule>(await serialize(data));
  expect(await batchesOf('fit', copy)).toEqual(await batchesOf('fit', data));
});

test.each<[string, unknown[]]>([
  ['trainDataset must be a dataset', [7]],
  ['valDataset must be a dataset', [[1], new DataLoader([1])]],
  ["unknown option 'batch_size'", [[1], { batch_size: 2 }]],
  ['batchSize', [[1], { batchSize: 0 }]],
])('a mistake is told: %s', (message, args) => {
  expect(() => LightningDataModule.fromDatasets(...(args as []))).toThrow(message);
});
