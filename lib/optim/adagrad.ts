// Adagrad (Duchi, Hazan and Singer, 2011).
import { bindArguments, type Arguments } from '../common/arguments';
import { kernels, viewAsReal, zerosLike, type Tensor } from '../tensor';
import { checkCommon, countStep, descentOf, forEachBundle, wantsFused, type FusedOptions } from './bundles';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';

/** The options of {@link Adagrad}. */
export interface AdagradOptions extends FusedOptions {
  /** Step `n`, counted from 0, uses the rate `lr / (1 + n·lrDecay)`. */
  lrDecay?: number;
  /** Where the sum of squares starts. */
  initialAccumulatorValue?: number;
  /** Added to the denominator. */
  eps?: number;
}

/** `p −= lr·g / (√s + eps)`, where `s` is the sum of every `g²` so far. */
export class Adagrad extends Optimizer<AdagradOptions> {
  constructor(
    params: OptimizerParams<AdagradOptions>,
    ...args: Arguments<AdagradOptions, ['lr', 'lrDecay', 'weightDecay', 'initialAccumulatorValue', 'eps']>
  ) {
    super(
      params,
      bindArguments<AdagradOptions>('Adagrad', args, {
        lr: 1e-2,
        lrDecay: 0,
        weightDecay: 0,
        initialAccumulatorValue: 0,
        eps: 1e-10,
        foreach: null,
        maximize: false,
        differentiable: false,
        fused: null,
      }),
    );
  }

  protected override checkGroup(call: string, group: ParamGroup<AdagradOptions>): void {
    checkCommon(call, group, 'lrDecay', 'initialAccumulatorValue', 'eps');
  }

  protected override update(group: ParamGroup<AdagradOptions>): void {
    const { lr, lrDecay, weightDecay, eps, maximize } = group;
    const initial = (param: Tensor): Tensor => {
      const sum = zerosLike(param);
      (sum.isComplex() ? viewAsReal(sum) : sum).fill_(group.initialAccumulatorValue);
      return sum;
    };
    forEachBundle(group.params, this.state, { keys: ['sum'], initial, fuse: wantsFused(group) }, (bundle) => {
      const { params, foundInf } = bundle;
      const [sums] = bundle.lists;
      const steps = countStep(bundle);
      if (bundle.fused) {
        const options = { lr, lrDecay, weightDecay, eps, maximize, foundInf };
        kernels._fusedAdagrad_(params, bundle.grads, sums, steps, options);
        return;
      }
      const grads = descentOf(params, bundle.grads, maximize, weightDecay);
      const stepSizes = steps.map((step) => -lr / (1 + (step.item() - 1) * lrDecay));
      kernels._foreachAddcmul_(sums, grads, grads);
      const roots = kernels._foreachSqrt(sums);
      kernels._foreachAdd_(roots, eps);
      kernels._foreachAddcdiv_(params, grads, roots, stepSizes);
    });
  }
}
