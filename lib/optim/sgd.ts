// Stochastic gradient descent.
import { bindArguments, type Arguments } from '../common/arguments';
import { gradientOf, kernels, scope, type Tensor } from '../tensor';
import { checkCommon, descentOf, forEachBundle, wantsFused, type FusedOptions } from './bundles';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';

/** The options of {@link SGD}. */
export interface SGDOptions extends FusedOptions {
  /** The share of the velocity that carries over to the next step. */
  momentum?: number;
  /** The share of the gradient that is left out of the velocity. */
  dampening?: number;
  /** Looks ahead along the velocity. It needs momentum, and no dampening. */
  nesterov?: boolean;
}

/** The step without momentum, which needs no state and so no bundles. */
function descend({ params, maximize, weightDecay, lr }: ParamGroup<SGDOptions>): void {
  const moved: Tensor[] = [];
  const grads: Tensor[] = [];
  for (const param of params) {
    const grad = gradientOf(param);
    if (!grad) continue;
    moved.push(param);
    grads.push(grad);
  }
  if (moved.length > 0)
    kernels._foreachAdd_(moved, descentOf(moved, grads, maximize, weightDecay), { alpha: -lr });
}

/** Gradient descent: `v = momentum·v + (1 − dampening)·g`, then `p −= lr·v`. The first `v` is `g`. */
export class SGD extends Optimizer<SGDOptions> {
  constructor(
    params: OptimizerParams<SGDOptions>,
    ...args: Arguments<SGDOptions, ['lr', 'momentum', 'dampening', 'weightDecay', 'nesterov']>
  ) {
    super(
      params,
      bindArguments<SGDOptions>('SGD', args, {
        lr: 1e-3,
        momentum: 0,
        dampening: 0,
        weightDecay: 0,
        nesterov: false,
        maximize: false,
        foreach: null,
        differentiable: false,
        fused: null,
      }),
    );
  }

  protected override checkGroup(call: string, group: ParamGroup<SGDOptions>): void {
    checkCommon(call, group, 'momentum', 'dampening');
    if (group.nesterov && (group.momentum === 0 || group.dampening !== 0)) {
      throw new RangeError(
        `${call}: nesterov needs a momentum above 0 and no dampening, received ${group.momentum} and ${group.dampening}.`,
      );
    }
  }

  protected override update(group: ParamGroup<SGDOptions>): void {
    const { overflow } = this.state;
    if (group.momentum === 0) {
      return overflow ? this.accelerate(group, group.params, false) : scope(() => descend(group));
    }
    const moving = (param: Tensor): boolean => this.state.get(param).momentum_buffer != null;
    const atRest = group.params.filter((param) => !moving(param));
    this.accelerate(group, group.params.filter(moving), false);
    // A skipped first step leaves a velocity of zero. Only with dampening does that differ from having none.
    if (group.dampening !== 0 && atRest.some(({ grad }) => grad) && overflow?.item()) return;
    this.accelerate(group, atRest, true);
  }

  private accelerate(group: ParamGroup<SGDOptions>, members: Tensor[], isFirstStep: boolean): void {
    const { lr, momentum, dampening, weightDecay, nesterov, maximize } = group;
    const keys = momentum === 0 ? [] : ['momentum_buffer'];
    forEachBundle(members, this.state, { keys, fuse: wantsFused(group) }, (bundle) => {
      const { params, grads, foundInf } = bundle;
      const [velocities = []] = bundle.lists;
      if (bundle.fused) {
        const options = { weightDecay, momentum, lr, dampening, nesterov, maximize, isFirstStep, foundInf };
        kernels._fusedSgd_(params, grads, velocities, options);
        return;
      }
      const descent = descentOf(params, grads, maximize, weightDecay);
      if (momentum === 0) return void kernels._foreachAdd_(params, descent, { alpha: -lr });
      kernels._foreachMul_(velocities, momentum);
      kernels._foreachAdd_(velocities, descent, { alpha: isFirstStep ? 1 : 1 - dampening });
      const direction = nesterov ? kernels._foreachAdd(descent, velocities, { alpha: momentum }) : velocities;
      kernels._foreachAdd_(params, direction, { alpha: -lr });
    });
  }
}
