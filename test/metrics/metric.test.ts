import { deserialize, metrics, serialize, torch, type Tensor } from 'fulmen';

const { tensor } = torch;

class Range extends metrics.Metric {
  seen = this.addState('seen', [], 'cat');
  declare total: Tensor;

  constructor() {
    super();
    this.addState('total', { default: tensor(0), distReduceFx: 'sum' });
  }

  update(values: Tensor) {
    this.seen.push(values);
    this.total = this.total.add(values.sum());
  }

  compute() {
    const all = metrics.dimZeroCat(this.seen);
    return all.max().sub(all.min());
  }
}

test("a user's metric keeps its state through scopes, without the graph", () => {
  const metric = new Range();
  torch.scope(() => metric.update(tensor([1, 2], { requiresGrad: true }).mul(1)));
  expect(torch.scope(() => metric.forward(tensor([5, 7])).item())).toBe(2);
  expect([metric.compute().item(), metric.total.item(), metric.forwardCache?.item()]).toEqual([6, 15, 2]);
  expect([metric.updateCount, metric.seen[0].requiresGrad]).toEqual([2, false]);
});

test.each([
  ['running totals', () => new metrics.MulticlassF1Score(3)],
  ['lists', () => new metrics.MulticlassAUROC(3)],
])('reset frees all that updates of %s allocated', (_kind, make) => {
  const metric = make();
  const [scores, target] = [torch.eye(3), torch.arange(3)];
  const live = torch.liveTensors();
  for (let i = 0; i < 5; i++) torch.scope(() => void metric.forward(scores, target));
  metric.reset();
  expect(torch.liveTensors()).toBeLessThanOrEqual(live);
  expect([metric.updateCount, metric.forwardCache]).toEqual([0, null]);
});

test('state made in inference mode can be added to outside it', () => {
  const metric = new metrics.SumMetric();
  torch.inferenceMode(() => {
    metric.reset();
    metric.update(2);
  });
  metric.update(3);
  expect(metric.compute().item()).toBe(5);
});

test('a result does not change with later updates', () => {
  const metric = new metrics.BinaryConfusionMatrix();
  const before = metric.compute();
  metric.update(tensor([0.9]), tensor([1n]));
  expect(before.sum().item()).toBe(0);
});

test('with distSyncFn, compute covers all ranks and forward only this one', () => {
  const [metric, other] = [new metrics.MeanMetric(), new metrics.MeanMetric()];
  other.update(tensor([4, 4]));
  metric.distSyncFn = (own) => [own, other.exportState()];
  expect(metric.forward(1).item()).toBe(1);
  expect([metric.compute().item(), metric.compute().item()]).toEqual([3, 3]);
  metric.syncOnCompute = false;
  expect(metric.compute().item()).toBe(1);
});

test('a metric travels with its state', async () => {
  const metric = new metrics.MulticlassAccuracy(3, { average: 'micro' });
  metric.update(tensor([0n, 1n]), tensor([0n, 2n]));
  const copy = await deserialize<typeof metric>(await serialize(metric));
  copy.forward(tensor([1n, 1n]), tensor([1n, 1n]));
  expect([copy.compute().item(), metric.compute().item()]).toEqual([0.75, 0.5]);
});

test('a refused update names the problem and loses nothing', () => {
  const metric = new metrics.Accuracy({ task: 'multiclass', numClasses: 3 });
  metric.update(tensor([1n]), tensor([1n]));
  expect(() => metric.forward(tensor([1n]), tensor([3n]))).toThrow(
    /target must hold whole numbers from 0 to 2, and holds 3/,
  );
  expect(() => metric.update(torch.rand([2, 4]), tensor([0n, 1n]))).toThrow(
    /scores \[N, 3, …\].*preds \[2, 4\]/,
  );
  expect(() => metric.update([1] as never, tensor([1n]))).toThrow(/expected two tensors/);
  expect([metric.compute().item(), metric.updateCount]).toEqual([1, 1]);
});

test.each<[() => unknown, RegExp]>([
  [() => new metrics.Accuracy('multiclass'), /numClasses must be a whole number/],
  [() => new metrics.Accuracy({ task: 'multiclass', num_classes: 3 } as never), /write 'numClasses'/],
  [() => new metrics.MeanSquaredError().update(torch.zeros([2, 1]), torch.zeros([2])), /the same shape/],
  [() => new metrics.MeanMetric('error').update(NaN), /received NaN/],
])('a mistake is named: %#', (mistake, message) => {
  expect(mistake).toThrow(message);
});

test('a collection updates, names and resets its metrics together', () => {
  const both = new metrics.MetricCollection([new metrics.SumMetric(), new metrics.MaxMetric()], {
    prefix: 'val_',
  });
  const numbers = (values: Record<string, Tensor>) =>
    Object.entries(values).map(([name, value]) => `${name} ${value.item()}`);
  both.update(5);
  expect(numbers(both.forward(2))).toEqual(['val_SumMetric 2', 'val_MaxMetric 2']);
  expect(numbers(both.compute())).toEqual(['val_SumMetric 7', 'val_MaxMetric 5']);
  both.reset();
  expect(both.compute().val_SumMetric.item()).toBe(0);
});

test('a state that is a mean weighs every forward alike', () => {
  class Level extends metrics.Metric {
    static override readonly fullStateUpdate = false;
    level = this.addState('level', torch.tensor(0), 'mean');
    update(value: Tensor): void {
      this.level = value;
    }
    compute(): Tensor {
      return this.level;
    }
  }
  const metric = new Level();
  for (const value of [9, 0, 0]) metric.forward(torch.tensor(value));
  expect(metric.compute().item()).toBe(3);
});

test.each([2, 300])('a list state may be a window of %i items that slides', (size) => {
  class Recent extends metrics.Metric {
    values = this.addState('values', [], 'cat');
    update(value: Tensor) {
      if (this.values.push(value.mean()) > size) this.values.shift();
    }
    compute() {
      return metrics.dimZeroCat(this.values).min();
    }
  }
  const recent = new Recent();
  for (let i = 0; i < size + 3; i++) torch.scope(() => recent.update(tensor([i])));
  expect(recent.compute().item()).toBe(3);
});
