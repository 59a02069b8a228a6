// Random draws, each with the mean and the standard deviation of its distribution.
import { F, torch, type Tensor } from 'fulmen';

const { aten } = torch.ops;
export const COUNT = 20_000;

const blank = (): Tensor => torch.zeros([COUNT]);
const weights = (rows: number[]): Tensor =>
  torch
    .arange(3)
    .float()
    .repeat([...rows, 1]);
const [UNIFORM, OF_SIX, OF_WEIGHTS] = [Math.sqrt(1 / 12), Math.sqrt(35 / 12), Math.sqrt(2 / 9)];

function nativeDropoutGradient(): Tensor {
  const input = blank().requiresGrad_();
  return torch.autograd.grad(aten.native_dropout<Tensor[]>(input, 0.2, true)[0].sum(), input)[0];
}

export const DRAWS: Record<string, [draw: () => Tensor, mean: number, deviation: number]> = {
  rand: [() => torch.rand([COUNT]), 0.5, UNIFORM],
  'rand in float64': [() => torch.rand([COUNT], { dtype: 'float64' }), 0.5, UNIFORM],
  'rand in bfloat16': [() => torch.rand([COUNT], { dtype: 'bfloat16' }), 0.5, UNIFORM],
  randLike: [() => torch.randLike(blank()), 0.5, UNIFORM],
  uniform_: [() => blank().uniform_(-1, 3), 1, 4 * UNIFORM],
  randn: [() => torch.randn([COUNT]), 0, 1],
  randnLike: [() => torch.randnLike(blank()), 0, 1],
  normal_: [() => blank().normal_(2, 3), 2, 3],
  'normal of tensors': [() => torch.normal(blank().add(1), blank().add(2)), 1, 2],
  randint: [() => torch.randint(-2, 4, [COUNT]), 0.5, OF_SIX],
  randintLike: [() => torch.randintLike(blank(), 6), 2.5, OF_SIX],
  random_: [() => blank().random_(1, 7), 3.5, OF_SIX],
  randperm: [() => torch.randperm(2 * COUNT).narrow(0, 0, COUNT), COUNT, 2 * COUNT * UNIFORM],
  exponential_: [() => blank().exponential_(4), 0.25, 0.25],
  bernoulli: [() => blank().add(0.1).bernoulli(), 0.1, 0.3],
  'bernoulli_ of a tensor': [() => blank().bernoulli_(blank().add(0.9)), 0.9, 0.3],
  dropout: [() => F.dropout(blank().add(1), 0.2), 1, 0.5],
  nativeDropout: [() => aten.native_dropout<Tensor[]>(blank().add(1), 0.2, true)[0], 1, 0.5],
  "nativeDropout's gradient": [nativeDropoutGradient, 1, 0.5],
  'multinomial with replacement': [() => weights([]).multinomial(COUNT, true), 5 / 3, OF_WEIGHTS],
  'multinomial without': [() => weights([COUNT]).multinomial(2).select(1, 1), 4 / 3, OF_WEIGHTS],
};
