// The losses that are one operator, with their derivatives. The others are made of operators that have rules.
import { select } from '../elements';
import { widened, wideOf } from '../promotion';
import type { Call, Rule, Rules } from '../rule';
import type { Value } from '../value';
import { softplus } from './activations';
import { checked } from './indexing';

interface Arguments
  extends
    Record<'self' | 'target' | 'gradOutput' | 'totalWeight' | 'beta' | 'delta', Value>,
    Record<'weight' | 'posWeight', Value | null> {
  reduction: number;
  ignoreIndex: number;
}

/** libtorch's codes for the reductions. The third is the sum. */
const NONE = 0;
const MEAN = 1;

/** A rule for the loss of each element, and for what is made of those. */
function lossRule(each: (args: Arguments, call: Call) => Value): Rule<Arguments> {
  return (args, call) => {
    const losses = each(args, call);
    return args.reduction === NONE ? losses : args.reduction === MEAN ? losses.mean() : losses.sum();
  };
}

/** A rule for the derivative of such a loss, from its `slope` at each element. */
function slopeRule(slope: (args: Arguments) => Value): Rule<Arguments> {
  return (args) => {
    const slopes = slope(args);
    return slopes.mul(args.reduction === MEAN ? 1 / slopes.count : 1).mul(args.gradOutput);
  };
}

/** Where each sample's class is among the scores, and its weight. Both keep the axis of the classes. */
function labelsOf({ self, target, weight, ignoreIndex }: Arguments, call: Call) {
  const axis = Math.min(1, self.rank - 1);
  const given = target.to('int64').reshape(self.shape.with(axis, 1));
  const counts = given.ne(ignoreIndex);
  const classes = checked(
    given.where(counts),
    self.shape[axis],
    call,
    'IndexError',
    'Target {} is out of bounds.',
  );
  return {
    axis,
    isLabel: self.positions(axis).eq(classes).and(counts),
    weights: (weight ? select(weight.flatten(), 0, classes) : self.like(1)).where(counts),
  };
}

const nllLoss: Rule<Arguments> = (args, call) => {
  const { self, reduction } = args;
  const { axis, isLabel, weights } = labelsOf(args, call);
  const losses = self.where(isLabel).sum(axis).mul(weights).neg();
  const total = weights.sum();
  if (reduction === NONE) return [losses, self.rank === 1 ? total : self.like(0)];
  return [reduction === MEAN ? losses.sum().div(total) : losses.sum(), total];
};

const nllLossBackward: Rule<Arguments> = (args, call) => {
  const { gradOutput, reduction, totalWeight } = args;
  const { isLabel, weights } = labelsOf(args, call);
  const grad = reduction === NONE ? gradOutput.reshape(weights.shape) : gradOutput;
  return weights
    .mul(reduction === MEAN ? grad.div(totalWeight) : grad)
    .neg()
    .where(isLabel);
};

/** The input less the target, in the dtype of the loss, since the input may be of integers. */
const errorOf = ({ self, target }: Arguments, call: Call): Value =>
  self.to(wideOf(call.result.dtype)).sub(target);

/** Quadratic within `width` of 0, and beyond that linear with a slope of 1. */
function smoothAbs(error: Value, width: Value): Value {
  const size = error.abs();
  return size
    .square()
    .mul(0.5)
    .div(width)
    .where(size.lt(width), size.sub(width.mul(0.5)));
}

export const losses: Rules<Arguments> = widened<Arguments>({
  nll_loss_forward: nllLoss,
  nll_loss_backward: nllLossBackward,
  nll_loss2d_forward: nllLoss,
  nll_loss2d_backward: nllLossBackward,
  mse_loss: lossRule((args, call) => errorOf(args, call).square()),
  mse_loss_backward: slopeRule(({ self, target }) => self.sub(target).mul(2)),
  smooth_l1_loss: lossRule((args, call) => smoothAbs(errorOf(args, call), args.beta)),
  smooth_l1_loss_backward: slopeRule(({ self, target, beta }) => {
    const error = self.sub(target);
    return error.div(beta).where(error.abs().lt(beta), error.sign());
  }),
  huber_loss: lossRule((args, call) => smoothAbs(errorOf(args, call), args.delta).mul(args.delta)),
  huber_loss_backward: slopeRule(({ self, target, delta }) => self.sub(target).clamp(delta.neg(), delta)),
  soft_margin_loss: lossRule(({ self, target }) => softplus(self.mul(target).neg())),
  soft_margin_loss_backward: slopeRule(({ self, target }) =>
    self.mul(target).neg().sigmoid().mul(target).neg(),
  ),
  binary_cross_entropy: lossRule(({ self, target, weight }, call) => {
    for (const [name, x] of Object.entries({ input: self, target }))
      call.check(
        x.ge(0).and(x.le(1)).not(),
        'RuntimeError',
        `all elements of ${name} should be between 0 and 1`,
      );
    // PyTorch bounds the logarithms, so that a certain mistake has a finite loss.
    const [hit, miss] = [self.log().max(-100), self.neg().log1p().max(-100)];
    return target
      .sub(1)
      .mul(miss)
      .sub(target.mul(hit))
      .mul(weight ?? 1);
  }),
  binary_cross_entropy_backward: slopeRule(({ self, target, weight }) =>
    self
      .sub(target)
      .div(self.rsub(1).mul(self).max(1e-12))
      .mul(weight ?? 1),
  ),
  binary_cross_entropy_with_logits: lossRule(({ self, target, weight, posWeight }) => {
    const surprise = softplus(self.neg()).mul(posWeight ? posWeight.sub(1).mul(target).add(1) : 1);
    return self
      .mul(self.like(target).rsub(1))
      .add(surprise)
      .mul(weight ?? 1);
  }),
});
