// Adadelta (Zeiler, 2012).
import { bindArguments, type Arguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import { kernels, type Tensor } from '../tensor';
import { checkCommon, countStep, descentOf, forEachBundle, type CommonOptions } from './bundles';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';

/** The options of {@link Adadelta}. */
export interface AdadeltaOptions extends CommonOptions {
  /** How slowly the two averages forget. */
  rho?: number;
  /** Added under both roots. */
  eps?: number;
  /** Carried in the state dict only. */
  capturable?: boolean;
}

/** `p −= lr·Δ` with `Δ = g·√(u + eps) / √(v + eps)`, where `u` and `v` are moving averages of `Δ²` and `g²`. */
export class Adadelta extends Optimizer<AdadeltaOptions> {
  constructor(
    params: OptimizerParams<AdadeltaOptions>,
    ...args: Arguments<AdadeltaOptions, ['lr', 'rho', 'eps', 'weightDecay']>
  ) {
    super(
      params,
      bindArguments<AdadeltaOptions>('Adadelta', args, {
        lr: 1,
        rho: 0.9,
        eps: 1e-6,
        weightDecay: 0,
        foreach: null,
        capturable: false,
        maximize: false,
        differentiable: false,
      }),
    );
  }

  protected override checkGroup(call: string, group: ParamGroup<AdadeltaOptions>): void {
    checkCommon(call, group, 'eps');
    checkRange(call, 'rho', group.rho, 0, 1);
  }

  protected override update(group: ParamGroup<AdadeltaOptions>): void {
    const { rho, eps } = group;
    const accumulate = (averages: Tensor[], values: Tensor[]): void => {
      kernels._foreachMul_(averages, rho);
      kernels._foreachAddcmul_(averages, values, values, 1 - rho);
    };
    const roots = (averages: Tensor[]): Tensor[] => {
      const result = kernels._foreachAdd(averages, eps);
      kernels._foreachSqrt_(result);
      return result;
    };
    forEachBundle(group.params, this.state, { keys: ['square_avg', 'acc_delta'] }, (bundle) => {
      const [gradSquares, deltaSquares] = bundle.lists;
      const grads = descentOf(bundle.params, bundle.grads, group.maximize, group.weightDecay);
      countStep(bundle);
      accumulate(gradSquares, grads);
      const deltas = roots(deltaSquares);
      kernels._foreachDiv_(deltas, roots(gradSquares));
      kernels._foreachMul_(deltas, grads);
      accumulate(deltaSquares, deltas);
      kernels._foreachAdd_(bundle.params, deltas, { alpha: -group.lr });
    });
  }
}
