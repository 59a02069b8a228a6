// Adafactor (Shazeer and Stern, 2018), in PyTorch's form.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { registerBuiltIns } from '../serialization';
import { finfo, linalg, scope, zerosLike, type Tensor } from '../tensor';
import { checkCommon, checkReal, countStep, forEachBundle, type CommonOptions } from './bundles';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';
import type { ParamState } from './state';

/** The options of {@link Adafactor}. */
export interface AdafactorOptions extends Omit<CommonOptions, 'differentiable'> {
  /** At step `t`, the averages move `t^beta2Decay` of the way to the new square. Default -0.8. */
  beta2Decay?: number;
  /** The least root of a variance, by default the dtype's epsilon, and the least size of a parameter. */
  eps?: readonly [number | null, number];
  /** The root mean square that an update is clipped to. Default 1. */
  d?: number;
}

const rootMeanSquare = (values: Tensor): Tensor => linalg.vectorNorm(values).div_(Math.sqrt(values.numel()));

/** Moves the mean square of `grad` by `weight`, and returns an estimate of it for each element. */
function advanceVariance(state: ParamState, grad: Tensor, weight: number, least: number): Tensor {
  const advance = (key: string, squares: Tensor): Tensor =>
    ((state[key] ??= zerosLike(squares)) as Tensor).lerp_(squares, weight);
  if (grad.dim() < 2) return advance('variance', grad.square()).clone();
  const meanSquares = (dim: number): Tensor =>
    linalg.vectorNorm(grad, 2, dim, true).square_().div_(grad.size(dim));
  const [rows, columns] = [advance('row_var', meanSquares(-1)), advance('col_var', meanSquares(-2))];
  return rows.mul(columns).div_(rows.mean(-2, true).clamp_(least));
}

/**
 * An adaptive optimizer whose state for a matrix is one number for each row and each column. Its steps are relative
 * to the size of the parameter, and `lr` is their upper bound.
 */
export class Adafactor extends Optimizer<AdafactorOptions> {
  constructor(
    params: OptimizerParams<AdafactorOptions>,
    ...args: Arguments<AdafactorOptions, ['lr', 'beta2Decay', 'eps', 'd', 'weightDecay']>
  ) {
    super(
      params,
      bindArguments<AdafactorOptions>('Adafactor', args, {
        lr: 1e-2,
        beta2Decay: -0.8,
        eps: [null, 1e-3],
        d: 1,
        weightDecay: 0,
        foreach: null,
        maximize: false,
      }),
    );
  }

  /** @internal */
  override get isElementwise(): boolean {
    return false;
  }

  protected override checkGroup(call: string, group: ParamGroup<AdafactorOptions>): void {
    checkCommon(call, group);
    checkReal(call, group);
    checkRange(call, 'beta2Decay', group.beta2Decay, -Infinity, 0);
    checkRange(call, 'd', group.d, 1);
    const eps: unknown = group.eps;
    if (!isArray(eps) || eps.length !== 2) {
      throw new TypeError(`${call}: eps must be a pair such as [null, 1e-3], received ${describe(eps)}.`);
    }
    for (const each of [eps[0] ?? 0, eps[1]]) checkRange(call, 'eps', each);
  }

  protected override update(group: ParamGroup<AdafactorOptions>): void {
    const { lr, eps, weightDecay } = group;
    const move = (param: Tensor, grad: Tensor, state: ParamState, step: number): void => {
      const least = eps[0] ?? finfo(param.dtype).eps;
      const size = rootMeanSquare(param).clamp_(eps[1]);
      if (weightDecay !== 0) param.mul_(1 - lr * weightDecay);
      const variance = advanceVariance(state, grad, step ** group.beta2Decay, least);
      const update = variance
        .clamp_(least ** 2)
        .rsqrt_()
        .mul_(grad);
      const scale = size.div_(rootMeanSquare(update).div_(group.d).clamp_(1));
      param.addcmul_(update, scale, { value: (group.maximize ? 1 : -1) * Math.min(lr, 1 / Math.sqrt(step)) });
    };
    forEachBundle(group.params, this.state, { keys: [] }, (bundle) => {
      countStep(bundle).forEach((step, i) =>
        scope(() => move(bundle.params[i], bundle.grads[i], bundle.states[i], step.item())),
      );
    });
  }
}

registerBuiltIns('optim', { Adafactor });
