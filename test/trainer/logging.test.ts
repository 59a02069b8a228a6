import { metrics, torch, type LogOptions, type Tensor } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { MemoryLogger, quietTrainer } from '../support/training';

/** The numbers from 0 to 100, in batches of which the last is short. */
const numbers = [...torch.arange(101).float().split(32)];

test.each<[LogOptions, number]>([
  [{}, 50],
  [{ batchSize: 1 }, (15.5 + 47.5 + 79.5 + 98) / 4],
  [{ reduceFx: 'sum' }, 15.5 + 47.5 + 79.5 + 98],
  [{ reduceFx: 'max', syncDist: true }, 98],
  [{ reduceFx: 'min' }, 15.5],
])("with %j, the epoch's value is %d", async (options, value) => {
  const model = new BoringModel();
  model.testStep = (x: Tensor) => model.log('value', x.mean(), options);
  expect(await quietTrainer().test(model, numbers)).toEqual([{ value }]);
});

test('each loader has its own names, unless they are pooled', async () => {
  const model = new BoringModel();
  model.testStep = (x: Tensor) => {
    model.logDict({ own: x.mean() });
    model.log('pooled', x.mean(), { addDataloaderIdx: false });
  };
  expect(await quietTrainer().test(model, { a: numbers.slice(0, 1), b: numbers.slice(1, 2) })).toEqual([
    { 'own/dataloader_idx_0': 15.5, pooled: 31.5 },
    { 'own/dataloader_idx_1': 47.5, pooled: 31.5 },
  ]);
});

test('values go to the callbacks always, and to the loggers and the bar as asked', async () => {
  const [model, logger] = [new BoringModel(), new MemoryLogger()];
  model.trainingStep = (_, batchIdx) => {
    model.log('both', batchIdx, { onEpoch: true, batchSize: 1 });
    model.log('bar', 7, { progBar: true, logger: false });
    return null;
  };
  model.onTrainEpochEnd = async () => model.log('late', await Promise.resolve(9));
  const trainer = quietTrainer({ logger, logEveryNSteps: 2, limitValBatches: 0 });
  await trainer.fit(model, numbers);

  expect(trainer.callbackMetrics).toEqual({ both: 1.5, both_step: 3, both_epoch: 1.5, bar: 7, late: 9 });
  expect(trainer.progressBarMetrics).toEqual({ bar: 7 });
  expect(trainer.loggedMetrics).toEqual({ both_step: 3, both_epoch: 1.5, late: 9 });
  expect(logger.rows).toEqual([
    { step: 1, epoch: 0, both_step: 1 },
    { step: 3, epoch: 0, both_step: 3 },
    { step: 3, epoch: 0, both_epoch: 1.5, late: 9 },
  ]);
});

test('a metric object is computed over the epoch and then reset, the sanity check included', async () => {
  class Counting extends BoringModel {
    total = new metrics.SumMetric();
    override validationStep(x: Tensor): void {
      this.total.forward(x.sum());
      this.log('total', this.total, { onStep: true, onEpoch: true });
    }
  }
  const trainer = quietTrainer({ maxEpochs: 2, limitTrainBatches: 1 });
  const { metrics: last } = await trainer.fit(new Counting(), undefined, numbers);
  expect(last).toEqual({ total: 5050, total_epoch: 5050, total_step: 490 });
});

test('the sanity check leaves no metrics', async () => {
  const [model, logger] = [new BoringModel(), new MemoryLogger()];
  model.validationStep = () => model.log('value', 1);
  const trainer = quietTrainer({ logger, limitTrainBatches: 1, checkValEveryNEpoch: 2 });
  expect([(await trainer.fit(model)).metrics, logger.rows]).toEqual([{}, []]);
});

test('a logged tensor on another device is not read during the step', async () => {
  // Reading a tensor on the meta device throws, as reading one on a GPU would wait. The failed run's end warns of that.
  jest.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  const model = new BoringModel();
  model.trainingStep = () => {
    model.log('value', torch.empty([], { device: 'meta' }), { onEpoch: true });
    return null;
  };
  model.onTrainBatchEnd = (_outputs, _batch, batchIdx) => {
    if (batchIdx === 3) throw new Error('four steps, no read');
  };
  await expect(quietTrainer({ limitValBatches: 0 }).fit(model)).rejects.toThrow('four steps, no read');
  jest.restoreAllMocks();
});
