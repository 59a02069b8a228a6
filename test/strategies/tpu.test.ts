// What the TPU strategies refuse, which takes no plugin. The tests that train are in test/xla.
import { mkdirSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { MisconfigurationError, torch, TPUAccelerator, TPUSpawnStrategy, type TrainerOptions } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { countTpuChips, cpuPluginPaths, findLibtpu } from '#lib/runtime/pjrt-plugins';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const inScratch = useScratch();
const warnings = useWarnings();
const outer = process.env;

// Even on a machine with a TPU, libtpu is then an empty file, and the cache has no plugin.
beforeEach(() => {
  writeFileSync(inScratch('libtpu.so'), '');
  process.env = {
    ...outer,
    PJRT_DEVICE: '',
    TPU_LIBRARY_PATH: inScratch('libtpu.so'),
    FULMEN_CACHE: inScratch(),
  };
});
afterEach(() => {
  process.env = outer;
});

const fit = async (options: TrainerOptions = {}) =>
  quietTrainer({ accelerator: 'tpu', ...options }).fit(new BoringModel());

test.each([
  ['', /shows no TPU.*PJRT_DEVICE=CPU/],
  ['TPU', /shows no TPU/],
  ['CPU', /CPU plugin is not in.*fulmen setup --xla/],
  ['CUDA', /PJRT_DEVICE must be TPU or CPU/],
])("under PJRT_DEVICE='%s', fit says what is missing", async (PJRT_DEVICE, message) => {
  Object.assign(process.env, { PJRT_DEVICE });
  await expect(fit()).rejects.toThrow(message);
});

test.each<[TrainerOptions, RegExp]>([
  [{ numNodes: 2 }, /one host only/],
  [{ devices: 2, syncBatchnorm: true }, /syncBatchnorm/],
  [{ devices: 2, strategy: 'single_xla' }, /cannot use 2 devices/],
  [{ strategy: 'single_device' }, /whose strategy is 'tpu_spawn'/],
])('%j is refused with the reason', async (options, message) => {
  await expect(fit(options)).rejects.toThrow(message);
});

test.each<[string, TrainerOptions, BoringModel]>([
  ['compile: true', { compile: true }, new BoringModel()],
  ["compile: 'exact'", { compile: 'exact' }, new BoringModel()],
  ['a mark of torch.compile', {}, torch.compile(new BoringModel())],
])('%s gets a warning, because XLA compiles in its own way', async (_, options, model) => {
  await expect(quietTrainer({ accelerator: 'tpu', ...options }).fit(model)).rejects.toThrow(/shows no TPU/);
  expect(warnings).toEqual([expect.stringMatching(/do nothing on XLA/)]);
});

test('more devices than the CPU plugin can make are a mistake in the configuration', async () => {
  process.env.PJRT_DEVICE = 'CPU';
  const { library } = cpuPluginPaths();
  mkdirSync(path.dirname(library), { recursive: true });
  writeFileSync(library, '');
  await expect(fit({ devices: 65 })).rejects.toThrow(
    new MisconfigurationError("Trainer: devices asks for 65, and XLA's CPU plugin can make at most 64."),
  );
});

test('debug must be a boolean', () => {
  expect(() => new TPUSpawnStrategy({ debug: 'no' as never })).toThrow(/debug must be true or false/);
});

test('eight devices are those of one process', () => {
  const { strategy, worldSize, deviceIds } = quietTrainer({ accelerator: 'tpu', devices: 8 });
  expect([strategy.constructor, worldSize, deviceIds.length]).toEqual([TPUSpawnStrategy, 1, 8]);
});

test('libtpu alone does not make a TPU available', () => {
  expect([findLibtpu(), new TPUAccelerator().isAvailable()]).toEqual([inScratch('libtpu.so'), false]);
});

test("TPU chips are told from Google's other devices on the PCI bus", () => {
  const slots = [
    ['0x1ae0', '0x005e'],
    ['0x1ae0', '0x005e'],
    ['0x1ae0', '0x0042'],
    ['0x8086', '0x005e'],
  ];
  slots.forEach(([vendor, device], slot) => {
    mkdirSync(inScratch('bus', `${slot}`), { recursive: true });
    writeFileSync(inScratch('bus', `${slot}`, 'vendor'), `${vendor}\n`);
    writeFileSync(inScratch('bus', `${slot}`, 'device'), `${device}\n`);
  });
  expect(countTpuChips(inScratch('bus'))).toBe(2);
});
