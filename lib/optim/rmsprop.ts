// RMSprop (Tieleman and Hinton, 2012), with the centred form of Graves (2013).
import { bindArguments, type Arguments } from '../common/arguments';
import { kernels } from '../tensor';
import { checkCommon, countStep, descentOf, forEachBundle, type CommonOptions } from './bundles';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';

/** The options of {@link RMSprop}. */
export interface RMSpropOptions extends CommonOptions {
  /** How slowly the average square forgets. */
  alpha?: number;
  /** Added to the denominator. */
  eps?: number;
  /** The share of the velocity that carries over to the next step. */
  momentum?: number;
  /** Divides by the gradient's standard deviation instead of its root mean square. */
  centered?: boolean;
  /** Carried in the state dict only. */
  capturable?: boolean;
}

/** `p −= lr·g / (√v + eps)`, where `v` is a moving average of `g²`. */
export class RMSprop extends Optimizer<RMSpropOptions> {
  constructor(
    params: OptimizerParams<RMSpropOptions>,
    ...args: Arguments<RMSpropOptions, ['lr', 'alpha', 'eps', 'weightDecay', 'momentum', 'centered']>
  ) {
    super(
      params,
      bindArguments<RMSpropOptions>('RMSprop', args, {
        lr: 1e-2,
        alpha: 0.99,
        eps: 1e-8,
        weightDecay: 0,
        momentum: 0,
        centered: false,
        capturable: false,
        foreach: null,
        maximize: false,
        differentiable: false,
      }),
    );
  }

  protected override checkGroup(call: string, group: ParamGroup<RMSpropOptions>): void {
    checkCommon(call, group, 'alpha', 'eps', 'momentum');
  }

  protected override update(group: ParamGroup<RMSpropOptions>): void {
    const { lr, alpha, momentum, centered } = group;
    const keys = [
      'square_avg',
      ...(momentum > 0 ? ['momentum_buffer'] : []),
      ...(centered ? ['grad_avg'] : []),
    ];
    forEachBundle(group.params, this.state, { keys }, (bundle) => {
      const { params, lists } = bundle;
      const grads = descentOf(params, bundle.grads, group.maximize, group.weightDecay);
      countStep(bundle);

      let [variances] = lists;
      kernels._foreachMul_(variances, alpha);
      kernels._foreachAddcmul_(variances, grads, grads, 1 - alpha);
      if (centered) {
        const means = lists[keys.length - 1];
        kernels._foreachLerp_(means, grads, 1 - alpha);
        variances = kernels._foreachAddcmul(variances, means, means, -1);
      }
      const roots = kernels._foreachSqrt(variances);
      kernels._foreachAdd_(roots, group.eps);

      if (momentum > 0) {
        const velocities = lists[1];
        kernels._foreachMul_(velocities, momentum);
        kernels._foreachAddcdiv_(velocities, grads, roots);
        kernels._foreachAdd_(params, velocities, { alpha: -lr });
      } else {
        kernels._foreachAddcdiv_(params, grads, roots, -lr);
      }
    });
  }
}
