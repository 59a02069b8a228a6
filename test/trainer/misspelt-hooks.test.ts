import { readFileSync } from 'node:fs';
import path from 'node:path';
import { Callback, LightningDataModule, LightningModule, ModelCheckpoint, type Tensor } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { packageRoot } from '#lib/runtime/paths';
import { misspeltHooks } from '#lib/trainer/misspelt-hooks';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const warnings = useWarnings();

type Base = typeof LightningModule | typeof LightningDataModule | typeof Callback;

const meantBy = (name: string, Owner: Base = LightningModule) =>
  misspeltHooks(Object.assign(new Owner(), { [name]() {} })).map(({ hook }) => hook);

test.each([
  ['validationStp', 'validationStep'],
  ['validationStepp', 'validationStep'],
  ['validaitonStep', 'validationStep'],
  ['valudationStep', 'validationStep'],
  ['validation_stp', 'validationStep'],
  ['valStep', 'validationStep'],
  ['onTrainEpochend', 'onTrainEpochEnd'],
  ['onTrainingEpochEnd', 'onTrainEpochEnd'],
  ['onTrainBegin', 'onTrainStart'],
  ['configureOptimisers', 'configureOptimizers'],
  ['configureOptimiser', 'configureOptimizers'],
  ['validationDataLoader', 'valDataloader'],
  ['testDataloaders', 'testDataloader'],
  ['predictStp', 'predictStep'],
  ['setUp', 'setup'],
])('%s is taken for %s', (name, hook) => {
  expect(meantBy(name)).toEqual([hook]);
});

test('the names of helpers are left alone', () => {
  const names = `trainingStep2 _trainingStep trainingStep_ $testStep trainingStepG sharedStep validationSteps
    evalStep evalDataloader vaeDataloader textStep bestStep nextStep testStop step setOp backwards prepareDate
    configureMode configureModule optimizerSetup onTrainStats onTrainEnded pretrainingStep forward`;
  expect(names.split(/\s+/).filter((name) => meantBy(name).length > 0)).toEqual([]);
  expect(meantBy('validationStp', Callback)).toEqual([]);
  expect(misspeltHooks(new ModelCheckpoint())).toEqual([]);
});

test('a method is a helper if the code uses it, or if its class or a subclass has the real hook', () => {
  class Base extends LightningModule {
    trainStep() {}
    valStep() {}
    testStp = () => {};
    override onFitStart() {
      this.valStep();
    }
  }
  class Heir extends Base {
    override trainingStep = (loss: Tensor) => loss;
  }
  expect(misspeltHooks(new Heir())).toEqual([{ name: 'testStp', hook: 'testStep' }]);
});

test.each<[string, Base]>([
  ['module-hooks', LightningModule],
  ['data-module', LightningDataModule],
  ['callback', Callback],
])('every hook that core/%s.ts declares is known', (file, Owner) => {
  const code = readFileSync(path.join(packageRoot, `lib/core/${file}.ts`), 'utf8').split(
    'export interface',
  )[0];
  const hooks = code.match(/(?<=^ {2})\w+(?=\?\()/gm)!;
  expect(hooks.flatMap((hook) => meantBy(hook.toUpperCase(), Owner))).toEqual(hooks);
  expect(hooks.flatMap((hook) => meantBy(hook, Owner))).toEqual([]);
});

test('each is warned of once, whoever has it and however many runs there are', async () => {
  class Model extends BoringModel {
    validationStp() {}
  }
  class Data extends LightningDataModule {
    prepareDta() {}
  }
  class Watcher extends Callback {
    onTrainEpochend() {}
  }
  const [model, data] = [new Model(), new Data()];
  const trainer = quietTrainer({ fastDevRun: true, callbacks: [new Watcher(), new Watcher()] });
  await trainer.fit(model, data);
  await trainer.test(model, data);
  expect(warnings).toEqual([
    'Model.validationStp is never called by the Trainer. Rename it to validationStep.',
    'Data.prepareDta is never called by the Trainer. Rename it to prepareData.',
    'Watcher.onTrainEpochend is never called by the Trainer. Rename it to onTrainEpochEnd.',
  ]);
});

test('the error for a hook that a run needs names its misspelling', async () => {
  const model = Object.assign(new BoringModel(), { configureOptimizers: null, configureOptimisers() {} });
  await expect(quietTrainer().fit(model)).rejects.toThrow(
    'Rename configureOptimisers to configureOptimizers',
  );
});
