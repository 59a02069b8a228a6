// The strategies on real GPUs, over NCCL.
import { tmpdir } from 'node:os';
import type { TrainerOptions } from 'fulmen';
import { assertClose, runIf } from 'fulmen/testing';
import { range } from '../support/data';
import { evaluation, trainings } from '../strategies/fixtures/scenarios';

const twoGpus = runIf({ minGpus: 2 });
const onCpu = { options: {}, ranks: 1, folder: tmpdir() };
const onGpus = (strategy: string): TrainerOptions => ({ strategy, accelerator: 'cuda', devices: 2 });
const TOLERANCE = { rtol: 0, atol: 1e-9 };

twoGpus.each(['float64', 'accumulation', 'nullSteps', 'syncBatchnormWithNullSteps'] as const)(
  'ddp_spawn ends with the weights of one CPU process: %s',
  async (name) => {
    const weights = await trainings[name]({ ...onCpu, options: onGpus('ddp_spawn'), ranks: 2 });
    assertClose(weights, await trainings[name](onCpu), TOLERANCE);
  },
);

twoGpus('ddp_spawn counts and predicts each sample once', async () => {
  const { metrics, predicted } = await evaluation({ ...onCpu, options: onGpus('ddp_spawn'), ranks: 2 });
  expect(metrics.logged_index).toBeCloseTo(50, 9);
  expect(predicted).toEqual(range(101));
});

twoGpus('dp ends with the weights of one CPU process', async () => {
  assertClose(
    await trainings.float64({ ...onCpu, options: onGpus('dp') }),
    await trainings.float64(onCpu),
    TOLERANCE,
  );
});
