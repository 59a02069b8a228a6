import {
  DDPSpawnStrategy,
  DDPStrategy,
  DoublePrecisionPlugin,
  MisconfigurationError,
  NativeAMPPlugin,
} from 'fulmen';
import { DataParallelStrategy, SingleDeviceStrategy, Trainer, type TrainerOptions } from 'fulmen';
import { BoringModel, withDeviceCount } from 'fulmen/testing';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const warnings = useWarnings();
const onTwoGpus = (options: TrainerOptions): Trainer => withDeviceCount(2, () => new Trainer(options));

test.each<[TrainerOptions, string[], unknown]>([
  [{}, ['cuda:0', 'cuda:1'], DDPStrategy],
  [{ accelerator: 'cpu' }, ['cpu'], SingleDeviceStrategy],
  [{ accelerator: 'gpu', devices: [1] }, ['cuda:1'], SingleDeviceStrategy],
  [{ gpus: 1, distributedBackend: 'ddp', useAmp: true }, ['cuda:0'], DDPStrategy],
  [{ gpus: [0], numProcesses: 0 }, ['cuda:0'], SingleDeviceStrategy],
  [{ gpus: '0, 1', distributedBackend: 'dp' }, ['cuda:0', 'cuda:1'], DataParallelStrategy],
  [{ gpus: -1, accelerator: 'ddp_spawn' }, ['cuda:0', 'cuda:1'], DDPSpawnStrategy],
  [{ gpus: 0 }, ['cpu'], SingleDeviceStrategy],
  [{ gpus: null, numProcesses: 2, distributedBackend: 'ddp_cpu' }, ['cpu', 'cpu'], DDPSpawnStrategy],
])('with two GPUs, %j selects %j', (options, devices, strategy) => {
  const trainer = onTwoGpus(options);
  expect(trainer.strategy.parallelDevices).toEqual(devices);
  expect(trainer.strategy.constructor).toBe(strategy);
});

test('ddp_cpu ignores gpus, with a warning', () => {
  expect(onTwoGpus({ gpus: 2, distributedBackend: 'ddp_cpu' }).strategy.rootDevice).toBe('cpu');
  expect(warnings).toEqual([expect.stringMatching(/gpus: 2 is ignored/)]);
});

test.each<[unknown, RegExp]>([
  [{ gpus: 3 }, /GPUs \[0, 1, 2\] were asked for, but this machine has 2. Ask for at most devices: 2/],
  [{ devices: [0, 0] }, /list of different indices/],
  [{ devices: 1e9 }, /devices must be a count from 1 to 4096/],
  [{ gpus: 1, accelerator: 'cpu' }, /gpus: 1 contradicts accelerator: 'cpu'/],
  [{ gpus: 2, numProcesses: 3 }, /numProcesses: 3 contradicts gpus: 2/],
  [{ distributedBackend: 'dp', strategy: 'ddp' }, /contradicts strategy: 'ddp'/],
  [{ useAmp: true, precision: 64 }, /contradicts precision: 64/],
  [{ ampBackend: 'apex' }, /Use 'native'/],
  [{ precision: 8 }, /not a valid precision/],
  [{ plugins: [new NativeAMPPlugin(), new DoublePrecisionPlugin()] }, /two of the kind PrecisionPlugin/],
  [{ plugins: [NativeAMPPlugin] }, /is not a plugin/],
  [{ max_epochs: 3 }, /snake_case: write 'maxEpochs'/],
  [{ maxEpoch: 3 }, /Did you mean 'maxEpochs'/],
  [{ maxEpochs: '3' }, /maxEpochs must be a whole number from -1 up, received '3'/],
  [{ limitTrainBatches: 1.5 }, /limitTrainBatches must be/],
  [{ maxTime: { fortnights: 1 } }, /maxTime must be a duration/],
  [{ barebones: true, enableProgressBar: true }, /turns enableProgressBar off/],
])('%j is refused', (options, message) => {
  expect(() => onTwoGpus(options as TrainerOptions)).toThrow(message);
});

test('useAmp with no GPU constructs, and fit rejects', async () => {
  const trainer = withDeviceCount(0, () => new Trainer({ useAmp: true, showProgressBar: false }));
  await expect(trainer.fit(new BoringModel())).rejects.toThrow(MisconfigurationError);
});

test('the old limits are fractions, of which 1 is everything', async () => {
  const trainer = quietTrainer({ trainPercentCheck: 0.4, valPercentCheck: 1, weightsSummary: null });
  await trainer.fit(new BoringModel());
  expect([trainer.numTrainingBatches, trainer.numValBatches]).toEqual([25, [64]]);
});

describe.each<[string, number | null, number | null]>([
  ['ddp_cpu', null, null],
  ['ddp', 2, 0],
  ['ddp2', 2, 0],
  ['ddp_spawn', 2, 0],
])('in a SLURM job with two GPUs, under %s', (distributedBackend, gpus, numProcesses) => {
  class OwnAMP extends NativeAMPPlugin {}
  const job = {
    SLURM_NTASKS: '2',
    SLURM_JOB_NAME: 'job',
    SLURM_NODEID: '0',
    SLURM_LOCALID: '0',
    LOCAL_RANK: '0',
  };
  beforeEach(() => void jest.replaceProperty(process, 'env', { ...process.env, ...job }));
  afterEach(() => jest.restoreAllMocks());

  test.each([
    ['the native plugin', [], NativeAMPPlugin],
    ["the user's subclass", [new OwnAMP()], OwnAMP],
  ])('onFitStart sees %s before anything starts', (_, plugins, expected) =>
    withDeviceCount(2, async () => {
      const onFitStart = (trainer: Trainer): never => {
        expect(trainer.precisionConnector.backend.constructor).toBe(expected);
        expect(trainer.isSlurmManagingTasks).toBe(true);
        throw new Error('seen');
      };
      const hardware = {
        precision: 16,
        ampBackend: 'native',
        gpus,
        numProcesses,
        distributedBackend,
      } as const;
      const trainer = new Trainer({
        ...hardware,
        fastDevRun: true,
        plugins,
        callbacks: [callback({ onFitStart })],
      });
      await expect(trainer.fit(new BoringModel())).rejects.toThrow(/^seen$/);
    }),
  );
});
