// The two operators of a gradient scaler.
import { widen } from '../promotion';
import type { Rules } from '../rule';
import type { Value } from '../value';

interface Arguments extends Record<
  'foundInf' | 'invScale' | 'growthTracker' | 'scaleGrowthFactor' | 'scaleBackoffFactor',
  Value
> {
  /** The gradients, or the scale. */
  self: Value & Value[];
  growthInterval: number;
}

const isFinite = (x: Value): Value => x.abs().lt(Infinity);

export const scaling: Rules<Arguments> = {
  _amp_foreach_non_finite_check_and_unscale_({ self: grads, foundInf, invScale }, call) {
    grads.forEach((grad, item) => call.write('self', widen(grad).mul(invScale.reshape([])), item));
    call.write(
      'foundInf',
      grads.reduce((found, grad) => found.where(isFinite(grad).amin().reshape([]), 1), foundInf),
    );
    return [];
  },
  _amp_update_scale_(args, call) {
    const {
      self: scale,
      growthTracker,
      foundInf,
      scaleGrowthFactor,
      scaleBackoffFactor,
      growthInterval,
    } = args;
    const times = (factor: Value): Value => scale.like(factor.mul(scale));
    const [hasOverflowed, successes] = [foundInf.ne(0), growthTracker.add(1)];
    const grows = successes.eq(growthInterval);
    call.write('growthTracker', successes.fill(hasOverflowed.or(grows), 0));
    const grown = times(scaleGrowthFactor);
    return grown.where(grows.and(isFinite(grown)), scale).fill(hasOverflowed, times(scaleBackoffFactor));
  },
};
