// Two ranks on one real GPU. NCCL refuses that, so they talk over Gloo, and a host with one GPU can still run them.
import { DDPSpawnStrategy, DeepSpeedStrategy, FSDPStrategy, type Strategy } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { classifier, fit, ROUNDING } from './fixtures/classifier';
import { accelerator, device, withGpus } from './fixtures/hardware';
import { travellingClassifier } from './fixtures/travelling';

const shared = { parallelDevices: [device, device], processGroupBackend: 'gloo' } as const;

withGpus(1).each<[string, () => Strategy]>([
  ['DDP', () => new DDPSpawnStrategy(shared)],
  ['ZeRO stage 2', () => new DeepSpeedStrategy({ ...shared, stage: 2 })],
  ['FSDP', () => new FSDPStrategy(shared)],
])("%s ends with one CPU's weights and metrics", async (_, strategy) => {
  const options = { gradientClipVal: 0.5, accumulateGradBatches: 2 };
  const outcome = await fit(
    travellingClassifier(),
    { ...options, accelerator, strategy: strategy() },
    { batchSize: 8 },
  );
  assertClose(outcome, await fit(classifier(), options), ROUNDING);
});

withGpus(1)('synchronised batch norm gives the statistics of the whole batch', async () => {
  const options = { accelerator, strategy: new DDPSpawnStrategy(shared), syncBatchnorm: true } as const;
  const outcome = await fit(travellingClassifier({ norm: true }), options, { batchSize: 8 });
  assertClose(outcome, await fit(classifier({ norm: true })), ROUNDING);
});
