// `distributions.kl`: the Kullback–Leibler divergence, by a rule for each pair of families.
import { checkFunction } from '../common/arguments';
import { describe } from '../common/values';
import type { Tensor } from '../tensor';
import { checkDistribution, Distribution } from './distribution';

/** A class of distributions. */
export type Family<D extends Distribution = Distribution> = abstract new (...args: never) => D;

/** Computes `KL(p ‖ q)` for two families. */
export type KlRule<P extends Distribution, Q extends Distribution> = (p: P, q: Q) => Tensor;

/** By the prototype of `p`, and then that of `q`. */
const rules = new Map<unknown, Map<unknown, KlRule<never, never>>>();

function* lineageOf(value: object): Iterable<unknown> {
  for (let link: unknown = value; (link = Object.getPrototypeOf(link));) yield link;
}

/** Makes `rule` the divergence of `typeP` from `typeQ`, and of their subclasses unless those have their own. */
export function registerKl<P extends Distribution, Q extends Distribution>(
  typeP: Family<P>,
  typeQ: Family<Q>,
  rule: KlRule<P, Q>,
): void {
  const [p, q] = [typeP, typeQ].map((type): unknown => {
    const prototype: unknown = type?.prototype;
    if (prototype === Distribution.prototype || prototype instanceof Distribution) return prototype;
    throw new TypeError(`registerKl: expected a class of distributions, received ${describe(type)}.`);
  });
  checkFunction('registerKl', 'rule', rule);
  if (!rules.has(p)) rules.set(p, new Map());
  rules.get(p)!.set(q, rule);
}

/** `KL(p ‖ q)`, the expectation under `p` of `log p − log q`, for each distribution of the batch. */
export function klDivergence(p: Distribution, q: Distribution): Tensor {
  checkDistribution('klDivergence', 'p', p);
  checkDistribution('klDivergence', 'q', q);
  for (const first of lineageOf(p)) {
    for (const second of lineageOf(q)) {
      const rule = rules.get(first)?.get(second);
      if (rule) return rule(p as never, q as never);
    }
  }
  throw noClosedForm(p, q);
}

/** @internal The error for a pair that no rule covers. `condition` says when the rule for their families fails. */
export function noClosedForm(p: Distribution, q: Distribution, condition = ''): Error {
  return new TypeError(
    `klDivergence: no formula is known for ${p.constructor.name} and ${q.constructor.name}${condition && ` ${condition}`}. ` +
      'Average p.logProb(x).sub(q.logProb(x)) over samples x of p, or add a formula with registerKl.',
  );
}
