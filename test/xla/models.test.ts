// Whole models on XLA's CPU plugin follow their eager runs.
import { DataLoader, F, nn, optim, TensorDataset, torch, type Tensor, type TrainerOptions } from 'fulmen';
import { quietTrainer } from '../support/training';
import { Classifier, fitted, loader, useCpuPlugin, xlaTrainer } from './fixtures/runs';

useCpuPlugin();

const STEPS = 20;

class WithAdamW extends Classifier {
  override configureOptimizers() {
    return new optim.AdamW(this.parameters(), { lr: 1e-3 });
  }
}

const convolution = (from: number, to: number, size: number, stride: number) => [
  new nn.Conv2d(from, to, size, { stride, padding: size >> 1, bias: false }),
  new nn.BatchNorm2d(to),
];

class ResidualBlock extends nn.Module {
  body: nn.Sequential;
  shortcut: nn.Sequential;

  constructor(from: number, to: number, stride: number) {
    super();
    const relu = new nn.ReLU({ inplace: true });
    this.body = new nn.Sequential(...convolution(from, to, 3, stride), relu, ...convolution(to, to, 3, 1));
    this.shortcut = new nn.Sequential(...(stride > 1 ? convolution(from, to, 1, stride) : []));
  }

  forward(x: Tensor): Tensor {
    return this.body.forward(x).add_(this.shortcut.forward(x)).relu_();
  }
}

const resNet = () =>
  new nn.Sequential(
    ...convolution(3, 4, 7, 2),
    new nn.ReLU(),
    new nn.MaxPool2d(3, 2, 1),
    new ResidualBlock(4, 4, 1),
    new ResidualBlock(4, 8, 2),
    new nn.AdaptiveAvgPool2d(1),
    new nn.Flatten(),
    new nn.Linear(8, 3),
  );

const [VOCABULARY, LENGTH, WIDTH] = [20, 8, 16];

class Gpt extends nn.Module {
  tokens = new nn.Embedding(VOCABULARY, WIDTH);
  positions = new nn.Embedding(LENGTH, WIDTH);
  norms = [0, 1, 2].map(() => new nn.LayerNorm(WIDTH));
  qkv = new nn.Linear(WIDTH, 3 * WIDTH);
  mix = new nn.Linear(WIDTH, WIDTH);
  mlp = new nn.Sequential(new nn.Linear(WIDTH, 4 * WIDTH), new nn.GELU(), new nn.Linear(4 * WIDTH, WIDTH));

  forward(ids: Tensor): Tensor {
    let x = this.tokens.forward(ids).add(this.positions.forward(torch.arange(LENGTH)));
    const [q, k, v] = this.qkv
      .forward(this.norms[0].forward(x))
      .split(WIDTH, 2)
      .map((part) => part.view([-1, LENGTH, 2, WIDTH / 2]).transpose(1, 2));
    const attended = F.scaledDotProductAttention(q, k, v, { isCausal: true });
    x = x.add(this.mix.forward(attended.transpose(1, 2).reshape(x.shape)));
    x = x.add(this.mlp.forward(this.norms[1].forward(x)));
    return F.linear(this.norms[2].forward(x), this.tokens.weight);
  }
}

function batchesOf(inputs: () => Tensor, labels: () => Tensor): DataLoader {
  torch.manualSeed(1);
  return new DataLoader(new TensorDataset(inputs(), labels()), { batchSize: 8 });
}

const SAMPLES = 8 * STEPS;
const ids = () => torch.randint(VOCABULARY, [SAMPLES, LENGTH]);
const images = () => torch.randn([SAMPLES, 3, 16, 16]);
const mlp = () =>
  new nn.Sequential(new nn.Linear(6, 16, false), new nn.BatchNorm1d(16), new nn.ReLU(), new nn.Linear(16, 3));

test.each<[string, () => nn.Module, () => DataLoader, TrainerOptions, number]>([
  ['an MLP with batch norm', mlp, () => loader(SAMPLES, 8), {}, 1e-4],
  ['a ResNet', resNet, () => batchesOf(images, () => torch.randint(3, [SAMPLES])), {}, 1e-4],
  ['a GPT with clipping', () => new Gpt(), () => batchesOf(ids, ids), { gradientClipVal: 1 }, 1e-4],
  ['an MLP in float64', mlp, () => loader(SAMPLES, 8), { precision: '64-true' }, 1e-10],
  ['an MLP in bf16-mixed', mlp, () => loader(SAMPLES, 8), { precision: 'bf16-mixed' }, 3e-2],
  ['an MLP in bf16-true', mlp, () => loader(SAMPLES, 8), { precision: 'bf16-true' }, 3e-2],
])('%s has the losses of its eager run', async (_name, net, data, options, tolerance) => {
  const make = () => new WithAdamW(net());
  const eager = await fitted(make, quietTrainer(options), data());
  const trainer = xlaTrainer(options);
  const { losses } = await fitted(make, trainer, data());

  expect(trainer.compileStats).toMatchObject({ replayed: STEPS, eager: 0 });
  expect(losses[0].dtype).toBe(eager.losses[0].dtype);
  expect(torch.stack(losses).sub(torch.stack(eager.losses)).abs().max().item()).toBeLessThan(tolerance);
});
