// NCCL and each strategy on real GPUs.
import path from 'node:path';
import { NativeAMPPlugin, SLURMEnvironment, type TrainerOptions } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { nodeCommand, reportsOf, runRanks } from '../support/ranks';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { classifier, fit, ROUNDING, samples } from './fixtures/classifier';
import { accelerator, backend, memoryInUse, oldGpus, withGpus } from './fixtures/hardware';
import { rankedClassifier } from './fixtures/travelling';

const scratch = useScratch();
useWarnings();

const REPLICATING = ['dp', 'ddp2'];
const SHARDED = ['deepspeed_stage_1', 'ddp_sharded', 'fsdp'];
const OFFLOADED = ['deepspeed_stage_2_offload', 'fsdp_cpu_offload', 'deepspeed_stage_3_offload_nvme'];
const STRATEGIES = [...REPLICATING, 'ddp', 'ddp_spawn', ...SHARDED, ...OFFLOADED];

describe.each([1, 2])('on %d of them', (devices) => {
  const gated = withGpus(devices);

  gated('the collectives give every rank the right numbers', async () => {
    const ranks = Array.from({ length: devices }, (_, rank) => rank);
    const total = ranks.reduce((sum, rank) => sum + rank + 1, 0);
    const command = nodeCommand(path.join(__dirname, 'fixtures', 'collectives.ts'));
    const expected = {
      backend,
      objects: ranks.map((rank) => ({ rank })),
      sum: [total, total],
      awaitedMax: [devices, devices],
      broadcast: [1, 1],
      gathered: ranks.flatMap((rank) => [rank + 1, rank + 1]),
      scattered: [total, total],
    };
    expect(reportsOf(...(await runRanks(ranks.map(() => command))))).toEqual(ranks.map(() => expected));
  });

  gated.each(STRATEGIES)("%s ends with one CPU's weights and metrics", async (strategy) => {
    const batchSize = REPLICATING.includes(strategy) ? 16 : 16 / devices;
    const options = { gradientClipVal: 0.5, accumulateGradBatches: 2 };
    const outcome = await fit(
      rankedClassifier(),
      { ...options, accelerator, devices, strategy },
      { batchSize },
    );
    assertClose(outcome, await fit(classifier(), options), ROUNDING);
  });
});

withGpus(1)('memory does not grow with the messages of a sharded run', async () => {
  const used: number[] = [];
  const callbacks = callback({ onTrainEpochStart: () => void used.push(memoryInUse()) });
  await fit(classifier(), { accelerator, devices: 1, strategy: 'fsdp', maxEpochs: 20, callbacks });
  expect(Math.max(...used.slice(10))).toBeLessThanOrEqual(Math.max(...used.slice(2, 10)));
});

describe('under the old options', () => {
  /** Trains well enough, and the checkpoint gives a new model the same score. */
  async function expectToLearn(options: TrainerOptions): Promise<void> {
    const trainer = quietTrainer({
      maxEpochs: 6,
      enableCheckpointing: true,
      defaultRootDir: scratch(),
      ...options,
    });
    const { status, metrics, checkpointPath } = await trainer.fit(rankedClassifier(), samples(8), samples(8));
    const [tested] = await quietTrainer().test(classifier(), samples(), {
      ckptPath: checkpointPath!,
      verbose: false,
    });
    expect(status).toBe('finished');
    expect(trainer.precisionPlugin instanceof NativeAMPPlugin).toBe(options.precision === 16);
    expect(metrics.val_accuracy).toBeGreaterThan(0.75);
    expect(tested.val_loss).toBeCloseTo(metrics.val_loss, 1);
  }

  withGpus(1).each(['ddp', 'dp'] as const)('%s learns in mixed precision on one GPU', (distributedBackend) =>
    expectToLearn({ ...oldGpus(1, 1), distributedBackend, precision: 16 }),
  );

  withGpus(1)('ddp learns in mixed precision as the only task of a SLURM job', () => {
    const env = { SLURM_NTASKS: '1', SLURM_PROCID: '0', SLURM_LOCALID: '0', SLURM_NNODES: '1' };
    const plugins = new SLURMEnvironment({ env, autoRequeue: false });
    return expectToLearn({ ...oldGpus([0], 1), distributedBackend: 'ddp', precision: 16, plugins });
  });

  withGpus(2)('ddp learns in mixed precision on two GPUs', () =>
    expectToLearn({ ...oldGpus(2, 2), distributedBackend: 'ddp', precision: 16 }),
  );

  withGpus(2)('dp learns in mixed precision on GPUs listed in a string', () =>
    expectToLearn({ ...oldGpus('0, 1', 2), distributedBackend: 'dp', precision: 16 }),
  );
});

withGpus(2)('spawned ranks train in double precision', async () => {
  const options = { accelerator, devices: 2, strategy: 'ddp_spawn', precision: 64 } as const;
  const { weights } = await fit(rankedClassifier(), options, { batchSize: 8 });
  expect(weights['net.0.weight'].dtype).toBe('float64');
  assertClose(weights, (await fit(classifier(), { precision: 64 })).weights);
});

withGpus(2)("one GPU goes on from two GPUs' checkpoint", async () => {
  const ckptPath = scratch('two.ckpt');
  const two = quietTrainer({ accelerator, devices: 2, strategy: 'ddp_spawn' });
  await two.fit(rankedClassifier(), samples(8), samples(8));
  await two.saveCheckpoint(ckptPath);
  const epochs: number[] = [];
  const callbacks = callback({ onTrainEpochStart: ({ currentEpoch }) => void epochs.push(currentEpoch) });
  const outcome = await fit(classifier(), { accelerator, devices: 1, callbacks }, { ckptPath });
  expect(epochs).toEqual([1]);
  assertClose(outcome, await fit(classifier()), ROUNDING);
});
