// Fabric and the utilities around it, against Lightning's: see `test/reference/fabric.py`.
import { DataLoader, F, Fabric, FabricSpikeDetection, gradNorm, measureFlops, nn, optim } from 'fulmen';
import { TensorDataset, Throughput, torch, TrainingSpikeException } from 'fulmen';
import type { Metrics, SpikeDetectionOptions, Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { reference } from '../support/reference';
import { useScratch } from '../support/scratch';

const scratch = useScratch();
const expected = reference<{
  weights: Record<string, Record<string, Tensor>>;
  flops: Record<string, number[]>;
  throughput: Metrics[];
  norms: Metrics;
  losses: number[];
  spikes: [SpikeDetectionOptions, number | null][];
}>('fabric');

test.each([
  ['32-true', 1e-6],
  // Processors differ in how they multiply in 16 bits.
  ['bf16-mixed', 1e-2],
  ['bf16-true', 2e-2],
] as const)("a loop at %s ends with Lightning's weights", async (precision, atol) => {
  const fabric = new Fabric({ accelerator: 'cpu', precision });
  torch.manualSeed(0);
  const data = new TensorDataset(torch.randn([16, 4]), torch.randn([16, 2]));
  const net = fabric.initModule(
    () => new nn.Sequential(new nn.Linear(4, 6), new nn.Tanh(), new nn.Linear(6, 2)),
  );
  const [model, optimizer] = await fabric.setup(
    net,
    new optim.SGD(net.parameters(), { lr: 0.1, momentum: 0.9 }),
  );
  const loader = fabric.setupDataloaders(new DataLoader(data, { batchSize: 4, shuffle: true }));
  for (let epoch = 0; epoch < 2; epoch++) {
    for await (const [x, y] of loader) {
      optimizer.zeroGrad();
      fabric.backward(F.mseLoss(model.forward(x), y));
      fabric.clipGradients(model, optimizer, { maxNorm: 0.5 });
      optimizer.step();
    }
  }
  assertClose(model.stateDict(), expected.weights[precision], { rtol: 0, atol });
});

describe("measureFlops counts what Lightning counts on 'meta'", () => {
  test.each<[string, () => nn.Module, number[]]>([
    ['linear', () => new nn.Sequential(new nn.Linear(5, 7), new nn.Linear(7, 3)), [2, 4, 5]],
    [
      'convolutions',
      () => new nn.Sequential(new nn.Conv2d(4, 6, 3, 2), new nn.ConvTranspose2d(6, 2, 4, 2)),
      [2, 4, 9, 9],
    ],
    ['transformer', () => new nn.TransformerEncoderLayer(8, 2, 16, 0), [5, 3, 8]],
  ])('for the model %s', (name, build, shape) => {
    const model = build();
    const forward = (): Tensor => model.forward(torch.ones(shape)) as Tensor;
    expect([measureFlops(model, forward), measureFlops(model, forward, (y) => y.sum())]).toEqual(
      expected.flops[name],
    );
  });
});

test("Throughput gives Lightning's rates", () => {
  const meter = new Throughput({ availableFlops: 1000, worldSize: 2, windowSize: 3 });
  const results = [1, 2, 3, 4].map((step) => {
    meter.update({
      time: step ** 1.5,
      batches: step,
      samples: 4 * step,
      lengths: 9 * step ** 2,
      flops: 100 + step,
    });
    return meter.compute();
  });
  assertClose(results, expected.throughput, { rtol: 1e-12, atol: 0 });
});

test("gradNorm gives Lightning's names and norms", () => {
  torch.manualSeed(0);
  const model = new nn.Sequential(new nn.Linear(3, 4), new nn.Linear(4, 2));
  model
    .forward(torch.ones([3]))
    .square()
    .sum()
    .backward();
  const norms = ([1, 2, 2.5, 'inf'] as const).map((order) => gradNorm(model, order));
  assertClose(Object.assign({}, ...norms), expected.norms, { rtol: 1e-5, atol: 0 });
});

test.each(expected.spikes)('with %j, the spike is where Lightning finds it', async (options, batchIdx) => {
  const fabric = new Fabric({
    callbacks: new FabricSpikeDetection({ ...options, excludeBatchesPath: scratch() }),
  });
  const found = async (): Promise<void> => {
    for (const [index, loss] of expected.losses.entries())
      await fabric.call('onTrainBatchEnd', fabric, loss, null, index);
  };
  await expect(found()).rejects.toEqual(new TrainingSpikeException(batchIdx!));
});
