// What the built-in optimizers share: their common options, and the gathering of a group's tensors into
// the parallel lists that libtorch's foreach and fused kernels take.
import { checkRange } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { full, gradientOf, kernels, markChanged, scope, Tensor, viewAsReal, zerosLike } from '../tensor';
import type { ParamGroup } from './param-groups';
import type { OptimizerState, ParamState } from './state';

/** Options that every built-in optimizer but LBFGS takes. */
export interface CommonOptions {
  /** The learning rate. */
  lr?: number;
  /** The strength of the L2 penalty, or in AdamW of the decay. */
  weightDecay?: number;
  /** Climbs the objective instead of descending it. */
  maximize?: boolean;
  /** Either boolean selects the foreach kernels, which round as PyTorch's default implementation does. */
  foreach?: boolean | null;
  /** Differentiating through a step is not supported. */
  differentiable?: false;
}

/** Options of the optimizers that have a fused kernel. */
export interface FusedOptions extends CommonOptions {
  /** Updates each parameter in one pass over memory. It is the default unless `foreach` is given. */
  fused?: boolean | null;
}

/** Parameters of one device and dtype that have gradients. Complex tensors appear as pairs of reals. */
export interface Bundle {
  params: Tensor[];
  grads: Tensor[];
  /** The state under each requested key, in the order of `params`. */
  lists: Tensor[][];
  states: ParamState[];
  /** Whether the fused kernel is both wanted and safe. */
  fused: boolean;
  /** For the fused kernel: a scalar on its device that is 1 if it must change nothing. */
  foundInf?: Tensor;
}

/** Checks that the options `names` of `group`, its rate and its decay are not negative. */
export function checkCommon(call: string, group: ParamGroup, ...names: string[]): void {
  for (const name of ['lr', 'weightDecay', ...names]) checkRange(call, name, group[name]);
  if (group.differentiable) {
    throw new TypeError(
      `${call}: differentiable: true is not supported. Write the update with tensor operations.`,
    );
  }
  if (group.fused && group.foreach)
    throw new TypeError(`${call}: fused and foreach are both true. Choose one.`);
}

/** Checks the two rates of decay of Adam and its relatives. */
export function checkBetas(call: string, betas: unknown): void {
  const valid = (beta: unknown): boolean => typeof beta === 'number' && beta >= 0 && beta < 1;
  if (isArray(betas) && betas.length === 2 && betas.every(valid)) return;
  throw new RangeError(`${call}: betas must be two numbers from 0 to below 1, received ${describe(betas)}.`);
}

/** Throws if `group` has a complex parameter. */
export function checkReal(call: string, group: ParamGroup): void {
  const complex = group.params.find((param) => param.isComplex());
  if (complex) throw new TypeError(`${call}: takes no complex parameters, received ${describe(complex)}.`);
}

/** Whether `group` leaves the choice of kernel open or asks for the fused one. */
export function wantsFused({ fused, foreach }: FusedOptions): boolean {
  return fused ?? foreach == null;
}

/** The count of steps in `state`, as a float32 scalar where the kernel wants it. Old checkpoints hold a number. */
function counterOf(state: ParamState, device: Tensor['device']): Tensor {
  const step = (state.step ?? 0) as Tensor | number;
  if (step instanceof Tensor && step.device === device && step.dtype === 'float32' && step.dim() === 0)
    return step;
  return (state.step = full([], step instanceof Tensor ? step.item() : step, { dtype: 'float32', device }));
}

/** What an optimizer needs in its bundles. */
interface Needs {
  /** The keys of its state. */
  keys: readonly string[];
  /** Makes the state that a parameter lacks. By default that is zeros. */
  initial?: (param: Tensor) => Tensor;
  /** Whether it wants the fused kernel. */
  fuse?: boolean;
}

/** Calls `step` for each bundle of the `params` that have a gradient, in a scope that frees its temporaries. */
export function forEachBundle(
  params: readonly Tensor[],
  state: OptimizerState,
  needs: Needs,
  step: (bundle: Bundle) => void,
): void {
  scope(() => {
    for (const bundle of bundlesOf(params, state, needs)) {
      if (bundle.fused) {
        // Unlike the others, the fused kernels do not tell autograd that they write.
        markChanged(bundle.params);
        bundle.foundInf = state.overflow?.to(bundle.params[0].device);
      } else if (state.overflow?.item()) continue;
      step(bundle);
    }
  });
}

function bundlesOf(
  params: readonly Tensor[],
  state: OptimizerState,
  { keys, initial = zerosLike, fuse = false }: Needs,
): Iterable<Bundle> {
  const bundles = new Map<string, Bundle>();
  for (const param of params) {
    const grad = gradientOf(param);
    if (!grad) continue;
    const { dtype } = param;
    const entry = state.get(param);
    let tensors = [
      param,
      grad.isSparse ? grad.toDense() : grad,
      ...keys.map((key) => (entry[key] ??= initial(param)) as Tensor),
    ];
    const complex = dtype.startsWith('complex');
    // Fused kernels walk raw memory, so their operands must be laid out alike.
    const fused = fuse && !complex && tensors.every((other) => other === param || other.isLaidOutLike(param));
    if (complex) tensors = tensors.map((tensor) => viewAsReal(tensor.resolveConj()));

    const kind = `${param.device} ${dtype} ${fused}`;
    let bundle = bundles.get(kind);
    if (!bundle)
      bundles.set(kind, (bundle = { params: [], grads: [], lists: keys.map(() => []), states: [], fused }));
    bundle.params.push(tensors[0]);
    bundle.grads.push(tensors[1]);
    bundle.lists.forEach((list, i) => list.push(tensors[i + 2]));
    bundle.states.push(entry);
  }
  return bundles.values();
}

/** Adds one to each parameter's count of steps, unless the step is skipped, and returns the counts. */
export function countStep({ params, states, fused, foundInf }: Bundle): Tensor[] {
  const device = fused ? params[0].device : 'cpu';
  const steps = states.map((state) => counterOf(state, device));
  if (foundInf) kernels._foreachAdd_(steps, foundInf.neg().add_(1));
  else kernels._foreachAdd_(steps, 1);
  return steps;
}

/** The gradients to descend along: negated to maximize, and with the L2 penalty added. */
export function descentOf(
  params: Tensor[],
  grads: Tensor[],
  maximize: boolean,
  weightDecay: number,
): Tensor[] {
  const signed = maximize ? kernels._foreachNeg(grads) : grads;
  return weightDecay === 0 ? signed : kernels._foreachAdd(signed, params, { alpha: weightDecay });
}
