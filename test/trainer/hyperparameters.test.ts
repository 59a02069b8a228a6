import { LightningDataModule, torch, type Checkpoint, type LightningModule } from 'fulmen';
import { useScratch } from '../support/scratch';
import { MemoryLogger, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { Line, lineRun } from './fixtures/line';

const inScratch = useScratch();
const warnings = useWarnings();

/** The hyperparameters that a fit saves and logs. */
async function recorded(model: LightningModule, datamodule?: LightningDataModule): Promise<unknown[]> {
  const logger = new MemoryLogger();
  const trainer = quietTrainer({ logger, maxSteps: 1 });
  await trainer.fit(model, datamodule ?? lineRun(0)[1]);
  await trainer.saveCheckpoint(inScratch('run.ckpt'));
  const checkpoint = await torch.load<Checkpoint>(inScratch('run.ckpt'));
  return [datamodule ? checkpoint.datamodule_hyper_parameters : checkpoint.hyper_parameters, logger.hparams];
}

function line(more: object): Line {
  return new Line({ lr: 0.1, ...more });
}

test.each<[unknown[], object, object]>([
  [[{ ignore: ['act', 'absent'] }], { lr: 0.1, size: 2 }, { lr: 0.1, size: 2 }],
  [[{ ignore: 'act', logger: false }], { lr: 0.1, size: 2 }, {}],
  [['size'], { size: 2 }, { size: 2 }],
  [['lr', 'size', { logger: false }], { lr: 0.1, size: 2 }, {}],
  [[{ depth: 3 }, { ignore: ['act', 'lr'] }], { size: 2, depth: 3 }, { size: 2, depth: 3 }],
])('saveHyperparameters(...%j) chooses what is saved and logged', async (args, saved, logged) => {
  const model = line({ size: 2, act: Math.tanh });
  model.saveHyperparameters(...(args as string[]));
  expect(await recorded(model)).toEqual([saved, logged]);
  expect(model.hparams).toMatchObject({ lr: 0.1, act: Math.tanh });
  expect([Object.keys(model.hparams).includes('ignore'), warnings]).toEqual([false, []]);
});

test('a data module chooses in the same way', async () => {
  class Data extends LightningDataModule<{ folder: string; password: string }> {
    override trainDataloader = () => lineRun(0)[1];
  }
  const data = new Data({ folder: 'here', password: 'secret' });
  data.saveHyperparameters({ ignore: 'password' });
  expect(await recorded(line({}), data)).toEqual([{ folder: 'here' }, { folder: 'here', lr: 0.1 }]);
  const loaded = await Data.loadFromCheckpoint(inScratch('run.ckpt'), 'cpu', { password: 'again' });
  expect(loaded.hparams).toEqual({ folder: 'here', password: 'again' });
});

test('a hyperparameter may be named ignore, and a mixture is refused', async () => {
  const model = line({ ignore: 255 });
  model.saveHyperparameters(model.hparams);
  expect((await recorded(model))[0]).toEqual({ lr: 0.1, ignore: 255 });
  // @ts-expect-error The types refuse it too.
  expect(() => line({}).saveHyperparameters({ lr: 1, ignore: 'x' })).toThrow('Pass two objects');
  expect(() => line({}).saveHyperparameters({ ignore: 3 as never })).toThrow('ignore must be a name');
  expect(() => line({}).saveHyperparameters(3 as never)).toThrow('or their names');
});

test('a bigint and a lone surrogate come back from a checkpoint', async () => {
  const hparams = { lr: 0.1, seed: 7n, nested: [0n, 0, { token: '\ud83d' }] };
  await recorded(new Line(hparams));
  expect((await Line.loadFromCheckpoint(inScratch('run.ckpt'))).hparams).toEqual(hparams);
});
