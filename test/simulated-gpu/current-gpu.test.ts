import { setTimeout as sleep } from 'node:timers/promises';
import { DataLoader, torch, type Tensor } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { quietTrainer } from '../support/training';

const meant = (): string => torch.empty([1], { device: 'cuda' }).device;

/** Trains on `gpu`, and gives what 'cuda' has meant in its steps, and after the awaits of its hooks and dataset. */
async function train(gpu: number): Promise<string[]> {
  const seen = new Set<string>();
  const model = new BoringModel();
  model.trainingStep = (batch: Tensor) => (seen.add(meant()), model.step(batch));
  model.onTrainBatchEnd = () => sleep(2).then(() => void seen.add(meant()));
  const get = () => sleep(1).then(() => (seen.add(meant()), torch.ones([32])));
  const trainer = quietTrainer({ accelerator: 'cuda', devices: [gpu], limitValBatches: 0 });
  await trainer.fit(model, new DataLoader({ length: 8, get }));
  return [...seen];
}

afterEach(() => torch.cuda.setDevice(0));

test('two runs on one thread each keep their own GPU', async () => {
  expect(await Promise.all([train(0), train(1)])).toEqual([['cuda:0'], ['cuda:1']]);
});

test('the code beside a run keeps its GPU, during the run and after it', async () => {
  const seen = new Set<string>();
  const timer = setInterval(() => seen.add(meant()), 1);
  await train(1).finally(() => clearInterval(timer));
  expect([...seen, meant()]).toEqual(['cuda:0', 'cuda:0']);
});

test('a run keeps its GPU when the code beside it selects another', async () => {
  const timer = setInterval(() => torch.cuda.setDevice(1), 1);
  expect([await train(0).finally(() => clearInterval(timer)), meant()]).toEqual([['cuda:0'], 'cuda:1']);
});
