// Options that a Trainer accepts must still be accepted once they are rewritten for another process.
import { existsSync } from 'node:fs';
import { torch, Trainer } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../../support/scratch';
import { quietTrainer } from '../../support/training';
import { SelfSaving, ThreadCounter } from './fixtures';

const inScratch = useScratch();
const twoRanks = () =>
  ({
    strategy: 'ddp_spawn',
    accelerator: 'cpu',
    devices: 2,
    maxSteps: 2,
    defaultRootDir: inScratch(),
  }) as const;

test('a barebones job trains on two ranks', async () => {
  const job = new Trainer({ ...twoRanks(), barebones: true }).start(new BoringModel());
  expect((await job.result).status).toBe('finished');
});

test("a barebones Trainer's ranks keep the checkpoint callback that the module configures", async () => {
  const { checkpointPath } = await new Trainer({ ...twoRanks(), barebones: true }).fit(new SelfSaving());
  expect(existsSync(checkpointPath!)).toBe(true);
});

test('barebones accepts an empty list of loggers', () => {
  expect(new Trainer({ barebones: true, logger: [] }).loggers).toEqual([]);
});

test("a spawned rank takes the caller's count of threads", async () => {
  const environment = jest.replaceProperty(process, 'env', { ...process.env, OMP_NUM_THREADS: '2' });
  const [model, before] = [new ThreadCounter(), torch.getNumThreads()];
  torch.setNumThreads(1);
  await quietTrainer(twoRanks()).fit(model);
  torch.setNumThreads(before);
  environment.restore();
  expect(model.counts).toEqual([1, 1]);
});
