// Scaled dot-product attention, as plain products. Its memory grows with the square of the length.
import { widen } from '../promotion';
import type { Call, Rules } from '../rule';
import type { Value } from '../value';
import { logSumExp } from './activations';
import { matmul } from './products';

interface Arguments
  extends
    Record<'query' | 'key' | 'value' | 'gradOut' | 'out' | 'logsumexp' | 'dropoutP', Value>,
    Record<'attnMask' | 'scale', Value | null> {
  isCausal: boolean;
}

/** The shape of `x` with an axis for the heads of `query` that share each of its heads. */
const sharedShape = (x: Value, query: Value): number[] =>
  x.shape.toSpliced(2, 0, query.shape[1] / x.shape[1]);

/** Keys or values, with a head for each head of `query`. */
function share(x: Value, query: Value): Value {
  return x.expand(sharedShape(x, query), [0, 1, 3, 4]).reshape(x.shape.with(1, query.shape[1]));
}

const scaleOf = ({ query, scale }: Arguments): Value | number => scale ?? 1 / Math.sqrt(query.shape[3]);

function scoresOf(args: Arguments, call: Call): Value {
  const { query, key, attnMask, isCausal, dropoutP } = args;
  if (call.fixed(dropoutP) !== 0) call.refuse('with dropout');
  const products = matmul(query, share(key, query).transpose(), call.precision).mul(scaleOf(args));
  const scores = attnMask ? products.add(attnMask) : products;
  return isCausal ? scores.fill(scores.positions(3).gt(scores.positions(2)), -Infinity) : scores;
}

export const attention: Rules<Arguments> = {
  _scaled_dot_product_flash_attention_for_cpu(args, call) {
    const { query, value } = args;
    const scores = scoresOf(args, call);
    const total = logSumExp(scores, 3);
    // A query that may attend to nothing gives zeros.
    const logsumexp = total.fill(total.eq(-Infinity), 0);
    const weights = scores.sub(logsumexp).exp().to(value.dtype);
    return [matmul(weights, share(value, query), call.precision), logsumexp];
  },
  _scaled_dot_product_flash_attention_for_cpu_backward(args, call) {
    const { gradOut, query, key, value, out, logsumexp } = args;
    const times = (left: Value, right: Value): Value => matmul(left.to(query.dtype), right, call.precision);
    const unshare = (grad: Value, x: Value): Value => grad.reshape(sharedShape(x, query)).sum(2);
    const weights = scoresOf(args, call)
      .sub(logsumexp.reshape([...logsumexp.shape, 1]))
      .exp();
    const gradWeights = times(gradOut, share(value, query).transpose());
    const gradScores = weights.mul(gradWeights.sub(widen(gradOut).mul(out).sum(3))).mul(scaleOf(args));
    return [
      times(gradScores, share(key, query)),
      unshare(times(gradScores.transpose(), query), key),
      unshare(times(weights.transpose(), gradOut), value),
    ];
  },
};
