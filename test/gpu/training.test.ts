// A Trainer on one real GPU.
import { F, NativeAMPPlugin, nn, torch, Trainer, type Tensor } from 'fulmen';
import { assertClose, runIf } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { Classifier, classifier, fit, ROUNDING, samples, type Batch } from './fixtures/classifier';
import { accelerator, device, memoryInUse, withGpus } from './fixtures/hardware';

const scratch = useScratch();
const oneGpu = withGpus(1);
const onGpu = { accelerator, devices: 1 } as const;

runIf({ minGpus: 1 })("accelerator: 'auto' takes the GPU", () => {
  expect(new Trainer({ devices: 1, logger: false }).strategy.rootDevice).toBe('cuda:0');
});

oneGpu("convolution, attention and their gradients are the CPU's", () => {
  const net = new nn.Sequential(new nn.Conv2d(2, 4, 3), new nn.BatchNorm2d(4), new nn.MaxPool2d(2)).double();
  const images = torch.randn([3, 2, 10, 10], { dtype: 'float64' });
  const [expected, actual] = (['cpu', device] as const).map((place) => {
    const x = images.to(place).detach().requiresGrad_();
    const features = net.to(place).forward(x);
    const y = F.scaledDotProductAttention(features, features, features, { isCausal: true });
    y.square().sum().backward();
    return [y.detach().cpu(), x.grad?.cpu()];
  });
  assertClose(actual, expected);
});

oneGpu.each([['LSTM'], ['GRU']] as const)("%s gives the CPU's outputs and gradients", (name) => {
  const layer = new nn[name](4, 3, { numLayers: 2, bidirectional: true }).double() as nn.GRU;
  const sequences = torch.randn([5, 2, 4], { dtype: 'float64' });
  const [expected, actual] = (['cpu', device] as const).map((place) => {
    const [output] = layer.to(place).forward(sequences.to(place));
    const gradients = torch.autograd.grad(output.square().sum(), layer.parameters());
    return [output.detach(), ...gradients].map((value) => value.cpu());
  });
  assertClose(actual, expected);
});

oneGpu('each batch has arrived by the time that its step reads it', async () => {
  const batches = Array.from({ length: 24 }, (_, index) => torch.full([2 ** 20], index));
  const work = torch.eye(256, { device });
  const sums: Tensor[] = [];
  const model = Object.assign(classifier(), {
    predictStep(batch: Tensor) {
      // Nothing here waits for the GPU, so later copies start while this batch is still to be read.
      for (let i = 0; i < 20; i++) work.matmul(work);
      sums.push(batch.double().mean().keep());
    },
  });
  await quietTrainer(onGpu).predict(model, batches, { returnPredictions: false });
  expect(sums.map((sum) => sum.item())).toEqual([...batches.keys()]);
});

oneGpu.each([
  ['16-mixed', 'float16'],
  ['bf16-mixed', 'bfloat16'],
] as const)(
  '%s computes in %s, and keeps float32 weights near those of float32',
  async (precision, dtype) => {
    const [model, dtypes] = [classifier(), new Set<string>()];
    model.net.registerForwardHook((_module, _inputs, output) => void dtypes.add(output.dtype));
    const { weights } = await fit(model, { ...onGpu, precision });
    expect([...dtypes]).toEqual([dtype]);
    assertClose(weights, (await fit(classifier())).weights, { rtol: 0, atol: 0.03 });
  },
);

oneGpu('the scaler skips the steps that overflow, and backs off until they do not', async () => {
  const scaler = new torch.amp.GradScaler({ initScale: 2 ** 24 });
  const start = classifier().stateDict();
  const plugins = new NativeAMPPlugin({ scaler });
  assertClose((await fit(classifier(), { ...onGpu, plugins, maxSteps: 2 })).weights, start);
  expect(scaler.getScale()).toBe(2 ** 22);
  const { metrics } = await fit(classifier(), { ...onGpu, plugins, maxEpochs: 8 });
  expect(metrics.val_accuracy).toBeGreaterThan(0.75);
});

oneGpu("a step's result reaches the metrics in mixed precision, also when run by hand", async () => {
  const model = Object.assign(classifier(), {
    trainingStep: ([x]: Batch) => ({
      loss: model.forward(x).float().mul(0).sum().add(171),
      log: { logged: x.newFull([], 12) },
      progressBar: { shown: 17 },
      extra: 549,
    }),
  });
  const trainer = quietTrainer({ ...onGpu, precision: 16, fastDevRun: true });
  await trainer.fit(model, samples());
  const [batch] = samples();
  expect(trainer.runTrainingBatch(batch, 0)).toMatchObject({
    signal: 0,
    batchLogMetrics: { logged: 12 },
    trainingStepOutputForEpochEnd: { extra: 549, progressBar: { shown: 17 } },
  });
  expect(trainer.optimizerClosure(batch, 0, 0, trainer.optimizers[0], trainer.hiddens).loss.item()).toBe(171);
});

oneGpu('hooks and recomputation run in backward, and what a hook throws comes out of it', () => {
  const net = new nn.Sequential(new nn.Linear(4, 4), new nn.Dropout(0.5)).to(device);
  const x = torch.ones([8, 4], { device, requiresGrad: true });
  const forward = (input: Tensor): Tensor => net.forward(input);
  const seen: string[] = [];
  x.registerHook((gradient) => void seen.push(gradient.device));
  const [plain, recomputed] = [() => forward(x), () => torch.checkpoint(forward, x)].map((run) => {
    torch.manualSeed(1);
    return torch.autograd.grad(run().sum(), x);
  });
  assertClose(recomputed, plain);
  expect(seen).toEqual([device, device]);

  x.registerHook(() => {
    throw new RangeError('from a hook');
  });
  expect(() => forward(x).sum().backward()).toThrow('from a hook');
});

oneGpu.each([32, 16] as const)(
  'at precision %d, a resumed run ends as one never stopped',
  async (precision) => {
    const [ckptPath, design] = [scratch('middle.ckpt'), { optimizer: 'adam', dropout: 0.3 } as const];
    const callbacks = callback({
      onTrainBatchEnd: (trainer) => (trainer.globalStep === 3 ? trainer.saveCheckpoint(ckptPath) : undefined),
    });
    const expected = await fit(classifier(design), { ...onGpu, precision, callbacks });
    torch.manualSeed(7);
    assertClose(await fit(new Classifier(design), { ...onGpu, precision }, { ckptPath }), expected, ROUNDING);
  },
);

oneGpu('memory does not grow from epoch to epoch', async () => {
  const used: number[] = [];
  const callbacks = callback({ onTrainEpochStart: () => void used.push(memoryInUse()) });
  await fit(classifier({ optimizer: 'adam', norm: true }), {
    ...onGpu,
    precision: 16,
    maxEpochs: 30,
    callbacks,
  });
  expect(Math.max(...used.slice(10))).toBeLessThanOrEqual(Math.max(...used.slice(2, 10)));
});

oneGpu('a run that is out of memory rejects, and the next one trains', async () => {
  const greedy = Object.assign(classifier(), { trainingStep: () => torch.empty([2 ** 46], { device }) });
  await expect(fit(greedy, onGpu)).rejects.toThrow(torch.OutOfMemoryError);
  assertClose(await fit(classifier(), onGpu), await fit(classifier()), ROUNDING);
});
