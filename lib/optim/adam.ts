// Adam (Kingma and Ba, 2014), and AdamW, which decays the weights apart from it (Loshchilov and Hutter, 2017).
import { bindArguments, type Arguments } from '../common/arguments';
import { kernels } from '../tensor';
import {
  checkBetas,
  checkCommon,
  countStep,
  descentOf,
  forEachBundle,
  wantsFused,
  type Bundle,
  type FusedOptions,
} from './bundles';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';

/** The options of {@link AdamW}. */
export interface AdamWOptions extends FusedOptions {
  /** How slowly the averages of the gradient and of its square forget. */
  betas?: readonly [number, number];
  /** Added to the denominator. */
  eps?: number;
  /** Divides by the largest average square so far. */
  amsgrad?: boolean;
  /** Carried in the state dict only: `compile` needs no such switch. */
  capturable?: boolean;
}

/** The options of {@link Adam}. */
export interface AdamOptions extends AdamWOptions {
  /** Shrinks the weights directly, as {@link AdamW} does, instead of adding a penalty to the gradient. */
  decoupledWeightDecay?: boolean;
}

type Order = ['lr', 'betas', 'eps', 'weightDecay', 'amsgrad'];

const DEFAULTS: Required<AdamWOptions> = {
  lr: 1e-3,
  betas: [0.9, 0.999],
  eps: 1e-8,
  weightDecay: 0,
  amsgrad: false,
  maximize: false,
  foreach: null,
  capturable: false,
  differentiable: false,
  fused: null,
};
const MOMENTS = ['exp_avg', 'exp_avg_sq'];
const AMSGRAD_MOMENTS = [...MOMENTS, 'max_exp_avg_sq'];

function fusedStep(bundle: Bundle, group: ParamGroup<AdamOptions>): void {
  const { lr, betas, weightDecay, eps, amsgrad, maximize } = group;
  const [means, squares, largest = []] = bundle.lists;
  const kernel = group.decoupledWeightDecay ? kernels._fusedAdamw_ : kernels._fusedAdam_;
  const { foundInf } = bundle;
  const options = { lr, beta1: betas[0], beta2: betas[1], weightDecay, eps, amsgrad, maximize, foundInf };
  kernel(bundle.params, bundle.grads, means, squares, largest, countStep(bundle), options);
}

function foreachStep(bundle: Bundle, group: ParamGroup<AdamOptions>): void {
  const { lr, weightDecay, decoupledWeightDecay } = group;
  const [beta1, beta2] = group.betas;
  const { params } = bundle;
  const [means, squares, largest] = bundle.lists;
  const steps = countStep(bundle).map((step) => step.item());

  if (decoupledWeightDecay && weightDecay !== 0) kernels._foreachMul_(params, 1 - lr * weightDecay);
  const grads = descentOf(params, bundle.grads, group.maximize, decoupledWeightDecay ? 0 : weightDecay);
  kernels._foreachLerp_(means, grads, 1 - beta1);
  kernels._foreachMul_(squares, beta2);
  kernels._foreachAddcmul_(squares, grads, grads, 1 - beta2);
  if (group.amsgrad) kernels._foreachMaximum_(largest, squares);

  const corrections = steps.map((step) => Math.sqrt(1 - beta2 ** step));
  const stepSizes = steps.map((step) => -lr / (1 - beta1 ** step));
  const roots = kernels._foreachSqrt(group.amsgrad ? largest : squares);
  kernels._foreachDiv_(roots, corrections);
  kernels._foreachAdd_(roots, group.eps);
  kernels._foreachAddcdiv_(params, means, roots, stepSizes);
}

/** `p −= lr·m / (√v + eps)`, where `m` and `v` are unbiased moving averages of the gradient and its square. */
export class Adam extends Optimizer<AdamOptions> {
  constructor(params: OptimizerParams<AdamOptions>, ...args: Arguments<AdamOptions, Order>) {
    super(params, bindArguments<AdamOptions>('Adam', args, { ...DEFAULTS, decoupledWeightDecay: false }));
  }

  protected override checkGroup(call: string, group: ParamGroup<AdamOptions>): void {
    checkCommon(call, group, 'eps');
    checkBetas(call, group.betas);
  }

  protected override update(group: ParamGroup<AdamOptions>): void {
    const keys = group.amsgrad ? AMSGRAD_MOMENTS : MOMENTS;
    forEachBundle(group.params, this.state, { keys, fuse: wantsFused(group) }, (bundle) => {
      (bundle.fused ? fusedStep : foreachStep)(bundle, group);
    });
  }
}

/** {@link Adam} that first multiplies each weight by `1 − lr·weightDecay`. `weightDecay` defaults to 0.01. */
export class AdamW extends Adam {
  constructor(params: OptimizerParams<AdamWOptions>, ...args: Arguments<AdamWOptions, Order>) {
    const options = bindArguments<AdamWOptions>('AdamW', args, { ...DEFAULTS, weightDecay: 1e-2 });
    super(params, { ...options, decoupledWeightDecay: true });
  }

  protected override update(group: ParamGroup<AdamOptions>): void {
    // State that Adam saved may have been loaded, and it must not turn the decay into a penalty.
    group.decoupledWeightDecay = true;
    super.update(group);
  }
}
