// XLA's CPU plugin from other processes: the MNIST example, a job, the doctor, and Lightning.
import path from 'node:path';
import { ModelCheckpoint, torch } from 'fulmen';
import { packageRoot } from '#lib/runtime/paths';
import { startProgram } from '../support/examples';
import { runPython } from '../support/python';
import { start } from '../support/ranks';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { Regressor } from '../trainer/fixtures/regressor';
import { assertSameWeights, Classifier, fitted, loader, useCpuPlugin, xlaTrainer } from './fixtures/runs';

useCpuPlugin();
const inScratch = useScratch();

test('a short form of the MNIST example learns on two devices', async () => {
  const example = path.join(packageRoot, 'examples', 'mnist.ts');
  const { ending } = startProgram(example, ['--strategy', 'tpu_spawn', '--devices', '2', '--steps', '60']);
  const { stdout, stderr } = await ending;
  expect(Number(/test accuracy: (.*)/.exec(stdout)?.[1] ?? stderr)).toBeGreaterThan(0.9);
});

test('doctor reports on the addon, the plugin and libtpu', async () => {
  const { ending } = start([process.execPath, path.join(packageRoot, 'dist', 'cli', 'main.js'), 'doctor']);
  expect((await ending).stdout).toMatch(/ok +xla addon.*\nok +XLA CPU plugin.*\n\w+ +libtpu/);
});

test('a job trains on two devices', async () => {
  torch.manualSeed(0);
  const model = new Classifier();
  await xlaTrainer({ devices: 2, defaultRootDir: inScratch() }).start(model, loader(32, 4)).result;
  assertSameWeights(model, await fitted(() => new Classifier(), quietTrainer()));
});

const LIGHTNING = `
import sys, torch, lightning as L
from lightning_runs import Regressor, trainer
folder = sys.argv[1]
loader = torch.utils.data.DataLoader(torch.load(f"{folder}/batches.pt"), batch_size=None)
model = Regressor()
run = trainer(max_epochs=2)
run.fit(model, loader, loader, ckpt_path=f"{folder}/epoch=0.ckpt")
run.save_checkpoint(f"{folder}/theirs.ckpt")
`;

test('a checkpoint goes from XLA to Lightning and back', async () => {
  torch.manualSeed(0);
  const batches = Array.from({ length: 4 }, () => [torch.randn([4, 4]), torch.randn([4, 1])]);
  await torch.save(batches, inScratch('batches.pt'));
  const [unbroken, resumed] = [new Regressor({ schedule: 'step' }), new Regressor({ schedule: 'step' })];
  const callbacks = new ModelCheckpoint({ dirpath: inScratch(), filename: '{epoch}', saveTopK: -1 });
  await xlaTrainer({ maxEpochs: 3, enableCheckpointing: true, callbacks }).fit(unbroken, batches, batches);

  runPython('-c', LIGHTNING, inScratch());
  await xlaTrainer({ maxEpochs: 3 }).fit(resumed, batches, batches, { ckptPath: inScratch('theirs.ckpt') });
  assertSameWeights(resumed, unbroken);
});
