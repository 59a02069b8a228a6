// Muon (Jordan et al., 2024).
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { registerBuiltIns } from '../serialization';
import { scope, type Tensor } from '../tensor';
import { checkCommon, checkReal, forEachBundle } from './bundles';
import { Optimizer } from './optimizer';
import type { OptimizerParams, ParamGroup } from './param-groups';

/** The options of {@link Muon}. */
export interface MuonOptions {
  /** The learning rate. Default 1e-3. */
  lr?: number;
  /** Each step first multiplies the weights by `1 − lr·weightDecay`. Default 0.1. */
  weightDecay?: number;
  /** How slowly the average of the gradient forgets. Default 0.95. */
  momentum?: number;
  /** Looks ahead along the momentum. Default `true`. */
  nesterov?: boolean;
  /** The coefficients of the odd quintic that each Newton–Schulz iteration applies. */
  nsCoefficients?: readonly [number, number, number];
  /** The least norm that an update is divided by. Default 1e-7. */
  eps?: number;
  /** The number of Newton–Schulz iterations. Default 5. */
  nsSteps?: number;
  /** How the rate follows a matrix's shape. With `'match_rms_adamw'`, AdamW's rate and decay carry over. */
  adjustLrFn?: 'original' | 'match_rms_adamw' | 'spectral_unclamped' | null;
}

type Order = ['lr', 'weightDecay', 'momentum', 'nesterov', 'nsCoefficients', 'eps', 'nsSteps', 'adjustLrFn'];

const RATE_FACTORS = {
  original: (rows: number, columns: number): number => Math.sqrt(Math.max(1, rows / columns)),
  match_rms_adamw: (rows: number, columns: number): number => 0.2 * Math.sqrt(Math.max(rows, columns)),
  spectral_unclamped: (rows: number, columns: number): number => Math.sqrt(rows / columns),
};

/** `matrix` in bfloat16, with every singular value brought near 1. */
function orthogonalized(matrix: Tensor, { nsCoefficients, nsSteps, eps }: Required<MuonOptions>): Tensor {
  const [a, b, c] = nsCoefficients;
  const isTall = matrix.size(0) > matrix.size(1);
  let x = isTall ? matrix.bfloat16().t() : matrix.bfloat16();
  x = x.div(x.norm().clamp(eps));
  for (let i = 0; i < nsSteps; i++) {
    const gram = x.mm(x.t());
    x = x.addmm(gram.addmm(gram, gram, { beta: b, alpha: c }), x, { beta: a });
  }
  return isTall ? x.t() : x;
}

/**
 * Momentum whose update is made nearly orthogonal. It takes only matrices, and is meant for those of hidden layers:
 * give embeddings, biases and the output layer to AdamW.
 */
export class Muon extends Optimizer<MuonOptions> {
  constructor(params: OptimizerParams<MuonOptions>, ...args: Arguments<MuonOptions, Order>) {
    super(
      params,
      bindArguments<MuonOptions>('Muon', args, {
        lr: 1e-3,
        weightDecay: 0.1,
        momentum: 0.95,
        nesterov: true,
        nsCoefficients: [3.4445, -4.775, 2.0315],
        eps: 1e-7,
        nsSteps: 5,
        adjustLrFn: null,
      }),
    );
  }

  /** @internal */
  override get isElementwise(): boolean {
    return false;
  }

  protected override checkGroup(call: string, group: ParamGroup<MuonOptions>): void {
    checkCommon(call, group, 'momentum', 'eps');
    checkReal(call, group);
    checkWhole(call, 'nsSteps', group.nsSteps, 0, 99);
    checkChoice(call, 'adjustLrFn', group.adjustLrFn ?? 'original', Object.keys(RATE_FACTORS));
    const coefficients: unknown = group.nsCoefficients;
    if (!isArray(coefficients) || coefficients.length !== 3) {
      throw new TypeError(
        `${call}: nsCoefficients must be three numbers, received ${describe(coefficients)}.`,
      );
    }
    for (const each of coefficients) checkRange(call, 'a coefficient', each, -Infinity);
    const other = group.params.find((param) => param.dim() !== 2);
    if (other) {
      throw new RangeError(
        `${call}: takes only matrices, received ${describe(other)}. Give the other parameters to AdamW.`,
      );
    }
  }

  protected override update(group: ParamGroup<MuonOptions>): void {
    const { lr, momentum } = group;
    const move = (param: Tensor, grad: Tensor, average: Tensor): void => {
      average.lerp_(grad, 1 - momentum);
      const update = orthogonalized(group.nesterov ? grad.lerp(average, momentum) : average, group);
      const factor = RATE_FACTORS[group.adjustLrFn ?? 'original'](param.size(0), param.size(1));
      param.mul_(1 - lr * group.weightDecay).add_(update, { alpha: -lr * factor });
    };
    forEachBundle(group.params, this.state, { keys: ['momentum_buffer'] }, ({ params, grads, lists }) => {
      params.forEach((param, i) => scope(() => move(param, grads[i], lists[0][i])));
    });
  }
}

registerBuiltIns('optim', { Muon });
