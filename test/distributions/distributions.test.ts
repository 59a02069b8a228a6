import {
  deserialize,
  distributions,
  LightningModule,
  nn,
  optim,
  serialize,
  torch,
  type Tensor,
} from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { quietTrainer } from '../support/training';

const { Bernoulli, Categorical, Independent, MultivariateNormal, Normal, TransformedDistribution } =
  distributions;
const { constraints, klDivergence } = distributions;

test('torch.distributions is the same namespace', () => {
  expect(torch.distributions).toBe(distributions);
});

test.each<[string, () => unknown, RegExp]>([
  [
    'a scale of 0',
    () => new Normal(0, torch.tensor([1, 0])),
    /Normal: scale must be a number above 0, and float32\[2\] holds 0/,
  ],
  ['NaN logits', () => new Categorical({ logits: torch.tensor([NaN, 0]) }), /logits must be .* holds NaN/],
  ['both probs and logits', () => new Bernoulli(0.5, 0), /exactly one of probs, logits/],
  ['an array as a parameter', () => new Normal([0] as never, 1), /'loc' must be a number or a tensor/],
  [
    'parameters that do not broadcast',
    () => new Normal(torch.zeros([2]), torch.ones([3])),
    /do not broadcast/,
  ],
  [
    'a value outside the support',
    () => new Bernoulli(0.5).logProb(torch.tensor(0.5)),
    /logProb: the value must be a whole/,
  ],
  [
    'a value of another event shape',
    () => new MultivariateNormal(torch.zeros([2]), torch.eye(2)).logProb(torch.zeros([3])),
    /event's shape \[2\]/,
  ],
  [
    'a covariance that is not definite',
    () => new MultivariateNormal(torch.zeros([2]), torch.ones([2, 2])),
    /positive definite/,
  ],
  ['a count for a sample shape', () => new Normal(0, 1).sample(3 as never), /a shape such as \[10\]/],
  ['more event dimensions than the batch has', () => new Independent(new Normal(0, 1), 1), /from 0 to 0/],
  ['a batch that cannot expand', () => new Normal(torch.zeros([2]), 1).expand([1]), /does not expand/],
  [
    'a pair with no formula',
    () => klDivergence(new Normal(0, 1), new Bernoulli(0.5)),
    /Normal and Bernoulli/,
  ],
])('%s is refused', (_what, call, message) => {
  expect(call).toThrow(message);
});

test('validateArgs: false leaves values unchecked', () => {
  expect(new Bernoulli({ logits: 0, validateArgs: false }).logProb(torch.tensor(0.5)).item()).toBeCloseTo(
    -Math.LN2,
  );
});

test('a distribution stays usable after a scope has read its probabilities', () => {
  const policy = new Categorical({ logits: torch.zeros([4]) });
  torch.scope(() => void policy.sample());
  expect(policy.entropy().item()).toBeCloseTo(Math.log(4));
});

test('a cached tanh scores its own sample where that has rounded to 1', () => {
  const policy = new TransformedDistribution(
    new Normal(30, 1),
    new distributions.TanhTransform({ cacheSize: 1 }),
  );
  const action = torch.scope(() => policy.rsample());
  expect([action.item(), Number.isFinite(policy.logProb(action).item())]).toEqual([1, true]);
});

test('a masked category adds nothing to the gradient of a divergence', () => {
  const logits = torch.tensor([0.5, 0, 1], { requiresGrad: true });
  const masked = (values: Tensor) => new Categorical({ logits: values.add(torch.tensor([0, -Infinity, 0])) });
  klDivergence(masked(logits), masked(torch.zeros([3]))).backward();
  expect(logits.grad!.isfinite().all().item()).toBeTruthy();
});

test('a subclass can have a divergence of its own', () => {
  class Point extends distributions.Distribution {
    override readonly hasRsample = true;
    constructor(readonly at: Tensor) {
      super(at.shape);
    }
    override rsample(sampleShape: number[] = []): Tensor {
      return this.at.expand(this.extendedShape(sampleShape));
    }
  }
  distributions.registerKl(Point, distributions.Distribution, (p, q) => q.logProb(p.sample()).neg());
  expect(klDivergence(new Point(torch.tensor(0)), new Normal(0, 1)).item()).toBeCloseTo(
    Math.log(2 * Math.PI) / 2,
  );
});

test.each(
  Object.entries({
    positive: constraints.positive,
    lessThan: constraints.lessThan(-2),
    interval: constraints.interval(torch.tensor([1, 2, 3]), 3.5),
    simplex: constraints.simplex,
    independent: constraints.independent(constraints.greaterThan(5), 1),
  }),
)('bijectTo and transformTo land in %s', (_name, constraint) => {
  const x = torch.linspace(-3, 3, 6).view(2, 3);
  for (const onto of [distributions.bijectTo, distributions.transformTo]) {
    expect(constraint.check(onto(constraint).forward(x)).all().item()).toBeTruthy();
  }
});

test('a distribution prints its parameters', () => {
  expect(String(new Independent(new Normal(torch.zeros([3]), 1), 1))).toBe(
    'Independent(Normal(loc: float32[3], scale: float32[3]))',
  );
});

test('a distribution travels with its transforms and constraints', async () => {
  const original = new TransformedDistribution(
    new distributions.LogNormal(0, 2),
    new distributions.ExpTransform().inv,
  );
  const copy = await deserialize<typeof original>(await serialize(original));
  assertClose(copy.logProb(torch.tensor(1)), new Normal(0, 2).logProb(torch.tensor(1)));
});

test("in a copy of a module, a distribution follows the copy's parameters", () => {
  class Prior extends nn.Module {
    loc = new nn.Parameter(torch.zeros([]));
    shifted = new TransformedDistribution(
      new Normal(this.loc, 1),
      new distributions.AffineTransform(this.loc, 1),
    );
  }
  const copy = nn.deepCopy(new Prior());
  torch.noGrad(() => copy.loc.fill_(2));
  expect(copy.shifted.icdf(torch.tensor(0.5)).item()).toBe(4);
});

describe('in a compiled step', () => {
  class Likelihood extends LightningModule {
    loc = new nn.Parameter(torch.zeros([2]));

    override trainingStep(scale: Tensor): Tensor {
      return new Normal(this.loc, scale).logProb(scale).sum();
    }

    override configureOptimizers(): optim.Optimizer {
      return new optim.SGD(this.parameters());
    }
  }
  const scales = (last: number): Tensor[] => [1, 1, 1, 1, last].map((scale) => torch.full([2], scale));

  test('checking the arguments does not keep it from being replayed', async () => {
    const trainer = quietTrainer({ compile: true });
    await trainer.fit(new Likelihood(), scales(1));
    expect(trainer.compileStats).toMatchObject({ replayed: 3, reasons: [] });
  });

  test('a wrong parameter is still refused', async () => {
    await expect(quietTrainer({ compile: true }).fit(new Likelihood(), scales(-1))).rejects.toThrow(
      'Normal: scale must be a number above 0',
    );
  });
});
