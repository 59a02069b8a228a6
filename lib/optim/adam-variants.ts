// Adam's relatives: Adamax (Kingma and Ba, 2014), NAdam (Dozat, 2016) and RAdam (Liu et al., 2019).
import { bindArguments, type Arguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import { registerBuiltIns } from '../serialization';
import { getDefaultDtype, kernels, ones, type Tensor } from '../tensor';
import { checkBetas, checkCommon, countStep, descentOf, forEachBundle } from './bundles';
import type { Bundle, CommonOptions } from './bundles';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';
import type { ParamState } from './state';

/** The options of {@link Adamax}. */
export interface AdamaxOptions extends CommonOptions {
  /** How slowly the two statistics of the gradient forget. Default `[0.9, 0.999]`. */
  betas?: readonly [number, number];
  /** Keeps the denominator above 0. Default 1e-8. */
  eps?: number;
  /** Carried in the state dict only. */
  capturable?: boolean;
}

/** The options of {@link RAdam}. */
export interface RAdamOptions extends AdamaxOptions {
  /** Shrinks the weights directly, as AdamW does, instead of adding a penalty to the gradient. */
  decoupledWeightDecay?: boolean;
}

/** The options of {@link NAdam}. */
export interface NAdamOptions extends RAdamOptions {
  /** How fast the momentum warms up. Default 4e-3. */
  momentumDecay?: number;
}

type Order = ['lr', 'betas', 'eps', 'weightDecay'];

const FIRST = { lr: 2e-3, betas: [0.9, 0.999], eps: 1e-8, weightDecay: 0 } as const;
const LAST = { foreach: null, maximize: false, capturable: false, differentiable: false } as const;

/** An optimizer that keeps a moving average of the gradient, and a statistic of its size. */
abstract class MovingAverage<Options extends AdamaxOptions> extends Optimizer<Options> {
  protected override checkGroup(call: string, group: ParamGroup<Options>): void {
    checkCommon(call, group, 'eps');
    checkBetas(call, group.betas);
  }
}

/** Applies the weight decay, and moves the mean gradient. Returns the gradients to descend along, and the counts of steps. */
function advanceMeans(bundle: Bundle, group: ParamGroup<AdamaxOptions>): [Tensor[], number[]] {
  const { lr, weightDecay, decoupledWeightDecay } = group;
  const steps = countStep(bundle).map((step) => step.item());
  if (decoupledWeightDecay && weightDecay !== 0) kernels._foreachMul_(bundle.params, 1 - lr * weightDecay);
  const grads = descentOf(
    bundle.params,
    bundle.grads,
    group.maximize,
    decoupledWeightDecay ? 0 : weightDecay,
  );
  kernels._foreachLerp_(bundle.lists[0], grads, 1 - group.betas[0]);
  return [grads, steps];
}

/** Moves the mean `squares` of the gradient, and returns their roots. */
function advanceSquares(squares: Tensor[], grads: Tensor[], beta: number): Tensor[] {
  kernels._foreachMul_(squares, beta);
  kernels._foreachAddcmul_(squares, grads, grads, 1 - beta);
  return kernels._foreachSqrt(squares);
}

/** Adam that divides by a decaying maximum of `|g|`, in place of the root of the mean square. */
export class Adamax extends MovingAverage<AdamaxOptions> {
  constructor(
    params: OptimizerParams<AdamaxOptions>,
    ...args: Arguments<AdamaxOptions, [...Order, 'foreach']>
  ) {
    super(params, bindArguments<AdamaxOptions>('Adamax', args, { ...FIRST, ...LAST }));
  }

  protected override update(group: ParamGroup<AdamaxOptions>): void {
    const [beta1, beta2] = group.betas;
    forEachBundle(group.params, this.state, { keys: ['exp_avg', 'exp_inf'] }, (bundle) => {
      const [means, largest] = bundle.lists;
      const [grads, steps] = advanceMeans(bundle, group);
      const sizes = kernels._foreachAbs(grads);
      kernels._foreachAdd_(sizes, group.eps);
      kernels._foreachMul_(largest, beta2);
      kernels._foreachMaximum_(largest, sizes);
      kernels._foreachAddcdiv_(
        bundle.params,
        means,
        largest,
        steps.map((step) => -group.lr / (1 - beta1 ** step)),
      );
    });
  }
}

/** Multiplies the product of the momenta so far by `momentum`, and returns it. It stays on the CPU, as the count of steps does. */
function advanceProduct(state: ParamState, momentum: number): number {
  const dtype = getDefaultDtype() === 'float64' ? 'float64' : 'float32';
  const product = (state.mu_product ??= ones([], { dtype })) as Tensor;
  return product.mul_(momentum).item();
}

/** Adam with Nesterov's momentum, which warms up over the first steps. */
export class NAdam extends MovingAverage<NAdamOptions> {
  constructor(
    params: OptimizerParams<NAdamOptions>,
    ...args: Arguments<NAdamOptions, [...Order, 'momentumDecay', 'decoupledWeightDecay']>
  ) {
    const defaults = { ...FIRST, momentumDecay: 4e-3, decoupledWeightDecay: false, ...LAST };
    super(params, bindArguments<NAdamOptions>('NAdam', args, defaults));
  }

  protected override checkGroup(call: string, group: ParamGroup<NAdamOptions>): void {
    super.checkGroup(call, group);
    checkRange(call, 'momentumDecay', group.momentumDecay);
  }

  protected override update(group: ParamGroup<NAdamOptions>): void {
    const { lr, betas, momentumDecay } = group;
    const momentumAt = (step: number): number => betas[0] * (1 - 0.5 * 0.96 ** (step * momentumDecay));
    forEachBundle(group.params, this.state, { keys: ['exp_avg', 'exp_avg_sq'] }, (bundle) => {
      const [means, squares] = bundle.lists;
      const [grads, steps] = advanceMeans(bundle, group);
      const roots = advanceSquares(squares, grads, betas[1]);
      kernels._foreachDiv_(
        roots,
        steps.map((step) => Math.sqrt(1 - betas[1] ** step)),
      );
      kernels._foreachAdd_(roots, group.eps);
      const rates = steps.map((step, i) => {
        const [now, next] = [momentumAt(step), momentumAt(step + 1)];
        const product = advanceProduct(bundle.states[i], now);
        return { grad: (-lr * (1 - now)) / (1 - product), mean: (-lr * next) / (1 - product * next) };
      });
      kernels._foreachAddcdiv_(
        bundle.params,
        grads,
        roots,
        rates.map(({ grad }) => grad),
      );
      kernels._foreachAddcdiv_(
        bundle.params,
        means,
        roots,
        rates.map(({ mean }) => mean),
      );
    });
  }
}

/** What RAdam multiplies Adam's step by, or `null` while too few gradients have been seen to estimate their variance. */
function rectifierAt(step: number, beta2: number): number | null {
  const limit = 2 / (1 - beta2) - 1;
  const length = limit - (2 * step * beta2 ** step) / (1 - beta2 ** step);
  if (length <= 5) return null;
  return Math.sqrt(((length - 4) * (length - 2) * limit) / ((limit - 4) * (limit - 2) * length));
}

/** Rectified Adam, which needs no warm-up: it starts as SGD with momentum, and lets the adaptive rate in gradually. */
export class RAdam extends MovingAverage<RAdamOptions> {
  constructor(
    params: OptimizerParams<RAdamOptions>,
    ...args: Arguments<RAdamOptions, [...Order, 'decoupledWeightDecay']>
  ) {
    const defaults = { ...FIRST, lr: 1e-3, decoupledWeightDecay: false, ...LAST };
    super(params, bindArguments<RAdamOptions>('RAdam', args, defaults));
  }

  protected override update(group: ParamGroup<RAdamOptions>): void {
    const [beta1, beta2] = group.betas;
    forEachBundle(group.params, this.state, { keys: ['exp_avg', 'exp_avg_sq'] }, (bundle) => {
      const [means, squares] = bundle.lists;
      const [grads, steps] = advanceMeans(bundle, group);
      const roots = advanceSquares(squares, grads, beta2);
      kernels._foreachAdd_(roots, group.eps);
      const rates = steps.map((step, i) => {
        const rectifier = rectifierAt(step, beta2);
        if (rectifier === null) roots[i].fill_(1);
        const adaptive = rectifier === null ? 1 : rectifier * Math.sqrt(1 - beta2 ** step);
        return (-group.lr * adaptive) / (1 - beta1 ** step);
      });
      kernels._foreachAddcdiv_(bundle.params, means, roots, rates);
    });
  }
}

registerBuiltIns('optim', { Adamax, NAdam, RAdam });
