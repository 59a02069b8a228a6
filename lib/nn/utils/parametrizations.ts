// `nn.utils.parametrizations`: weight norm, spectral norm and orthogonal matrices.
import { bindArguments, checkChoice, type Arguments } from '../../common/arguments';
import { checkRange, checkWhole } from '../../common/ranges';
import { describe } from '../../common/values';
import { registerBuiltIns } from '../../serialization';
import {
  cat,
  eye,
  finfo,
  kernels,
  linalg,
  noGrad,
  normExceptDim,
  scope,
  zerosLike,
  type Tensor,
} from '../../tensor';
import { normalize, pad } from '../functional';
import { ConvTranspose1d, ConvTranspose2d, ConvTranspose3d } from '../layers/convolution';
import { beforeLoad } from '../members';
import { Module } from '../module';
import type { StateDict } from '../state-dict';
import { registerParametrization, tensorOf, type Parametrized } from './parametrize';

/**
 * Gives the keys of PyTorch's older, hook-based forms their present names. `prefix` is a parametrization's, and
 * `renamed` maps each suffix of the tensor's name to a key within its list.
 */
function renameOldKeys(state: StateDict, prefix: string, renamed: Record<string, string>): void {
  const [, owner, name] = /^(.*)parametrizations\.([^.]+)\.0\.$/.exec(prefix) ?? [];
  if (!Object.keys(renamed).every((suffix) => `${owner}${name}${suffix}` in state)) return;
  for (const [suffix, key] of Object.entries(renamed)) {
    state[`${owner}parametrizations.${name}.${key}`] = state[owner + name + suffix];
    delete state[owner + name + suffix];
  }
}

class WeightNorm extends Module {
  /** -1 takes the norm of the whole tensor. */
  constructor(readonly dim: number) {
    super();
  }

  override forward(length: Tensor, direction: Tensor): Tensor {
    return kernels._weightNorm(direction, length, this.dim);
  }

  rightInverse(weight: Tensor): Tensor[] {
    return [normExceptDim(weight, 2, this.dim), weight];
  }

  override [beforeLoad](state: StateDict, prefix: string): void {
    renameOldKeys(state, prefix, { _g: 'original0', _v: 'original1' });
  }
}

/** The options of {@link weightNorm}. */
export interface WeightNormOptions {
  /** The tensor to parametrize. Default `'weight'`. */
  name?: string;
  /** Each slice along it has its own length. With `null`, the whole tensor has one. Default 0. */
  dim?: number | null;
}

/** Trains a weight's length and direction apart, as `original0 · original1 / |original1|` (Salimans and Kingma, 2016). */
export function weightNorm<M extends Module>(
  module: M,
  ...args: Arguments<WeightNormOptions, ['name', 'dim']>
): Parametrized<M> {
  const call = 'weightNorm';
  const { name, dim } = bindArguments<WeightNormOptions>(call, args, { name: 'weight', dim: 0 });
  const rank = tensorOf(call, module, name).dim();
  return registerParametrization(
    module,
    name,
    new WeightNorm(checkWhole(call, 'dim', dim ?? -1, -1, rank - 1)),
    { unsafe: true },
  );
}

/** The rounds of power iteration that give the first estimate. */
const FIRST_ITERATIONS = 15;

class SpectralNorm extends Module {
  /** The estimates of the left and right singular vectors. A vector's weight needs none. */
  declare private _u: Tensor;
  declare private _v: Tensor;

  constructor(
    weight: Tensor,
    readonly nPowerIterations: number,
    readonly dim: number,
    readonly eps: number,
  ) {
    super();
    if (weight.dim() === 1) return;
    const matrix = this.matrixOf(weight.detach());
    this.registerBuffer('_u', this.unit(matrix.newEmpty([matrix.size(0)]).normal_()));
    this.registerBuffer('_v', this.unit(matrix.newEmpty([matrix.size(1)]).normal_()));
    this.iterate(matrix, FIRST_ITERATIONS);
  }

  override forward(weight: Tensor): Tensor {
    if (weight.dim() === 1) return this.unit(weight);
    return scope(() => {
      const matrix = this.matrixOf(weight);
      if (this.training) this.iterate(matrix, this.nPowerIterations);
      // The graph gets copies, because a second forward pass before the backward one moves the vectors.
      return weight.div(this._u.clone().vdot(matrix.mv(this._v.clone())));
    });
  }

  rightInverse(weight: Tensor): Tensor {
    return weight;
  }

  override [beforeLoad](state: StateDict, prefix: string): void {
    renameOldKeys(state, prefix, { _orig: 'original', _u: '0._u', _v: '0._v' });
  }

  private matrixOf(weight: Tensor): Tensor {
    return weight.movedim(this.dim, 0).flatten(1);
  }

  private unit(vector: Tensor): Tensor {
    return normalize(vector, { dim: 0, eps: this.eps });
  }

  private iterate(matrix: Tensor, rounds: number): void {
    noGrad(() => {
      for (let i = 0; i < rounds; i++) {
        this._u.copy_(this.unit(matrix.mv(this._v)));
        this._v.copy_(this.unit(matrix.mH.mv(this._u)));
      }
    });
  }
}

/** The options of {@link spectralNorm}. */
export interface SpectralNormOptions {
  /** The tensor to parametrize. Default `'weight'`. */
  name?: string;
  /** The rounds of power iteration in each read while the module trains. Default 1. */
  nPowerIterations?: number;
  /** The least norm that a vector is divided by. Default 1e-12. */
  eps?: number;
  /** The dimension of the outputs: by default 1 in a transposed convolution, and otherwise 0. */
  dim?: number | null;
}

/** Divides a weight by its largest singular value, which steadies a GAN's discriminator (Miyato et al., 2018). */
export function spectralNorm<M extends Module>(
  module: M,
  ...args: Arguments<SpectralNormOptions, ['name', 'nPowerIterations', 'eps', 'dim']>
): Parametrized<M> {
  const call = 'spectralNorm';
  const defaults = { name: 'weight', nPowerIterations: 1, eps: 1e-12, dim: null };
  const { name, nPowerIterations, eps, dim } = bindArguments<SpectralNormOptions>(call, args, defaults);
  const weight = tensorOf(call, module, name);
  const isTransposed = [ConvTranspose1d, ConvTranspose2d, ConvTranspose3d].some(
    (type) => module instanceof type,
  );
  const norm = new SpectralNorm(
    weight,
    checkWhole(call, 'nPowerIterations', nPowerIterations, 1),
    checkWhole(call, 'dim', dim ?? Number(isTransposed), -weight.dim(), weight.dim() - 1),
    checkRange(call, 'eps', eps),
  );
  return registerParametrization(module, name, norm);
}

type OrthogonalMap = 'matrix_exp' | 'cayley' | 'householder';

const identityLike = (matrix: Tensor): Tensor =>
  eye(matrix.size(-1), { dtype: matrix.dtype, device: matrix.device });
const diagonalOf = (matrix: Tensor): Tensor => matrix.diagonal(0, -2, -1);

/** The square orthogonal matrix that starts with the columns of `tall`, or with their Gram–Schmidt basis. */
function completed(tall: Tensor): Tensor {
  const [rows, columns] = tall.shape.slice(-2);
  const atol = 10 * rows * finfo(tall.dtype).eps;
  if (rows === columns && tall.mH.matmul(tall).allclose(identityLike(tall), { atol })) return tall.clone();
  const [reflectors, scales] = cat(
    [tall, tall.newEmpty(tall.shape.with(-1, rows - columns)).normal_()],
    -1,
  ).geqrf();
  return linalg.householderProduct(reflectors, scales).mul(diagonalOf(reflectors).sgn().unsqueeze(-2));
}

class Orthogonal extends Module {
  /** With a trivialization, the orthogonal matrix that the stored one turns away from. */
  declare protected base?: Tensor | null;

  constructor(
    readonly map: OrthogonalMap,
    useTrivialization: boolean,
  ) {
    super();
    if (useTrivialization) this.registerBuffer('base', null);
  }

  override forward(stored: Tensor): Tensor {
    if (stored.size(-2) < stored.size(-1)) return this.forward(stored.mT).mT;
    const turn = this.map === 'householder' ? this.reflected(stored) : this.rotated(stored);
    return this.base ? this.base.matmul(turn) : turn;
  }

  /** The product of the reflections below the diagonal, which holds the sign of each column. */
  private reflected(tall: Tensor): Tensor {
    const reflectors = tall.tril(-1);
    const scales = reflectors.square().sum(-2).add(1).reciprocal().mul(2);
    return linalg.householderProduct(reflectors, scales).mul(diagonalOf(tall).int().unsqueeze(-2));
  }

  /** The first columns of the rotation that the skew part of `tall` generates. */
  private rotated(tall: Tensor): Tensor {
    const [rows, columns] = tall.shape.slice(-2);
    const lower = pad(tall.tril(), [0, rows - columns]);
    const skew = lower.sub(lower.mH);
    if (this.map === 'matrix_exp') return skew.matrixExp().narrow(-1, 0, columns);
    const [identity, half] = [identityLike(skew), skew.mul(0.5)];
    return linalg.solve(identity.sub(half), identity.add(half)).narrow(-1, 0, columns);
  }
}

/** Without a trivialization, only the Householder map has an inverse in closed form. */
class InvertibleOrthogonal extends Orthogonal {
  rightInverse(value: Tensor): Tensor {
    if (value.size(-2) < value.size(-1)) return this.rightInverse(value.mT).mT;
    if (this.base !== undefined) {
      this.base = completed(value);
      const noTurn = zerosLike(value);
      diagonalOf(noTurn).fill_(-1);
      return noTurn;
    }
    const [reflectors, scales] = value.geqrf();
    // LAPACK marks a reflection that changes nothing with a scale of 0, where `reflected` would negate the column.
    diagonalOf(reflectors).sign_().mul_(scales.ne(0).mul(2).sub(1));
    return reflectors;
  }
}

/** The options of {@link orthogonal}. */
export interface OrthogonalOptions {
  /** The tensor to parametrize. Default `'weight'`. */
  name?: string;
  /** By default `'matrix_exp'` for a square or complex matrix, and otherwise `'householder'`. */
  orthogonalMap?: OrthogonalMap | null;
  /**
   * Stores a square matrix to start from, which speeds up training. Without it, only `'householder'` starts from
   * the weight. Default `true`.
   */
  useTrivialization?: boolean;
}

/** Keeps the columns of a matrix orthonormal, or the rows of a wide one (Lezcano-Casado, 2019). */
export function orthogonal<M extends Module>(
  module: M,
  ...args: Arguments<OrthogonalOptions, ['name', 'orthogonalMap']>
): Parametrized<M> {
  const call = 'orthogonal';
  const defaults = { name: 'weight', orthogonalMap: null, useTrivialization: true };
  const { name, orthogonalMap, useTrivialization } = bindArguments<OrthogonalOptions>(call, args, defaults);
  const weight = tensorOf(call, module, name);
  if (weight.dim() < 2)
    throw new RangeError(`${call}: expected a matrix, and '${name}' is ${describe(weight)}.`);
  const usual = weight.size(-2) === weight.size(-1) || weight.isComplex() ? 'matrix_exp' : 'householder';
  const maps: OrthogonalMap[] = [
    'matrix_exp',
    'cayley',
    ...(weight.isComplex() ? [] : ['householder' as const]),
  ];
  const map = checkChoice(call, 'orthogonalMap', orthogonalMap ?? usual, maps);
  const Kind = useTrivialization || map === 'householder' ? InvertibleOrthogonal : Orthogonal;
  return registerParametrization(module, name, new Kind(map, useTrivialization), { unsafe: true });
}

registerBuiltIns('nn.parametrizations', { InvertibleOrthogonal, Orthogonal, SpectralNorm, WeightNorm });
