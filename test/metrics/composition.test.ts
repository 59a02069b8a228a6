// Copies of metrics, and metrics that are made of others.
import { LightningModule, metrics, nn, optim, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { quietTrainer } from '../support/training';

const { ClasswiseWrapper, MetricCollection, MulticlassAccuracy, MulticlassRecall } = metrics;
const [preds, target] = [
  [0, 1, 1, 2],
  [0, 0, 1, 1],
].map((classes) => torch.tensor(classes).long());
const numbers = (values: Record<string, Tensor>) =>
  Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.item()]));
const recalls = (options = {}) => new ClasswiseWrapper(new MulticlassRecall(3, { average: 'none' }), options);

test('a clone starts from the same state, and then goes its own way', () => {
  const original = new metrics.SumMetric();
  original.update(1);
  const copy = original.clone();
  copy.update(2);
  expect([original.compute().item(), copy.compute().item()]).toEqual([1, 3]);
});

test('a clone has its own lists', () => {
  const original = new metrics.SpearmanCorrCoef();
  original.update(preds, preds);
  original.clone().update(preds, preds.neg());
  expect(original.compute().item()).toBeCloseTo(1);
});

test("a collection's clone has the new prefix, the old postfix and metrics of its own", () => {
  const train = new MetricCollection(
    { acc: new MulticlassAccuracy(3, { average: 'micro' }) },
    { prefix: 'train_', postfix: '!' },
  );
  const validation = train.clone({ prefix: 'val_' });
  validation.update(preds, target);
  expect(numbers({ ...train.compute(), ...validation.compute() })).toEqual({
    'train_acc!': 0,
    'val_acc!': 0.5,
  });
});

test('deepCopy gives a module metrics of its own, and keeps those that it holds twice as one', () => {
  class Scored extends nn.Module {
    total = new metrics.SumMetric();
    all = new MetricCollection({ total: this.total });
    set = new Set([this.total]);
  }
  const original = new Scored();
  const copy = nn.deepCopy(original);
  copy.all.update(5);
  expect([original.total, copy.total, ...copy.set].map((metric) => metric.compute().item())).toEqual([
    0, 5, 5,
  ]);
});

test.each([
  [{}, { multiclassrecall_0: 0.5, multiclassrecall_1: 0.5, multiclassrecall_2: 0 }],
  [
    { labels: ['a', 'b', 'c'], prefix: 'r/' },
    { 'r/a': 0.5, 'r/b': 0.5, 'r/c': 0 },
  ],
  [{ postfix: '_r' }, { '0_r': 0.5, '1_r': 0.5, '2_r': 0 }],
])('ClasswiseWrapper names the values with %j', (options, expected) => {
  const metric = recalls(options);
  expect([metric.forward(preds, target), metric.compute()].map(numbers)).toEqual([expected, expected]);
});

test("ClasswiseWrapper merges its ranks' states", () => {
  const ranks = [recalls(), recalls()];
  ranks.forEach((rank, i) => rank.update(preds.chunk(2)[i], target.chunk(2)[i]));
  assertClose(
    recalls().computeMerged(ranks.map((rank) => rank.exportState())),
    recalls().forward(preds, target),
  );
});

test('ClasswiseWrapper refuses a metric that averages', () => {
  expect(() => new ClasswiseWrapper(new MulticlassRecall(3)).forward(preds, target)).toThrow(
    /average: 'none'/,
  );
});

test("a collection lists a wrapper's values beside the others, for logDict", async () => {
  class Scored extends LightningModule {
    layer = new nn.Linear(1, 1);
    scores = new MetricCollection({ recalls: recalls({ prefix: 'r' }), mean: new MulticlassRecall(3) }).clone(
      { prefix: 'val_' },
    );
    override validationStep([given, wanted]: Tensor[]) {
      this.scores.update(given, wanted);
    }
    override onValidationEpochEnd() {
      this.logDict(this.scores.compute());
    }
    override configureOptimizers() {
      return new optim.SGD(this.parameters());
    }
  }
  const [logged] = await quietTrainer().validate(new Scored(), [[preds, target]], { verbose: false });
  assertClose(logged, { val_r0: 0.5, val_r1: 0.5, val_r2: 0, val_mean: 1 / 3 }, { atol: 1e-6, rtol: 0 });
});

test('Pearson keeps its precision under a large offset', () => {
  const metric = new metrics.PearsonCorrCoef();
  const x = torch.tensor([1, 2, 4, 3], { dtype: 'float64' }).add(1e12);
  for (const half of x.chunk(2)) metric.update(half, half.neg());
  expect(metric.compute().item()).toBe(-1);
});

test.each<[string, () => unknown, RegExp]>([
  [
    'a multilabel kappa',
    () => new metrics.CohenKappa({ task: 'multilabel', numLabels: 2 }),
    /not a valid task/,
  ],
  [
    'classes where scores are needed',
    () => new metrics.BinaryCalibrationError().update(target, target),
    /floating-point score/,
  ],
  [
    'more predictions than targets',
    () => new metrics.WordErrorRate().update(['a', 'b'], 'a'),
    /2 predictions for 1 targets/,
  ],
  [
    'tokens where text is needed',
    () => new metrics.BLEUScore().update([[1]] as never, ['a']),
    /must be a string/,
  ],
  [
    'an image below the window',
    () =>
      new metrics.StructuralSimilarityIndexMeasure().update(
        torch.ones([1, 1, 4, 4]),
        torch.ones([1, 1, 4, 4]),
      ),
    /too small/,
  ],
  [
    'graded relevance in MRR',
    () => new metrics.RetrievalMRR().update(preds.float(), preds, { indexes: target }),
    /from 0 to 1/,
  ],
  [
    'one sample for R2',
    () => new metrics.R2Score().forward(torch.ones([1]), torch.ones([1])),
    /two or more samples/,
  ],
])('%s is refused', (_what, call, message) => {
  expect(call).toThrow(message);
});
