// The rules cover what Fulmen's own models, layers and metrics call in a Trainer's steps.
import { DataLoader, F, LightningModule, metrics, nn, optim, torch, type Tensor } from 'fulmen';
import type { ModelInputs, ModelWithHead } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { AUTO, batchFor, headsOf, shaken, TINY, type Family } from '../../models/tiny';
import { quietTrainer } from '../../support/training';
import { useCpuPlugin, xlaTrainer } from '../fixtures/runs';

useCpuPlugin();

/** Descends what `loss` makes of `net` and a batch. */
class Descent<Net extends nn.Module, Batch> extends LightningModule {
  constructor(
    readonly net: Net,
    readonly loss: (net: Net, batch: Batch) => Tensor,
  ) {
    super();
  }

  override trainingStep(batch: Batch): Tensor {
    return this.loss(this.net, batch);
  }

  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: 0.1 });
  }
}

/** Checks that one step on XLA leaves the state that an eager one does. */
async function compareStep<Net extends nn.Module, Batch>(
  make: () => [Net, Batch],
  loss: (net: Net, batch: Batch) => Tensor,
) {
  const states = [];
  for (const trainer of [xlaTrainer(), quietTrainer()]) {
    torch.manualSeed(0);
    const [net, batch] = make();
    await trainer.fit(
      new Descent(net, loss),
      new DataLoader([batch], { collateFn: ([only]: Batch[]) => only }),
    );
    states.push(net.stateDict());
  }
  assertClose(states[0], states[1], { rtol: 1e-4, atol: 1e-4 });
}

// An encoder, a decoder, and a model that has both.
test.each<Family>(['bert', 'llama', 't5'])('a step of %s moves the weights as in eager mode', (family) =>
  compareStep(
    (): [ModelWithHead, ModelInputs] => {
      const model = shaken(AUTO[headsOf(family)[0]].fromConfig(TINY[family])).eval();
      return [model as ModelWithHead, batchFor(model)];
    },
    (model, batch) => model.forward(batch).loss!,
  ),
);

test('an LSTM of two layers and directions follows eager mode', () =>
  compareStep(
    () => [
      new nn.LSTM(3, 2, { numLayers: 2, bidirectional: true, batchFirst: true }),
      torch.randn([2, 3, 3]),
    ],
    (net, x) => net.forward(x)[0].square().sum(),
  ));

test('bags of embeddings follow eager mode', () =>
  compareStep(
    () => [new nn.EmbeddingBag(5, 3), torch.randint(5, [2, 3])],
    (net, ids) => net.forward(ids).square().sum(),
  ));

test('cross entropy takes weights, smoothing and an ignored class at once', () =>
  compareStep(
    () => [new nn.Linear(3, 4), [torch.randn([5, 3]), torch.arange(5).sub(1), torch.rand([4])]],
    (net, [x, target, weight]) =>
      F.crossEntropy(net.forward(x), target, { weight, ignoreIndex: -1, labelSmoothing: 0.2 }),
  ));

test('metrics that are updated in a step have their eager values', async () => {
  const classes = { task: 'multiclass', numClasses: 4 } as const;
  const results = [];
  for (const trainer of [xlaTrainer(), quietTrainer()]) {
    torch.manualSeed(0);
    const ofClasses = [
      new metrics.Accuracy(classes),
      new metrics.Accuracy({ ...classes, topK: 2, ignoreIndex: 0 }),
      new metrics.F1Score({ ...classes, average: 'macro' }),
      new metrics.ConfusionMatrix(classes),
      new metrics.AUROC(classes),
    ];
    const ofNumbers = [new metrics.MeanSquaredError(), new metrics.R2Score(), new metrics.PearsonCorrCoef()];
    const mean = new metrics.MeanMetric();
    const model = new Descent(new nn.Linear(3, 4), (net, [x, target]: Tensor[]) => {
      const scores = net.forward(x);
      for (const metric of ofClasses) metric.update(scores, target);
      for (const metric of ofNumbers) metric.update(scores.select(1, 0), x.select(1, 0));
      mean.update(scores);
      return scores.sum();
    });
    const samples = torch
      .randn([12, 3])
      .unbind()
      .map((x, i) => [x, torch.tensor(i % 4, { dtype: 'int64' })]);
    await trainer.fit(model, new DataLoader(samples, { batchSize: 12 }));
    results.push([...ofClasses, ...ofNumbers, mean].map((metric) => metric.compute()));
  }

  assertClose(results[0], results[1]);
});
