// The closed forms of `KL(p ‖ q)`. Across families it is `−H(p) − E[log q]`, which needs only a few moments of `p`.
import { sameShape } from '../common/shapes';
import { softplus } from '../nn/functional';
import { broadcastShapes, stack, where, type Tensor } from '../tensor';
import { Categorical, OneHotCategorical, type CategoricalBase } from './categorical';
import { Beta, Dirichlet, expectedLogs, logBeta } from './dirichlet';
import type { Distribution } from './distribution';
import { Exponential, Gamma } from './gamma';
import { Independent } from './independent';
import { klDivergence, noClosedForm, registerKl, type Family } from './kl';
import { Cauchy, Gumbel, Laplace, Normal } from './location-scale';
import { Gaussian } from './multivariate-normal';
import { complement, EULER, LOG_SQRT_TAU, sumLast } from './parameters';
import { Pareto } from './positive';
import { ComposeTransform } from './transform';
import { TransformedDistribution } from './transformed';
import { Bernoulli, Binomial, Geometric, Poisson } from './trials';
import { Uniform } from './uniform';

const infiniteWhere = (condition: Tensor, value: Tensor): Tensor => where(condition, Infinity, value);

/** `p·logRatio`, where an outcome that `p` rules out adds nothing and one that only `q` rules out is infinite. */
function weighted(p: Tensor, q: Tensor, logRatio: Tensor): Tensor {
  const [neverP, neverQ] = [p.eq(0), q.eq(0)];
  const finite = p.mul(where(neverP.logicalOr(neverQ), 0, logRatio));
  return infiniteWhere(neverQ.logicalAnd(neverP.logicalNot()), finite);
}

function checkSameEvents(p: Distribution, q: Distribution): void {
  if (!sameShape(p.eventShape, q.eventShape)) throw noClosedForm(p, q, 'with events of different shapes');
}

// Within a family.

registerKl(Normal, Normal, (p, q) => {
  const ratio = p.scale.div(q.scale).square();
  return ratio.add(p.loc.sub(q.loc).div(q.scale).square()).sub(1).sub(ratio.log()).mul(0.5);
});

registerKl(Laplace, Laplace, (p, q) => {
  const [ratio, gap] = [p.scale.div(q.scale), p.loc.sub(q.loc).abs()];
  return gap.div(p.scale).neg().exp().mul(ratio).add(gap.div(q.scale)).sub(ratio.log()).sub(1);
});

registerKl(Cauchy, Cauchy, (p, q) => {
  const spread = p.scale.add(q.scale).square().add(p.loc.sub(q.loc).square());
  return spread.div(p.scale.mul(q.scale).mul(4)).log();
});

registerKl(Uniform, Uniform, (p, q) =>
  infiniteWhere(q.low.gt(p.low).logicalOr(q.high.lt(p.high)), q.entropy().sub(p.entropy())),
);

registerKl(Dirichlet, Dirichlet, (p, q) => {
  const [a, b] = [p.concentration, q.concentration];
  return logBeta(b)
    .sub(logBeta(a))
    .add(a.sub(b).mul(expectedLogs(a)).sum(-1));
});

registerKl(Beta, Beta, (p, q) => klDivergence(p.pair, q.pair));

registerKl(Bernoulli, Bernoulli, (p, q) => {
  const [a, b, x, y] = [p.probs, q.probs, p.logits, q.logits];
  const success = weighted(a, b, softplus(y.neg()).sub(softplus(x.neg())));
  return success.add(weighted(complement(a), complement(b), softplus(y).sub(softplus(x))));
});

registerKl(Binomial, Binomial, (p, q) => {
  if (p.totalCount.lt(q.totalCount).any().item())
    throw noClosedForm(p, q, 'where the second has more trials');
  const each = p.probs.mul(p.logits.sub(q.logits)).add(p.probs.neg().log1p()).sub(q.probs.neg().log1p());
  return infiniteWhere(p.totalCount.gt(q.totalCount), p.totalCount.mul(each));
});

registerKl(Geometric, Geometric, (p, q) =>
  p.entropy().add(q.probs.neg().log1p().div(p.probs)).add(q.logits).neg(),
);

registerKl(Poisson, Poisson, (p, q) => p.rate.mul(p.rate.log().sub(q.rate.log())).sub(p.rate).add(q.rate));

for (const family of [Categorical, OneHotCategorical]) {
  registerKl<CategoricalBase, CategoricalBase>(family, family, (p, q) =>
    weighted(p.probs, q.probs, p.logits.sub(q.logits)).sum(-1),
  );
}

registerKl(Gaussian, Gaussian, (p, q) => {
  checkSameEvents(p, q);
  // The trace of Σq⁻¹ Σp is the Mahalanobis square of the columns of p's factor.
  const batch = broadcastShapes(p.batchShape, q.batchShape);
  const trace = q.mahalanobis(p.scaleTril.expand([...batch, -1, -1]).movedim(-1, 0)).sum(0);
  const quadratic = trace.add(q.mahalanobis(q.loc.sub(p.loc))).sub(p.eventShape[0]);
  return q.halfLogDet().sub(p.halfLogDet()).add(quadratic.mul(0.5));
});

registerKl(Independent, Independent, (p, q) => {
  if (p.reinterpretedBatchNdims !== q.reinterpretedBatchNdims)
    throw noClosedForm(p, q, 'over different dimensions');
  return sumLast(klDivergence(p.baseDist, q.baseDist), p.reinterpretedBatchNdims);
});

registerKl(TransformedDistribution, TransformedDistribution, (p, q) => {
  checkSameEvents(p, q);
  const same = new ComposeTransform(p.transforms).equals(new ComposeTransform(q.transforms));
  if (!same) throw noClosedForm(p, q, 'with different transforms');
  return klDivergence(p.baseDist, q.baseDist);
});

// Across families.

/** Registers the divergence from `target` of each of `families`, given `−E[log q]`. */
function byCrossEntropy<P extends Distribution, Q extends Distribution>(
  families: Family<P>[],
  target: Family<Q>,
  crossEntropy: (p: P, q: Q) => Tensor,
): void {
  for (const family of families) registerKl(family, target, (p, q) => crossEntropy(p, q).sub(p.entropy()));
}

/** The mean of `log x` between two bounds. */
const meanLog = (low: Tensor, high: Tensor): Tensor =>
  high.xlogy(high).sub(low.xlogy(low)).div(high.sub(low)).sub(1);

type Positive = Beta | Exponential | Gamma | Pareto | Uniform;

/** `E[log x]`. */
function expectedLog(p: Positive): Tensor {
  if (p instanceof Beta) return expectedLogs(p.pair.concentration).select(-1, 0);
  if (p instanceof Gamma) return p.concentration.digamma().sub(p.rate.log());
  if (p instanceof Pareto) return p.scale.log().add(p.alpha.reciprocal());
  return p instanceof Uniform ? meanLog(p.low, p.high) : p.rate.log().add(EULER).neg();
}

type LightTailed = Exponential | Gamma | Gumbel | Normal | Uniform;

/** `log E[exp(−t·x)]`. */
function logLaplaceTransform(p: LightTailed, t: Tensor): Tensor {
  if (p instanceof Gamma) return t.div(p.rate).log1p().mul(p.concentration).neg();
  if (p instanceof Gumbel) return p.scale.mul(t).add(1).lgamma().sub(p.loc.mul(t));
  if (p instanceof Exponential) return t.div(p.rate).log1p().neg();
  if (p instanceof Normal) return p.scale.mul(t).square().mul(0.5).sub(p.loc.mul(t));
  const width = p.high.sub(p.low).mul(t);
  return width.neg().expm1().neg().div(width).log().sub(p.low.mul(t));
}

/** Infinite where `p` is a uniform that reaches below `bound`. */
const unlessBelow = (p: Positive, bound: Tensor | number, value: Tensor): Tensor =>
  p instanceof Uniform ? infiniteWhere(p.low.lt(bound as Tensor), value) : value;

const POSITIVE: Family<Positive>[] = [Beta, Exponential, Gamma, Pareto, Uniform];

byCrossEntropy<Distribution, Normal>([...POSITIVE, Gumbel, Laplace], Normal, (p, q) => {
  const meanSquare = p.variance.add(p.mean.sub(q.loc).square());
  return meanSquare.div(q.variance.mul(2)).add(q.scale.log()).add(LOG_SQRT_TAU);
});

byCrossEntropy(POSITIVE, Exponential, (p, q) => unlessBelow(p, 0, q.rate.mul(p.mean).sub(q.rate.log())));

byCrossEntropy(POSITIVE, Gamma, (p, { concentration: a, rate }) => {
  const constant = a.lgamma().sub(a.mul(rate.log()));
  return unlessBelow(p, 0, constant.add(complement(a).mul(expectedLog(p))).add(rate.mul(p.mean)));
});

byCrossEntropy<LightTailed, Gumbel>([Exponential, Gamma, Gumbel, Normal, Uniform], Gumbel, (p, q) => {
  const tail = logLaplaceTransform(p, q.scale.reciprocal()).add(q.loc.div(q.scale)).exp();
  return p.mean.sub(q.loc).div(q.scale).add(tail).add(q.scale.log());
});

byCrossEntropy<Pareto | Uniform, Pareto>([Pareto, Uniform], Pareto, (p, q) => {
  const value = q.alpha.add(1).mul(expectedLog(p)).sub(q.alpha.log()).sub(q.alpha.mul(q.scale.log()));
  return infiniteWhere((p instanceof Pareto ? p.scale : p.low).lt(q.scale), value);
});

byCrossEntropy([Normal], Laplace, (p, q) => {
  const z = p.loc.sub(q.loc).div(p.scale);
  const folded = z
    .square()
    .mul(-0.5)
    .exp()
    .mul(Math.sqrt(2 / Math.PI))
    .add(z.mul(z.div(Math.SQRT2).erf()));
  return folded.mul(p.scale).div(q.scale).add(q.scale.mul(2).log());
});

byCrossEntropy([Beta], Uniform, (_, q) => infiniteWhere(q.low.gt(0).logicalOr(q.high.lt(1)), q.entropy()));

byCrossEntropy([Uniform], Beta, ({ low, high }, q) => {
  const { concentration } = q.pair;
  const logs = stack([meanLog(low, high), meanLog(complement(high), complement(low))], -1);
  const value = logBeta(concentration).sub(concentration.sub(1).mul(logs).sum(-1));
  return infiniteWhere(low.lt(0).logicalOr(high.gt(1)), value);
});

byCrossEntropy([Bernoulli], Poisson, (p, q) => q.rate.sub(p.probs.mul(q.rate.log())));

/** Pairs in which the first families always reach beyond the support of the second. */
const DISJOINT: [Family[], Family[]][] = [
  [
    [Normal, Laplace, Gumbel],
    [Beta, Exponential, Gamma, Pareto, Uniform],
  ],
  [
    [Exponential, Gamma, Pareto],
    [Beta, Uniform],
  ],
  [[Beta, Exponential, Gamma], [Pareto]],
  [[Poisson], [Bernoulli, Binomial]],
];

for (const [wide, narrow] of DISJOINT) {
  for (const [typeP, typeQ] of wide.flatMap((first) => narrow.map((second) => [first, second]))) {
    registerKl(typeP, typeQ, (p, q) => p.mode.newFull(broadcastShapes(p.batchShape, q.batchShape), Infinity));
  }
}
