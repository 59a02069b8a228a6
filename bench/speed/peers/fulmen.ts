// The workloads in Fulmen's Trainer. `../session.ts` describes what a peer reports.
import { readSync, writeSync } from 'node:fs';
import { GCProfiler } from 'node:v8';
import { DataLoader, F, LightningModule, nn, optim, TensorDataset, torch, Trainer } from 'fulmen';
import type { Tensor } from 'fulmen';
import type { Plan } from '../workloads';

const plan = JSON.parse(process.argv[2]) as Plan;
const CHANNEL = 3;
const VOCABULARY = 65;
const image = ({ cnn: [1, 28, 28], resnet: [3, 32, 32] } as Partial<Record<string, number[]>>)[plan.model];

const times = <T>(count: number, make: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, index) => make(index));

// Each entry takes about 100 bytes.
Object.assign(globalThis, { heap: times(plan.heap * 10_000, (id) => ({ id, tags: [id] })) });

/** Starts counting full collections, and gives the function that stops. Only a simulated run pays for this. */
function countCollections(): () => number {
  if (!plan.simulated) return () => NaN;
  const profiler = new GCProfiler();
  profiler.start();
  return () => profiler.stop().statistics.filter(({ gcType }) => gcType === 'MarkSweepCompact').length;
}

class Attention extends nn.Module {
  static override scoped = plan.tuned;
  norm1 = new nn.LayerNorm(plan.width);
  qkv = new nn.Linear(plan.width, 3 * plan.width);
  out = new nn.Linear(plan.width, plan.width);
  norm2 = new nn.LayerNorm(plan.width);
  up = new nn.Linear(plan.width, 4 * plan.width);
  down = new nn.Linear(4 * plan.width, plan.width);

  override forward(x: Tensor): Tensor {
    const [batch, length, width] = x.shape;
    const [q, k, v] = this.qkv
      .forward(this.norm1.forward(x))
      .split(width, 2)
      .map((part) => part.view([batch, length, -1, 32]).transpose(1, 2));
    const mixed = F.scaledDotProductAttention(q, k, v, { isCausal: true });
    x = x.add(this.out.forward(mixed.transpose(1, 2).reshape([batch, length, width])));
    return x.add(this.down.forward(F.gelu(this.up.forward(this.norm2.forward(x)))));
  }
}

class Tokens extends nn.Module {
  tokens = new nn.Embedding(VOCABULARY, plan.width);
  positions = new nn.Embedding(plan.length, plan.width);

  override forward(ids: Tensor): Tensor {
    return this.tokens.forward(ids).add(this.positions.weight);
  }
}

class Residual extends nn.Module {
  static override scoped = plan.tuned;
  linear = new nn.Linear(64, 64);

  override forward(x: Tensor): Tensor {
    return x.add(this.linear.forward(x).tanh().mul(0.5));
  }
}

const convolution = (inputs: number, outputs: number, size: number, stride: number): nn.Sequential =>
  new nn.Sequential(
    new nn.Conv2d(inputs, outputs, size, stride, size >> 1, { bias: false }),
    new nn.BatchNorm2d(outputs),
  );

class BasicBlock extends nn.Module {
  static override scoped = plan.tuned;
  first: nn.Sequential;
  second: nn.Sequential;
  shortcut: nn.Layer;

  constructor(inputs: number, outputs: number) {
    super();
    const stride = outputs / inputs;
    this.first = convolution(inputs, outputs, 3, stride);
    this.second = convolution(outputs, outputs, 3, 1);
    this.shortcut = stride > 1 ? convolution(inputs, outputs, 1, stride) : new nn.Identity();
  }

  override forward(x: Tensor): Tensor {
    return this.second.forward(this.first.forward(x).relu()).add(this.shortcut.forward(x)).relu();
  }
}

const layers: Record<Plan['model'], () => nn.Layer[]> = {
  tiny: () => [
    ...times(plan.depth, (i) => [new nn.Linear(i === 0 ? 32 : 64, 64), new nn.ReLU()]).flat(),
    new nn.Linear(64, 2),
  ],
  mlp: () => [
    new nn.Linear(784, 1000),
    new nn.Tanh(),
    new nn.BatchNorm1d(1000),
    new nn.Dropout(0.2),
    new nn.Linear(1000, 10),
  ],
  cnn: () => [
    new nn.Conv2d(1, 32, 3),
    new nn.ReLU(),
    new nn.Conv2d(32, 64, 3),
    new nn.ReLU(),
    new nn.MaxPool2d(2),
    new nn.Flatten(),
    new nn.Linear(9216, 128),
    new nn.ReLU(),
    new nn.Linear(128, 10),
  ],
  resnet: () => [
    convolution(3, 64, 3, 1),
    new nn.ReLU(),
    ...[64, 64, 128, 128, 256, 256, 512, 512].map((width, i, all) => new BasicBlock(all[i - 1] ?? 64, width)),
    new nn.AdaptiveAvgPool2d(1),
    new nn.Flatten(),
    new nn.Linear(512, 10),
  ],
  gpt: () => [
    new Tokens(),
    ...times(plan.depth, () => new Attention()),
    new nn.LayerNorm(plan.width),
    new nn.Linear(plan.width, VOCABULARY),
    new nn.Flatten(0, 1),
  ],
  residual: () => [
    new nn.Linear(4, 64),
    ...times(plan.depth, () => new Residual()),
    new nn.Linear(64, 2),
    new nn.Flatten(0, 1),
  ],
};

function makeData(): TensorDataset {
  const { model, samples, length } = plan;
  if (model === 'gpt') {
    const walk = torch
      .randint(3, [samples, length + 1])
      .cumsum(1)
      .remainder(VOCABULARY);
    return new TensorDataset(walk.narrow(1, 0, length), walk.narrow(1, 1, length));
  }
  const x = torch.randn([
    samples,
    ...{ tiny: [32], mlp: [784], cnn: [784], resnet: [3072], residual: [length, 4] }[model],
  ]);
  const y = x.narrow(-1, 0, x.size(-1) >= 784 ? 10 : 2).argmax(-1);
  return new TensorDataset(image ? x.view([samples, ...image]) : x, y);
}

class Model extends LightningModule {
  net = new nn.Sequential(...layers[plan.model]());
  #steps = 0;
  #started = 0;
  #collections = countCollections();

  override trainingStep([x, y]: Tensor[]): Tensor {
    if (this.#steps === 0) torch.manualSeed(1);
    const loss = F.crossEntropy(this.net.forward(x), y.flatten());
    this.log('loss', plan.reads ? loss.item() : loss);
    return loss;
  }

  override validationStep(batch: Tensor[]): Tensor {
    return this.trainingStep(batch);
  }

  override onTrainBatchEnd({ loss }: { loss: Tensor }): void {
    this.#count(loss);
  }

  override onValidationBatchEnd(loss: Tensor): void {
    this.#count(loss);
  }

  override configureOptimizers(): optim.Optimizer {
    if (plan.model === 'mlp') return new optim.Adam(this.parameters(), { lr: 1e-3 });
    if (plan.model === 'tiny') return new optim.SGD(this.parameters(), { lr: 0.01 });
    return new optim.AdamW(this.parameters(), { lr: 1e-3 });
  }

  #count(loss: Tensor): void {
    const steps = ++this.#steps;
    if (this.globalRank > 0) return;
    if (steps === 1) writeSync(CHANNEL, 'started\n');
    if (steps % plan.steps > 0) return;
    writeSync(
      CHANNEL,
      `${loss.item()} ${(performance.now() - this.#started) / 1000} ${this.#collections()}\n`,
    );
    readSync(CHANNEL, Buffer.alloc(1));
    this.#collections = countCollections();
    this.#started = performance.now();
  }
}

torch.manualSeed(0);
const loader = new DataLoader(makeData(), { batchSize: plan.batchSize, shuffle: !plan.inference, seed: 0 });
const model = new Model();
if (plan.tuned && image) model.to({ memoryFormat: 'channels_last' });
const trainer = new Trainer({
  accelerator: plan.device,
  devices: plan.ranks,
  precision: plan.precision,
  compile: plan.compiled,
  maxSteps: plan.rounds * plan.steps,
});
await (plan.inference ? trainer.validate(model, loader) : trainer.fit(model, loader));
