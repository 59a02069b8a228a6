// From a config to objects, and from objects to files, without a process for each case.
import { readFileSync, writeFileSync } from 'node:fs';
import { CSVLogger, DDPStrategy, nn, optim, torch } from 'fulmen';
import { formatReport, reportOn } from '#lib/cli/checkpoint-report';
import { readConfig } from '#lib/cli/config/read';
import { planRun } from '#lib/cli/run/build';
import { UserModule } from '#lib/cli/run/classes';
import { samplesOf, writePredictions } from '#lib/cli/run/outputs';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { Line, type Mishap, Points } from './fixtures/line';

const inScratch = useScratch();
const line = require.resolve('./fixtures/line');

async function planOf(yaml: string, file = line) {
  writeFileSync(inScratch('run.yaml'), yaml);
  return planRun(await UserModule.import(file), readConfig('fit', [inScratch('run.yaml')], []));
}

test("Lightning's class paths and option names build Fulmen's objects", async () => {
  const plan = await planOf(`
    trainer:
      model_registry: null
      accelerator: cpu
      strategy: {class_path: lightning.pytorch.strategies.DDPStrategy, init_args: {find_unused_parameters: true}}
      logger: {class_path: pytorch_lightning.loggers.CSVLogger, init_args: {save_dir: ${inScratch()}}}
      callbacks:
        - {class_path: '${line}#Mishap', init_args: {what_happens: throw}}
        - {class_path: ModelCheckpoint, init_args: {save_top_k: 3, monitor: val_loss, every_n_epochs: null}}
    model: {class_path: main.Line, init_args: {lr: 0.5, activation: {class_path: torch.nn.ReLU}}}
    optimizer: {class_path: torch.optim.AdamW, init_args: {weight_decay: 0.25}}
    lr_scheduler: {class_path: torch.optim.lr_scheduler.CosineAnnealingLR, init_args: {T_max: 7}}`);
  const trainer = plan.trainer();
  expect(trainer.strategy).toBeInstanceOf(DDPStrategy);
  expect(trainer.logger).toBeInstanceOf(CSVLogger);
  expect(trainer.checkpointCallback).toMatchObject({ settings: { saveTopK: 3 }, monitor: 'val_loss' });
  expect(() => (trainer.callbacks[0] as Mishap).strike()).toThrow('a mishap');

  const model = plan.model({ hidden_size: 3, lr: 9 });
  expect(model.hparams).toEqual({ hidden_size: 3, lr: 0.5, activation: expect.any(nn.ReLU) as unknown });
  const { optimizer, lrScheduler } = model.configureOptimizers?.() as {
    optimizer: optim.AdamW;
    lrScheduler: object;
  };
  expect(optimizer).toBeInstanceOf(optim.AdamW);
  expect(optimizer.paramGroups[0].weightDecay).toBe(0.25);
  expect(lrScheduler).toMatchObject({ scheduler: { TMax: 7 } });
  expect(plan.datamodule({})).toBeInstanceOf(Points);
});

test.each([
  ['trainer: {max_epoch: 1}', /no option 'maxEpoch'. Did you mean 'maxEpochs'/],
  ['trainer: {max_epochs: many}', /maxEpochs must be a whole number/],
  ['trainer: {callbacks: EarlyStoping}', /trainer.callbacks: there is no class 'EarlyStoping'. Did you mean/],
  [
    'trainer: {callbacks: [{class_path: Timer, durration: 1}]}',
    /trainer.callbacks.0: new Timer: unknown option/,
  ],
  ['trainer: {callbacks: ./none.ts#Mine}', /there is no file '.\/none.ts'/],
  ['trainer: {logger: {save_dir: a}}', /trainer.logger has arguments but no class/],
  ['model: Points', /Points is not a LightningModule/],
  ['lr_scheduler: StepLR', /needs an optimizer/],
])('%s is a usage error', async (yaml, message) => {
  const failure = planOf(yaml).then((plan) => plan.trainer());
  await expect(failure).rejects.toThrow(message);
  await expect(failure).rejects.toHaveProperty('name', 'UsageError');
});

test('a module must export one model and start nothing', async () => {
  const moduleWith = (name: string, code: string) => {
    writeFileSync(
      inScratch(name),
      `const f = require(${JSON.stringify(require.resolve('fulmen'))}); ${code}`,
    );
    return inScratch(name);
  };
  const two = moduleWith(
    'two.cjs',
    'exports.A = class A extends f.LightningModule {}; exports.B = class B extends f.LightningModule {}',
  );
  await expect(planOf('{}', two)).rejects.toThrow('exports A and B. Choose one, as in --model A');
  expect((await planOf('model: B', two)).model({}).constructor.name).toBe('B');
  await expect(planOf('{model: B, data: {size: 1}}', two)).rejects.toThrow('exports no LightningDataModule');
  await expect(planOf('{}', moduleWith('none.cjs', ''))).rejects.toThrow('exports no LightningModule');
  const script = moduleWith('script.cjs', 'new f.Trainer().fit(new f.LightningModule()).catch(() => {})');
  await expect(planOf('{}', script)).rejects.toThrow('calls Trainer.fit as it is imported');
});

test('a batch of outputs splits into samples where its parts agree', () => {
  const pair = torch.tensor([1, 2]);
  expect(samplesOf([pair, pair.unsqueeze(1)])).toEqual([
    [1, [1]],
    [2, [2]],
  ]);
  expect(samplesOf({ id: ['a', 'b'], p: pair })).toEqual([
    { id: 'a', p: 1 },
    { id: 'b', p: 2 },
  ]);
  expect(samplesOf({ mean: pair.mean(), p: pair })).toBeUndefined();
});

test('predictions are saved whole and never over another file, or as JSON with their loader', async () => {
  const trainer = quietTrainer({ defaultRootDir: inScratch() });
  const loaders = [new Points({ batchSize: 4 }).loader(), new Points({ batchSize: 5 }).loader()];
  const outputs = await trainer.predict(new Line({ hidden_size: 2 }), loaders);
  expect(await writePredictions(trainer, outputs)).toBe(inScratch('predictions.pt'));
  expect(await writePredictions(trainer, outputs)).toBe(inScratch('predictions-1.pt'));
  expect(JSON.stringify(await torch.load(inScratch('predictions.pt')))).toBe(JSON.stringify(outputs));
  const file = await writePredictions(trainer, outputs, inScratch('all.json'));
  const rows = JSON.parse(readFileSync(file, 'utf8')) as unknown[];
  expect(rows).toHaveLength(20);
  expect(rows[11]).toMatchObject({ dataloader: 1, prediction: { x: 0.125 } });
});

test('inspect reads bare weights and odd layouts, and prints no control character', async () => {
  const reportOf = (value: unknown) =>
    torch.save(value, inScratch('a.pt')).then(() => reportOn(inScratch('a.pt')));
  const bare = await reportOf({ '\x1b[2Jw': torch.zeros([2, 3]) });
  expect(bare).toMatchObject({ writer: null, resumable: false, elements: 6, epoch: null });
  expect(formatReport(bare)).toContain('?[2Jw | float32 | [2, 3]');
  const odd = await reportOf({
    state_dict: { a: 1 },
    optimizer_states: [null],
    callbacks: { '\x07': { n: 2n ** 60n } },
    epoch: 'x',
  });
  expect(formatReport(odd)).toContain('?\n  n: "1152921504606846976"');
  await expect(reportOf([1, 2])).rejects.toThrow("neither a 'state_dict' nor named weights");
});
