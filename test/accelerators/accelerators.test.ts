import { AcceleratorRegistry, CPUAccelerator, CUDAAccelerator, TPUAccelerator, Trainer } from 'fulmen';
import { BoringModel, withDeviceCount } from 'fulmen/testing';
import { quietTrainer } from '../support/training';
import { Cores } from './fixtures';

describe('the registry', () => {
  beforeEach(() => AcceleratorRegistry.register('cores', Cores, { initParams: { count: 2 } }));
  afterEach(() => AcceleratorRegistry.remove('cores'));

  test('a registered accelerator counts its own devices', () => {
    expect(new Trainer({ accelerator: 'cores' }).strategy.parallelDevices).toEqual(['cpu', 'cpu']);
  });

  test('spawned ranks need no registration of their own', async () => {
    const trainer = quietTrainer({ accelerator: 'cores', strategy: 'ddp_spawn', maxSteps: 1 });
    await expect(trainer.fit(new BoringModel())).resolves.toMatchObject({ status: 'finished' });
  });

  test('a name is not replaced by accident', () => {
    expect(() => AcceleratorRegistry.register('cores', CPUAccelerator)).toThrow("'cores' is taken");
  });

  test('a class that is no accelerator is refused when it is chosen', () => {
    AcceleratorRegistry.register('cores', class Other {}, { override: true });
    expect(() => new Trainer({ accelerator: 'cores' })).toThrow('whose class must extend Accelerator');
  });
});

test.each([
  ['auto', [0, 1, 2]],
  [-1, [0, 1, 2]],
  ['-1', [0, 1, 2]],
  [2, [0, 1]],
  ['2', [0, 1]],
  ['2,', [2]],
  [
    [2, 0],
    [2, 0],
  ],
])('on three GPUs, devices: %j are %j', (devices, indices) => {
  expect(withDeviceCount(3, () => new CUDAAccelerator().parseDevices(devices))).toEqual(indices);
});

test.each([[0], [-1], [[0, 1]], ['two'], [1.5]])('the CPU refuses devices: %j', (devices) => {
  expect(() => new CPUAccelerator().parseDevices(devices)).toThrow('devices must be a count from 1');
});

test('a run on an accelerator that is not available is refused', async () => {
  const accelerator = Object.assign(new CPUAccelerator(), { isAvailable: () => false });
  await expect(quietTrainer({ accelerator, maxSteps: 1 }).fit(new BoringModel())).rejects.toThrow(
    "this machine has no device for the accelerator 'cpu'",
  );
});

test('an accelerator says whether the machine has its devices', () => {
  const accelerators = [new CPUAccelerator(), new CUDAAccelerator(), new TPUAccelerator()];
  const available = (gpus: number) => withDeviceCount(gpus, () => accelerators.map((it) => it.isAvailable()));
  expect([available(0), available(1)]).toEqual([
    [true, false, false],
    [true, true, false],
  ]);
});
