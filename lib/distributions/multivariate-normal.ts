// Gaussians over vectors, with a full covariance or one of low rank plus a diagonal.
import { required, type Arguments } from '../common/arguments';
import { product } from '../common/shapes';
import { describe } from '../common/values';
import { eye, linalg, type Tensor } from '../tensor';
import type { Constraint } from './constraint';
import * as constraints from './constraints';
import { Distribution, type SampleShape } from './distribution';
import { bindFamily, checkDimensions, commonShape, LOG_SQRT_TAU, oneOf } from './parameters';
import type { DistributionOptions } from './parameters';

const identityLike = (matrix: Tensor): Tensor =>
  eye(matrix.size(-1), { dtype: matrix.dtype, device: matrix.device });
const times = (matrix: Tensor, vector: Tensor): Tensor => matrix.matmul(vector.unsqueeze(-1)).squeeze(-1);
const logDiagonalSum = (matrix: Tensor): Tensor => matrix.diagonal(0, -2, -1).log().sum(-1);

/** `|L⁻¹ x|²` for each vector `x`. Vectors that share a factor become the columns of one solve, so it is not copied. */
function whitenedSquare(lower: Tensor, x: Tensor): Tensor {
  const size = x.size(-1);
  const batch = commonShape('logProb', lower.shape.slice(0, -2), x.shape.slice(0, -1));
  const factors = [...batch.map(() => 1), ...lower.shape.slice(0, -2)].slice(lower.dim() - 2);
  const dims = [...batch.keys()];
  const [own, shared] = [dims.filter((d) => factors[d] !== 1), dims.filter((d) => factors[d] === 1)];
  const sizesAt = (chosen: number[]): number[] => chosen.map((d) => batch[d]);
  const count = product(sizesAt(shared));
  const columns = x.expand([...batch, size]).permute([...own, batch.length, ...shared]);
  const solved = linalg.solveTriangular(
    lower.reshape([...sizesAt(own), size, size]),
    columns.reshape([...sizesAt(own), size, count]),
    { upper: false },
  );
  const order = [...own, ...shared];
  return solved
    .square()
    .sum(-2)
    .reshape(sizesAt(order))
    .permute(dims.map((d) => order.indexOf(d)));
}

/** A Gaussian over vectors, whatever form its covariance Σ has. */
export abstract class Gaussian extends Distribution {
  override readonly hasRsample = true;
  override readonly support: Constraint = constraints.realVector;
  readonly loc: Tensor;

  /** `batchShapes` are those of the parameters of the covariance. */
  constructor(loc: Tensor, batchShapes: number[][], validateArgs: boolean | null) {
    const batchShape = commonShape(new.target.name, loc.shape.slice(0, -1), ...batchShapes);
    super(batchShape, loc.shape.slice(-1), validateArgs);
    this.loc = this.constrain('loc', loc.expand([...batchShape, -1]), constraints.realVector);
  }

  /** The lower triangular `L` with `Σ = L Lᵀ`. */
  abstract get scaleTril(): Tensor;
  /** Σ. */
  abstract get covarianceMatrix(): Tensor;
  /** The inverse of Σ. */
  abstract get precisionMatrix(): Tensor;

  override get mean(): Tensor {
    return this.loc;
  }

  override get mode(): Tensor {
    return this.loc;
  }

  override logProb(value: Tensor): Tensor {
    this.checkSample('logProb', value);
    const constant = this.eventShape[0] * LOG_SQRT_TAU;
    return this.mahalanobis(value.sub(this.loc)).mul(-0.5).sub(this.halfLogDet()).sub(constant);
  }

  override entropy(): Tensor {
    return this.halfLogDet()
      .add(this.eventShape[0] * (0.5 + LOG_SQRT_TAU))
      .expand(this.batchShape);
  }

  /** @internal `xᵀ Σ⁻¹ x` for each vector `x`. */
  abstract mahalanobis(x: Tensor): Tensor;
  /** @internal Half the logarithm of the determinant of Σ. */
  abstract halfLogDet(): Tensor;

  /** @internal `matrix`, repeated for the whole batch. */
  protected forBatch(matrix: Tensor): Tensor {
    return matrix.expand([...this.batchShape, -1, -1]);
  }
}

function checkSizes(call: string, name: string, value: Tensor, sizes: number[], loc: Tensor): void {
  if (sizes.every((size) => size === loc.size(-1))) return;
  throw new RangeError(`${call}: ${name}, ${describe(value)}, does not fit loc, ${describe(loc)}.`);
}

/** The parameters of {@link MultivariateNormal}. Give exactly one of the three matrices. */
export interface MultivariateNormalOptions extends DistributionOptions {
  /** The mean, `[…, n]`. */
  loc: Tensor;
  covarianceMatrix?: Tensor | null;
  /** The inverse of the covariance. */
  precisionMatrix?: Tensor | null;
  /** The Cholesky factor of the covariance, which is the cheapest form. */
  scaleTril?: Tensor | null;
}

type Order = ['loc', 'covarianceMatrix', 'precisionMatrix', 'scaleTril', 'validateArgs'];

const NO_MATRIX: Record<keyof typeof FACTORISATIONS, Tensor | null> = {
  covarianceMatrix: null,
  precisionMatrix: null,
  scaleTril: null,
};

const FACTORISATIONS = {
  covarianceMatrix: (matrix: Tensor): Tensor => linalg.cholesky(matrix),
  // Reversing rows and columns turns a Cholesky factor of the precision into the inverse of the covariance's.
  precisionMatrix(matrix: Tensor): Tensor {
    const inverse = linalg.cholesky(matrix.flip([-2, -1])).flip([-2, -1]).mT;
    return linalg.solveTriangular(inverse, identityLike(matrix), { upper: false });
  },
  scaleTril: (matrix: Tensor): Tensor => matrix,
};

/** A Gaussian over vectors with a full covariance. */
export class MultivariateNormal extends Gaussian {
  /** {@link scaleTril} before it is broadcast with the mean. */
  private readonly lower: Tensor;
  private readonly given: typeof NO_MATRIX;

  constructor(...args: Arguments<MultivariateNormalOptions, Order>) {
    const call = new.target.name;
    const { loc, validateArgs, ...matrices } = bindFamily<MultivariateNormalOptions>(new.target, args, {
      loc: required,
      ...NO_MATRIX,
    });
    const [form, matrix] = oneOf(call, matrices);
    checkDimensions(call, 'loc', loc, 1);
    checkDimensions(call, form, matrix, 2);
    checkSizes(call, form, matrix, matrix.shape.slice(-2), loc);
    super(loc, [matrix.shape.slice(0, -2)], validateArgs);
    this.constrain(
      form,
      matrix,
      form === 'scaleTril' ? constraints.lowerCholesky : constraints.positiveDefinite,
    );
    this.given = matrices;
    this.lower = FACTORISATIONS[form](matrix);
  }

  get scaleTril(): Tensor {
    return this.forBatch(this.lower);
  }

  get covarianceMatrix(): Tensor {
    return this.forBatch(this.given.covarianceMatrix ?? this.lower.matmul(this.lower.mT));
  }

  get precisionMatrix(): Tensor {
    return this.forBatch(this.given.precisionMatrix ?? this.lower.choleskyInverse());
  }

  override get variance(): Tensor {
    return this.lower.square().sum(-1).expand(this.extendedShape());
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    return this.loc.add(times(this.lower, this.loc.newEmpty(this.extendedShape(sampleShape)).normal_()));
  }

  /** @internal */
  mahalanobis(x: Tensor): Tensor {
    return whitenedSquare(this.lower, x);
  }

  /** @internal */
  halfLogDet(): Tensor {
    return logDiagonalSum(this.lower);
  }
}

/** The parameters of {@link LowRankMultivariateNormal}. */
export interface LowRankMultivariateNormalOptions extends DistributionOptions {
  /** The mean, `[…, n]`. */
  loc: Tensor;
  /** `W`, `[…, n, rank]`. */
  covFactor: Tensor;
  /** The diagonal of `D`, `[…, n]`. */
  covDiag: Tensor;
}

/** A Gaussian with covariance `W Wᵀ + D`. By Woodbury's identity, its density solves only a system of size `rank`. */
export class LowRankMultivariateNormal extends Gaussian {
  /** {@link covFactor} and {@link covDiag} before they are broadcast. */
  private readonly factor: Tensor;
  private readonly diagonal: Tensor;
  /** The Cholesky factor of `I + Wᵀ D⁻¹ W`. */
  private readonly capacitance: Tensor;

  constructor(
    ...args: Arguments<LowRankMultivariateNormalOptions, ['loc', 'covFactor', 'covDiag', 'validateArgs']>
  ) {
    const call = new.target.name;
    const defaults = { loc: required, covFactor: required, covDiag: required };
    const options = bindFamily<LowRankMultivariateNormalOptions>(new.target, args, defaults);
    const { loc, covFactor, covDiag } = options;
    checkDimensions(call, 'loc', loc, 1);
    checkDimensions(call, 'covFactor', covFactor, 2);
    checkDimensions(call, 'covDiag', covDiag, 1);
    checkSizes(call, 'covFactor', covFactor, [covFactor.size(-2)], loc);
    checkSizes(call, 'covDiag', covDiag, [covDiag.size(-1)], loc);
    super(loc, [covFactor.shape.slice(0, -2), covDiag.shape.slice(0, -1)], options.validateArgs);
    this.factor = this.constrain('covFactor', covFactor, constraints.independent(constraints.real, 2));
    this.diagonal = this.constrain('covDiag', covDiag, constraints.independent(constraints.positive, 1));
    this.capacitance = linalg.cholesky(this.weighted().matmul(covFactor).add(identityLike(covFactor)));
  }

  /** `W`. */
  get covFactor(): Tensor {
    return this.forBatch(this.factor);
  }

  /** The diagonal of `D`. */
  get covDiag(): Tensor {
    return this.diagonal.expand(this.extendedShape());
  }

  get scaleTril(): Tensor {
    // Dividing by the diagonal first keeps every eigenvalue at 1 or more.
    const roots = this.diagonal.sqrt().unsqueeze(-1);
    const scaled = this.factor.div(roots);
    const gram = scaled.matmul(scaled.mT);
    return this.forBatch(roots.mul(linalg.cholesky(gram.add(identityLike(gram)))));
  }

  get covarianceMatrix(): Tensor {
    return this.forBatch(this.factor.matmul(this.factor.mT).add(this.diagonal.diagEmbed()));
  }

  get precisionMatrix(): Tensor {
    const solved = linalg.solveTriangular(this.capacitance, this.weighted(), { upper: false });
    return this.forBatch(this.diagonal.reciprocal().diagEmbed().sub(solved.mT.matmul(solved)));
  }

  override get variance(): Tensor {
    return this.factor.square().sum(-1).add(this.diagonal).expand(this.extendedShape());
  }

  override rsample(sampleShape: SampleShape = []): Tensor {
    const shape = this.extendedShape(sampleShape);
    const shared = this.loc.newEmpty(shape.with(-1, this.factor.size(-1))).normal_();
    const own = this.loc.newEmpty(shape).normal_();
    return this.loc.add(times(this.factor, shared)).add(this.diagonal.sqrt().mul(own));
  }

  /** @internal */
  mahalanobis(x: Tensor): Tensor {
    const explained = whitenedSquare(this.capacitance, times(this.weighted(), x));
    return x.square().div(this.diagonal).sum(-1).sub(explained);
  }

  /** @internal */
  halfLogDet(): Tensor {
    return logDiagonalSum(this.capacitance).add(this.diagonal.log().sum(-1).mul(0.5));
  }

  /** `Wᵀ D⁻¹`. */
  private weighted(): Tensor {
    return this.factor.mT.div(this.diagonal.unsqueeze(-2));
  }
}
