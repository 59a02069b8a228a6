import { readdirSync, readFileSync } from 'node:fs';
import { torch, Trainer, type Checkpoint } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';

const inScratch = useScratch();

/** Everything is left at its default but the output. */
function trainer(maxEpochs: number): Trainer {
  const limits = { limitTrainBatches: 2, limitValBatches: 1, limitTestBatches: 1, logEveryNSteps: 1 };
  const quiet = { enableProgressBar: false, enableModelSummary: false };
  return new Trainer({ ...limits, ...quiet, accelerator: 'cpu', maxEpochs, defaultRootDir: inScratch() });
}

test("a run logs and saves in a version folder, and a new Trainer's 'last' finds it", async () => {
  const model = new BoringModel();
  model.onTrainBatchEnd = () => model.log('answer', 42);
  const first = trainer(1);
  const { checkpointPath } = await first.fit(model);

  expect(checkpointPath).toBe(inScratch('lightning_logs', 'version_0', 'checkpoints', 'epoch=0-step=2.ckpt'));
  expect(readFileSync(inScratch('lightning_logs', 'version_0', 'metrics.csv'), 'utf8')).toMatch(
    /answer[^]*42/,
  );
  expect(first.runTrainingBatch(torch.ones([1, 32]), 0).batchLogMetrics).toEqual({ answer: 42 });
  await first.test(model, { ckptPath: 'best' });
  expect(first.ckptPath).toBe(checkpointPath);

  const second = trainer(2);
  const result = await second.fit(new BoringModel(), { ckptPath: 'last' });
  expect([second.ckptPath, result.steps]).toEqual([checkpointPath, 4]);
  expect(await torch.load<Checkpoint>(result.checkpointPath ?? '')).toMatchObject({
    epoch: 1,
    global_step: 4,
  });
});

test.each([{ fastDevRun: true }, { barebones: true, maxSteps: 1 }])('%j writes nothing', async (options) => {
  const quiet = { enableProgressBar: false, enableModelSummary: false };
  await new Trainer({ ...options, ...quiet, accelerator: 'cpu', defaultRootDir: inScratch() }).fit(
    new BoringModel(),
  );
  expect(readdirSync(inScratch())).toEqual([]);
});
