// The fused steps of the optimizers. Their other forms are `_foreach` operators, which need no rules of their own.
import { widen } from '../promotion';
import type { Rule, Rules } from '../rule';
import type { Value } from '../value';
import { lerp } from './arithmetic';

type Lists =
  | 'self'
  | 'grads'
  | 'expAvgs'
  | 'expAvgSqs'
  | 'maxExpAvgSqs'
  | 'stateSteps'
  | 'stateSums'
  | 'momentumBufferList';
type Scalars = 'lr' | 'beta1' | 'beta2' | 'weightDecay' | 'eps' | 'momentum' | 'dampening' | 'lrDecay';

interface Arguments
  extends
    Record<Lists, Value[]>,
    Record<Scalars, Value>,
    Record<'amsgrad' | 'maximize' | 'nesterov' | 'isFirstStep', boolean> {
  foundInf: Value | null;
}

/** One parameter, as its step finds it. */
interface Member {
  item: number;
  param: Value;
  /** The gradient to descend along, without and with the L2 penalty. */
  grad: Value;
  penalized: Value;
}

/** A rule that gives each parameter and its state what `step` returns, unless a gradient has overflowed. */
function stepRule(step: (args: Arguments, member: Member) => Partial<Record<Lists, Value>>): Rule<Arguments> {
  return (args, call) => {
    const { self, grads, maximize, weightDecay, foundInf } = args;
    self.map(widen).forEach((param, item) => {
      const grad = param.like(maximize ? grads[item].neg() : grads[item]);
      const member = { item, param, grad, penalized: grad.add(param.mul(weightDecay)) };
      for (const [name, next] of Object.entries(step(args, member)))
        call.write(name, foundInf ? next.fill(foundInf.eq(1), args[name as Lists][item]) : next, item);
    });
    return [];
  };
}

function adam(decaysApart: boolean): Rule<Arguments> {
  return stepRule((args, { item, param, ...gradients }) => {
    const { expAvgs, expAvgSqs, maxExpAvgSqs, stateSteps, lr, beta1, beta2, weightDecay, eps, amsgrad } =
      args;
    const grad = decaysApart ? gradients.grad : gradients.penalized;
    const mean = lerp(widen(expAvgs[item]), grad, grad.like(beta1.rsub(1)));
    const square = widen(expAvgSqs[item])
      .mul(beta2)
      .add(grad.mul(beta2.rsub(1)).mul(grad));
    const largest = amsgrad ? square.max(maxExpAvgSqs[item]) : square;
    const correction = (beta: Value): Value => beta.pow(stateSteps[item].reshape([])).rsub(1);
    const root = largest.sqrt().div(correction(beta2).sqrt()).add(eps);
    const start = decaysApart ? param.mul(weightDecay.mul(lr).rsub(1)) : param;
    return {
      self: start.sub(mean.mul(lr.to('float64').div(correction(beta1))).div(root)),
      expAvgs: mean,
      expAvgSqs: square,
      ...(amsgrad && { maxExpAvgSqs: largest }),
    };
  });
}

export const optimizers: Rules<Arguments> = {
  _fused_adam_: adam(false),
  _fused_adamw_: adam(true),
  _fused_sgd_: stepRule((args, { item, param, penalized: grad }) => {
    const { momentumBufferList, lr, momentum, dampening, nesterov, isFirstStep } = args;
    if (momentumBufferList.length === 0) return { self: param.sub(grad.mul(lr)) };
    const velocity = isFirstStep
      ? grad
      : widen(momentumBufferList[item])
          .mul(momentum)
          .add(grad.mul(dampening.rsub(1)));
    const direction = nesterov ? grad.add(velocity.mul(momentum)) : velocity;
    return { self: param.sub(direction.mul(lr)), momentumBufferList: velocity };
  }),
  _fused_adagrad_: stepRule(
    ({ stateSums, stateSteps, lr, lrDecay, eps }, { item, param, penalized: grad }) => {
      const sum = grad.square().add(stateSums[item]);
      const rate = lr.to('float64').div(lrDecay.mul(stateSteps[item].reshape([]).sub(1)).add(1));
      return { self: param.sub(grad.mul(rate).div(sum.sqrt().add(eps))), stateSums: sum };
    },
  ),
};
