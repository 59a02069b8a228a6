// Limited-memory BFGS (Nocedal, 1980). All parameters are treated as one vector, and the state is stored
// under the first of them.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe } from '../common/values';
import {
  cat,
  enableGrad,
  gradientOf,
  noGrad,
  scope,
  Tensor,
  unscoped,
  viewAsReal,
  zerosLike,
} from '../tensor';
import { strongWolfe } from './line-search';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';

/** The options of {@link LBFGS}. */
export interface LBFGSOptions {
  /** The length of a step, or of the first that a line search tries. */
  lr?: number;
  /** The most iterations in one `step`. */
  maxIter?: number;
  /** The most calls of the closure in one `step`; by default a quarter more than `maxIter`. */
  maxEval?: number | null;
  /** A `step` ends when no element of the gradient is larger. */
  toleranceGrad?: number;
  /** A `step` ends when the loss or the parameters change by less. */
  toleranceChange?: number;
  /** How many past moves shape the direction. Each takes twice the parameters' memory. */
  historySize?: number;
  /** Searches for the length of each step. */
  lineSearchFn?: 'strong_wolfe' | null;
  /** Climbs the objective instead of descending it. */
  maximize?: boolean;
}

type Order = ['lr', 'maxIter', 'maxEval', 'toleranceGrad', 'toleranceChange', 'historySize', 'lineSearchFn'];

/** Python stores some of these scalars as tensors. */
type Stored = number | Tensor;

type Memory = {
  func_evals: number;
  n_iter: number;
  /** The last direction, and how far along it the parameters went. */
  d?: Tensor;
  t: Stored;
  /** Past changes of the gradient and of the parameters, and the reciprocals of their products. */
  old_dirs: Tensor[];
  old_stps: Tensor[];
  ro: Stored[];
  H_diag: Stored;
  prev_flat_grad?: Tensor;
  prev_loss: number;
};

interface Point {
  loss: number;
  grad: Tensor;
}

const numberOf = (value: Stored): number => (value instanceof Tensor ? value.item() : value);
const realView = (tensor: Tensor): Tensor => (tensor.isComplex() ? viewAsReal(tensor.resolveConj()) : tensor);
const largest = (vector: Tensor): number => scope(() => vector.abs().max().item());
const dot = (a: Tensor, b: Tensor): number => a.dot(b).item();

/** Adds the last move to the history, unless it showed no curvature. */
function remember(memory: Memory, grad: Tensor, historySize: number): void {
  if (!memory.d || !memory.prev_flat_grad) return;
  const change = grad.sub(memory.prev_flat_grad);
  const move = memory.d.mul(numberOf(memory.t));
  const curvature = dot(change, move);
  if (!(curvature > 1e-10)) return;
  while (memory.ro.length >= historySize) {
    memory.old_dirs.shift();
    memory.old_stps.shift();
    memory.ro.shift();
  }
  memory.old_dirs.push(change.keep());
  memory.old_stps.push(move.keep());
  memory.ro.push(1 / curvature);
  memory.H_diag = curvature / dot(change, change);
}

/** The two-loop recursion: minus the gradient, times the inverse Hessian that the history implies. */
function directionOf({ old_dirs: changes, old_stps: moves, ro, H_diag }: Memory, grad: Tensor): Tensor {
  const direction = grad.neg();
  const weights = new Array<number>(ro.length);
  for (let i = ro.length - 1; i >= 0; i--) {
    weights[i] = dot(moves[i], direction) * numberOf(ro[i]);
    direction.add_(changes[i], { alpha: -weights[i] });
  }
  direction.mul_(numberOf(H_diag));
  for (let i = 0; i < ro.length; i++) {
    direction.add_(moves[i], { alpha: weights[i] - dot(changes[i], direction) * numberOf(ro[i]) });
  }
  return direction;
}

/** A quasi-Newton method for smooth, full-batch problems. `step` needs a closure, and calls it many times. */
export class LBFGS extends Optimizer<LBFGSOptions> {
  constructor(params: OptimizerParams<LBFGSOptions>, ...args: Arguments<LBFGSOptions, Order>) {
    const options = bindArguments<LBFGSOptions>('LBFGS', args, {
      lr: 1,
      maxIter: 20,
      maxEval: null,
      toleranceGrad: 1e-7,
      toleranceChange: 1e-9,
      historySize: 100,
      lineSearchFn: null,
      maximize: false,
    });
    super(params, { ...options, maxEval: options.maxEval ?? Math.floor(options.maxIter * 1.25) });
  }

  /** @internal */
  override get reevaluatesLoss(): boolean {
    return true;
  }

  /** Iterates from the point that `closure` evaluates, and returns the first loss. */
  override step<Loss = undefined>(closure?: () => Loss): Loss {
    if (!closure) {
      throw new TypeError(
        'LBFGS.step: pass a closure that clears the gradients, runs backward and returns the loss.',
      );
    }
    const loss = enableGrad(closure);
    const evaluate = (): Point => this.pointAt(unscoped(() => enableGrad(closure)));
    noGrad(() => scope(() => this.minimize(this.pointAt(loss), evaluate)));
    return loss;
  }

  protected override checkGroup(call: string, group: ParamGroup<LBFGSOptions>): void {
    if (this.paramGroups.some(({ params }) => params !== group.params)) {
      throw new RangeError(`${call}: LBFGS takes one parameter group. Pass all the tensors in one array.`);
    }
    for (const name of ['lr', 'toleranceGrad', 'toleranceChange']) checkRange(call, name, group[name]);
    for (const name of ['maxIter', 'maxEval', 'historySize']) checkWhole(call, name, group[name], 1);
    if (group.lineSearchFn !== null) checkChoice(call, 'lineSearchFn', group.lineSearchFn, ['strong_wolfe']);
  }

  private minimize(start: Point, evaluate: () => Point): void {
    const [{ params, lr, maxIter, maxEval, toleranceGrad, toleranceChange, historySize, lineSearchFn }] =
      this.paramGroups;
    const memory = this.state.get(params[0]) as Memory;
    if (!memory.old_dirs) {
      Object.assign(memory, { func_evals: 0, n_iter: 0, old_dirs: [], old_stps: [], ro: [], H_diag: 1 });
    }
    const lastEvaluation = memory.func_evals++ + (maxEval ?? Infinity);
    const counted = (): Point => {
      memory.func_evals++;
      return scope(evaluate);
    };

    /** One iteration from `point`. It returns the next point, or null when the step is over. */
    const iterate = (point: Point, isLast: boolean): Point | null => {
      remember(memory, point.grad, historySize);
      const direction = directionOf(memory, point.grad);
      let t = ++memory.n_iter === 1 ? Math.min(1, 1 / point.grad.abs().sum().item()) * lr : lr;
      Object.assign(memory, { d: direction, t, prev_flat_grad: point.grad, prev_loss: point.loss });
      const slope = dot(point.grad, direction);
      if (slope > -toleranceChange) return null;

      let next: Point | undefined;
      if (lineSearchFn) {
        const budget = lastEvaluation - memory.func_evals;
        const origin = { t: 0, loss: point.loss, grad: point.grad.clone(), slope };
        const found = strongWolfe(this.probeAlong(direction, counted), origin, t, largest(direction), budget);
        memory.t = t = found.t;
        next = found;
      }
      this.move(direction, t);
      if (isLast) return null;
      next ??= counted();
      const settled = Math.abs(t) * largest(direction) <= toleranceChange;
      const level = Math.abs(next.loss - point.loss) < toleranceChange;
      return settled || level || memory.func_evals >= lastEvaluation ? null : next;
    };

    let point: Point | null = start;
    for (let i = 1; point && !(largest(point.grad) <= toleranceGrad); i++) {
      const from: Point = point;
      point = scope(() => iterate(from, i === maxIter));
    }
  }

  /** A function that evaluates a step along `direction`, then puts the parameters back. */
  private probeAlong(
    direction: Tensor,
    evaluate: () => Point,
  ): (t: number) => Point & { t: number; slope: number } {
    const [{ params }] = this.paramGroups;
    const saved = params.map((param) => param.clone());
    return (t) => {
      this.move(direction, t);
      try {
        const point = evaluate();
        return { ...point, t, slope: dot(point.grad, direction) };
      } finally {
        params.forEach((param, i) => param.copy_(saved[i]));
      }
    };
  }

  private move(direction: Tensor, t: number): void {
    let offset = 0;
    for (const param of this.paramGroups[0].params.map(realView)) {
      param.add_(direction.narrow(0, offset, param.numel()).viewAs(param), { alpha: t });
      offset += param.numel();
    }
  }

  /** The closure's result, with the gradients that it left as one vector. */
  private pointAt(loss: unknown): Point {
    if (!(loss instanceof Tensor) && typeof loss !== 'number') {
      throw new TypeError(`LBFGS.step: the closure must return the loss, and returned ${describe(loss)}.`);
    }
    const [{ params, maximize }] = this.paramGroups;
    const grad = cat(
      params.map((param) => realView(gradientOf(param)?.toDense() ?? zerosLike(param)).reshape(-1)),
    );
    return maximize ? { loss: -numberOf(loss), grad: grad.neg_() } : { loss: numberOf(loss), grad };
  }
}
