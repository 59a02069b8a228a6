import { metrics, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const { tensor } = torch;
const SAMPLES = 60;

/** Logits of which most lie between 0 and 1, so that small batches look like probabilities. */
function inputs(task: 'binary' | 'multiclass' | 'multilabel'): [Tensor, Tensor] {
  torch.manualSeed(1);
  const shape = task === 'binary' ? [SAMPLES] : [SAMPLES, 3];
  const logits = torch.randn(shape).mul(0.5).add(0.4);
  return [logits, task === 'multiclass' ? torch.randint(3, [SAMPLES]) : torch.randint(2, shape)];
}

const cases: [string, Parameters<typeof inputs>[0], () => metrics.Metric][] = [
  ['BinaryAUROC', 'binary', () => new metrics.BinaryAUROC()],
  ['a binned BinaryAUROC', 'binary', () => new metrics.BinaryAUROC({ thresholds: 50 })],
  ['MulticlassAUROC', 'multiclass', () => new metrics.MulticlassAUROC(3)],
  ['a binned MulticlassAUROC', 'multiclass', () => new metrics.MulticlassAUROC(3, { thresholds: 50 })],
  ['MultilabelAUROC', 'multilabel', () => new metrics.MultilabelAUROC(3, { average: 'micro' })],
  ['BinaryAccuracy', 'binary', () => new metrics.BinaryAccuracy()],
  ['BinarySpecificity', 'binary', () => new metrics.BinarySpecificity({ threshold: 0.65 })],
  ['MultilabelF1Score', 'multilabel', () => new metrics.MultilabelF1Score(3, { average: 'weighted' })],
  ['BinaryConfusionMatrix', 'binary', () => new metrics.BinaryConfusionMatrix()],
  ['MultilabelConfusionMatrix', 'multilabel', () => new metrics.MultilabelConfusionMatrix(3)],
];

describe.each(cases)('%s of logits', (_name, task, make) => {
  const [logits, target] = inputs(task);
  const one = (i: number) => [logits.narrow(0, i, 1), target.narrow(0, i, 1)];
  const whole = make();
  whole.update(logits, target);

  test('is the same one sample at a time', () => {
    const metric = make();
    for (let i = 0; i < SAMPLES; i++) metric.update(...one(i));
    assertClose(metric.compute(), whole.compute());
  });

  test('is the same from ranks that each have one sample', () => {
    const states = Array.from({ length: SAMPLES }, (_, i) => {
      const rank = make();
      rank.update(...one(i));
      return rank.exportState();
    });
    assertClose(make().computeMerged(states), whole.compute());
  });
});

test.each(['float32', 'bfloat16'] as const)(
  '%s logits whose sigmoids all round to 1 are still ranked',
  (dtype) => {
    const metric = new metrics.BinaryAUROC();
    metric.update(tensor([100, 200, 300, 400]).to(dtype), tensor([0n, 0n, 1n, 1n]));
    expect(metric.compute().item()).toBe(1);
  },
);

test('logits whose softmaxes all round to 0 or 1 are still ranked', () => {
  const metric = new metrics.MulticlassAUROC(2);
  const margins = tensor([1000, 2000, 3000, 4000]);
  metric.update(torch.stack([torch.zeros([4]), margins], 1), tensor([0n, 0n, 1n, 1n]));
  expect(metric.compute().item()).toBe(1);
});

test('probabilities stay probabilities after a reset that follows logits', () => {
  const metric = new metrics.BinaryAccuracy();
  metric.update(tensor([-3]), tensor([0n]));
  metric.reset();
  metric.update(tensor([0.2]), tensor([0n]));
  expect(metric.compute().item()).toBe(1);
});

test('a state that holds only the four counts is accepted', () => {
  const metric = new metrics.BinaryAccuracy();
  const [tp, fp, tn, fn] = [3n, 1n, 0n, 0n].map((count) => tensor([count]));
  metric.mergeState({ updates: 1, values: { tp, fp, tn, fn } });
  expect(metric.compute().item()).toBe(0.75);
});

test.each(cases.filter(([name]) => /^\w+AUROC$/.test(name)))(
  '%s ranks later logits together with the probabilities that a checkpoint of format 1 holds',
  (_name, task, make) => {
    const [logits, target] = inputs(task);
    const [whole, earlier, resumed] = [make(), make(), make()];
    const [early, late] = logits.chunk(2);
    whole.update(logits, target);
    earlier.update(task === 'multiclass' ? early.softmax(1) : early.sigmoid(), target.chunk(2)[0]);
    const { scores, hits, bins } = earlier.exportState().values;
    resumed.mergeState({ updates: 1, values: { scores, hits, bins } });
    resumed.update(late, target.chunk(2)[1]);
    assertClose(make().computeMerged([resumed.exportState()]), whole.compute());
  },
);
