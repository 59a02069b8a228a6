import { DataLoader, DistributedSampler, randomSplit, torch } from 'fulmen';
import { reference } from '../support/reference';

const recorded = reference<Record<string, unknown>>('loaders');
const samples = Array.from({ length: 11 }, (_, i) => i);

test("a shuffling loader gives PyTorch's batches after the same manualSeed", () => {
  torch.manualSeed(7);
  const loader = new DataLoader(samples, { batchSize: 4, shuffle: true });
  expect([0, 1].map(() => [...loader].map((batch) => batch.tolist()))).toEqual(recorded.shuffled);
});

test.each(['padded', 'dropped'])("DistributedSampler gives PyTorch's %s shares", (kind) => {
  const shares = [0, 1, 2].map((rank) => {
    const sampler = new DistributedSampler(samples, 3, rank, { seed: 5, dropLast: kind === 'dropped' });
    sampler.setEpoch(2);
    return [...sampler];
  });
  expect(shares).toEqual(recorded[kind]);
});

test("randomSplit gives PyTorch's parts", () => {
  const parts = randomSplit(samples, [0.5, 0.3, 0.2], new torch.Generator().manualSeed(42));
  expect(parts.map(({ indices }) => indices)).toEqual(recorded.split);
});
