import { spawnSync } from 'node:child_process';
import path from 'node:path';
import { DataLoader, torch, type Tensor } from 'fulmen';
import { collect, take } from '../support/data';
import { Boxes, Laps, Masked, Noisy, Shards, Threads } from './worker-datasets';

test('workers give the batches and random draws of the calling thread, also through a collateFn', async () => {
  const collateFn = (samples: unknown[]) => torch.stack(samples as Tensor[]).add(torch.rand([]));
  const loader = (numWorkers: number) =>
    new DataLoader(new Noisy(), { batchSize: 2, shuffle: true, seed: 1, numWorkers, collateFn });
  expect(await collect(loader(2))).toEqual(await collect(loader(0)));
});

test('persistent workers are the same threads in each epoch', async () => {
  const loader = new DataLoader(new Threads(), { numWorkers: 1, persistentWorkers: true });
  const ids = new Set([await collect(loader), await collect(loader)].flat(2));
  await loader.close();
  expect([ids.size, ids.has(0)]).toEqual([1, false]);
});

test("workers' shares of a stream are taken in turn, and resume exactly", async () => {
  const feed = () => new DataLoader(new Shards(), { numWorkers: 2 }).feed();
  const [first, second] = [feed(), feed()];
  const before = await take(first, 0, 3);
  second.loadStateDict(first.stateDict());
  expect([...before, ...(await take(second, 0))].flat()).toEqual([0, 10, 1, 11, 12, 13, 14]);
});

test.each([
  [{ throwAt: 4 }, /loading sample 4 failed: unreadable file \(in worker 0\)/],
  [{ exitAt: 4 }, /worker 0 exited with code 3/],
])("a worker's trouble reaches the caller: %j", async (trouble, message) => {
  await expect(collect(new DataLoader(new Noisy(trouble), { numWorkers: 1 }))).rejects.toThrow(message);
});

test('a dataset that cannot travel is refused by name', async () => {
  const loader = new DataLoader({ length: 1, get: () => 0 }, { numWorkers: 1 });
  await expect(collect(loader)).rejects.toThrow(/loader\.dataset\.get/);
});

test('a script that both defines its dataset and starts workers is told to move the class', () => {
  const script = path.join(__dirname, 'self-loading.mjs');
  const { status, stderr } = spawnSync(process.execPath, [script], {
    encoding: 'utf8',
    env: process.env,
    timeout: 60_000,
  });
  expect(stderr).toMatch(/Move Rows to a file of its own/);
  expect(status).toBe(1);
});

test.each([
  ['as it is', { batchSize: null }],
  ['through a collateFn', { collateFn: (samples: unknown[]) => samples[0] }],
])('a tensor inside a class instance arrives whole, %s', async (_, options) => {
  const values: unknown[] = [];
  for await (const box of new DataLoader(new Boxes(), { numWorkers: 1, ...options }))
    values.push((box as { value: Tensor }).value.item());
  expect(values).toEqual([0, 1, 2]);
});

test("dropout in a worker leaves the process's generator alone", async () => {
  const before = torch.getRngState();
  const values = await collect(new DataLoader(new Masked(), { numWorkers: 1 }));
  expect([new Set(values.flat(2)), torch.getRngState().equal(before)]).toEqual([new Set([0, 4]), true]);
});

test("a dataset's state in persistent workers outlasts an epoch, also across a resume", async () => {
  const feed = () => new DataLoader(new Laps(), { numWorkers: 2, persistentWorkers: true }).feed();
  const [first, second] = [feed(), feed()];
  await take(first, 0);
  second.loadStateDict(first.stateDict());
  const epochs = [await take(first, 1), await take(second, 1)];
  await Promise.all([first.close(), second.close()]);
  expect(epochs.map((epoch) => epoch.flat())).toEqual([
    [10, 11],
    [10, 11],
  ]);
});
