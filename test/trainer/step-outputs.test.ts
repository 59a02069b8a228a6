import { LightningModule, nn, optim, torch, type StepResult, type Tensor } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { quietTrainer } from '../support/training';

/** Every sample gives 15 and 42, so a batch of three has the loss 171. The learning rate is 0. */
class Fixed extends LightningModule {
  layer = new nn.Linear(3, 2, { bias: false });
  called = new Set<string>();

  constructor() {
    super();
    this.layer.loadStateDict({
      weight: torch.tensor([
        [4, 3, 5],
        [10, 11, 13],
      ]),
    });
  }

  override trainingStep(batch: Tensor): StepResult {
    this.called.add('step');
    const loss = this.layer.forward(batch).float().sum();
    return {
      loss,
      log: { acc1: torch.tensor(12), acc2: 7 },
      progressBar: { bar1: 17, bar2: 19 },
      extra: 549,
    };
  }

  override configureOptimizers() {
    return new optim.Adam(this.parameters(), { lr: 0 });
  }
}

const batch = torch.tensor([0.5, 1, 2]).repeat([3, 1]);
const data = [batch, batch, batch, batch];

function withStepEnd(model: Fixed): Fixed {
  const plusTwo = (values: object = {}) =>
    Object.fromEntries(
      Object.entries(values).map(([name, value]) => [
        name,
        torch
          .tensor(2)
          .add(value as number)
          .item(),
      ]),
    );
  model.trainingStepEnd = ({ loss, log, progressBar }: StepResult) => {
    model.called.add('stepEnd');
    return { loss, log: plusTwo(log), progressBar: { ...plusTwo(progressBar), ended: 1 } };
  };
  return model;
}

function withEpochEnd(model: Fixed): Fixed {
  model.trainingEpochEnd = (outputs: StepResult[]) => {
    model.called.add('epochEnd');
    expect(outputs.map(({ loss }) => [loss?.item(), loss?.requiresGrad])).toEqual(
      data.map(() => [171, false]),
    );
    return { log: { epoch_log: 178 }, progressBar: { epoch_bar: 234 } };
  };
  return model;
}

test.each([32, 16] as const)(
  'a step alone, at precision %d, can be run by hand after fit',
  async (precision) => {
    const [model, trainer] = [new Fixed(), quietTrainer({ fastDevRun: true, precision })];
    await trainer.fit(model, data);
    expect([...model.called]).toEqual(['step']);

    const {
      signal,
      batchLogMetrics,
      trainingStepOutputForEpochEnd: output,
    } = trainer.runTrainingBatch(batch, 0);
    expect([signal, batchLogMetrics]).toEqual([0, { acc1: 12, acc2: 7 }]);
    expect(output).toMatchObject({ extra: 549, log: { acc2: 7 }, progressBar: { bar1: 17, bar2: 19 } });

    const { loss } = trainer.optimizerClosure(batch, 0, 0, trainer.optimizers[0], trainer.hiddens);
    expect([loss.item(), loss.requiresGrad]).toEqual([171, false]);
  },
);

test.each([
  ['step-end', () => withStepEnd(new Fixed()), ['step', 'stepEnd']],
  ['epoch-end', () => withEpochEnd(new Fixed()), ['step', 'epochEnd']],
  ['both', () => withEpochEnd(withStepEnd(new Fixed())), ['step', 'stepEnd', 'epochEnd']],
  [
    'step-end set to null',
    () => Object.assign(withStepEnd(new Fixed()), { trainingStepEnd: null }),
    ['step'],
  ],
])('with %s, each result reaches the next hook and the metrics', async (_, make, called) => {
  const [model, trainer] = [make(), quietTrainer()];
  await trainer.fit(model, data);
  expect([...model.called]).toEqual(called);

  const ended = called.includes('epochEnd');
  expect(trainer.callbackMetrics.epoch_log).toBe(ended ? 178 : undefined);
  expect(trainer.progressBarMetrics.epoch_bar).toBe(ended ? 234 : undefined);

  const added = called.includes('stepEnd') ? 2 : 0;
  const out = trainer.runTrainingBatch(batch, 0);
  expect([out.signal, out.batchLogMetrics]).toEqual([0, { acc1: 12 + added, acc2: 7 + added }]);
  expect(out.trainingStepOutputForEpochEnd.progressBar).toEqual({
    bar1: 17 + added,
    bar2: 19 + added,
    ...(added && { ended: 1 }),
  });
});

test('hooks are replaced and switched off by plain assignment, which compiles', async () => {
  const [model, boring] = [withEpochEnd(withStepEnd(new Fixed())), new BoringModel()];
  model.trainingStepEnd = undefined;
  await quietTrainer().fit(model, data);
  expect([...model.called]).toEqual(['step', 'epochEnd']);

  const trainer = quietTrainer({ fastDevRun: true });
  boring.valDataloader = undefined;
  boring.trainingStep = (input: Tensor) => ({ loss: boring.step(input), log: { replaced: 1 } });
  expect((await trainer.fit(boring)).metrics).toEqual({ replaced: 1 });
  expect(trainer.numValBatches).toEqual([]);
});

test('onTrainBatchStart ends the epoch by returning -1', async () => {
  const [model, trainer] = [new Fixed(), quietTrainer({ maxEpochs: 2 })];
  model.onTrainBatchStart = (_, batchIdx) => (batchIdx === 3 ? -1 : undefined);
  expect(await trainer.fit(model, data)).toMatchObject({ epochs: 2, steps: 6 });
  expect(trainer.runTrainingBatch(batch, 3).signal).toBe(-1);
});

test('the validation twins work the same way, with one list of outputs for each loader', async () => {
  const model = new Fixed();
  model.validationStep = (_, batchIdx, loader) => ({ value: torch.tensor(10 * loader + batchIdx) });
  model.validationStepEnd = ({ value }: { value: Tensor }) => value.add(1);
  model.validationEpochEnd = (outputs: Tensor[][]) => ({
    log: { total: torch.stack(outputs.flat()).sum() },
    lists: outputs.length,
  });
  const results = await quietTrainer().validate(model, { a: [batch, batch], b: [batch] });
  expect(results).toEqual([
    { total: 14, lists: 2 },
    { total: 14, lists: 2 },
  ]);
});
