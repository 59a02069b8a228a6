// The forms in which torchmetrics' users pass options and inputs.
import { metrics, torch } from 'fulmen';

test.each<[object, object]>([
  [new metrics.BinaryCalibrationError(10, 'max'), { nBins: 10, norm: 'max', ignoreIndex: null }],
  [new metrics.MulticlassJaccardIndex(3, 'micro', 0), { average: 'micro', ignoreIndex: 0 }],
  [new metrics.MultilabelAveragePrecision(3, 'none'), { average: 'none', thresholds: null }],
  [new metrics.CohenKappa('multiclass', 0.5, 4, 'linear'), { weights: 'linear' }],
  [new metrics.BinaryMatthewsCorrCoef(0.7, -1), { threshold: 0.7, ignoreIndex: -1 }],
])("options have torchmetrics' positions (%#)", (metric, options) => {
  expect(metric).toMatchObject(options);
});

test('an option that has no position is not taken for another', () => {
  expect(() => Reflect.construct(metrics.MulticlassAccuracy, [10, 5]) as unknown).toThrow(
    'too many arguments, from 5 on. Name them',
  );
});

test('thresholds may be a tensor', () => {
  expect(new metrics.BinaryROC(torch.linspace(0, 1, 3)).thresholds?.tolist()).toEqual([0, 0.5, 1]);
});

test('a NaN has no rank, so the rank correlation is NaN', () => {
  const value = new metrics.SpearmanCorrCoef().forward(torch.tensor([1, NaN, 3]), torch.tensor([1, 2, 3]));
  expect(value.item()).toBeNaN();
});

test('to moves the state of every metric in a collection', () => {
  const recall = new metrics.MulticlassRecall(3, { average: 'none' });
  new metrics.MetricCollection([new metrics.ClasswiseWrapper(recall)]).to('meta');
  expect(recall.exportState().values.tp).toMatchObject({ device: 'meta' });
});
