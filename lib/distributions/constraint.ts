// The kinds of sets that parameters and samples lie in. `constraints.ts` names the usual ones.
import { checkWhole } from '../common/ranges';
import { describe } from '../common/values';
import { linalg, zeros, type Tensor } from '../tensor';

/** A set of tensors. */
export abstract class Constraint {
  /** Whether it holds only whole numbers. */
  readonly isDiscrete: boolean = false;
  /** How many of the last dimensions make up one member. */
  readonly eventDim: number = 0;

  /** For each event of `value`, whether it is in the set. */
  abstract check(value: Tensor): Tensor;

  /** What a member is, as an error says it after "must be". */
  toString(): string {
    return `in ${this.constructor.name}`;
  }
}

/** An end of an interval. */
export type Bound = number | Tensor;

/** The numbers between two bounds, either of which may be absent. NaN is never among them. */
export class Interval extends Constraint {
  constructor(
    readonly lowerBound: Bound | null,
    readonly upperBound: Bound | null,
    /** Which bounds are left out, in the usual notation. */
    readonly brackets: '[]' | '[)' | '()' = '[]',
    override readonly isDiscrete = false,
  ) {
    super();
  }

  check(value: Tensor): Tensor {
    const { lowerBound, upperBound, brackets } = this;
    const tests: Tensor[] = [];
    if (lowerBound !== null) tests.push(value[brackets[0] === '(' ? 'gt' : 'ge'](lowerBound as Tensor));
    if (upperBound !== null) tests.push(value[brackets[1] === ')' ? 'lt' : 'le'](upperBound as Tensor));
    if (this.isDiscrete && value.isFloatingPoint()) tests.push(value.remainder(1).eq(0));
    return tests.length === 0 ? value.eq(value) : tests.reduce((all, test) => all.logicalAnd(test));
  }

  override toString(): string {
    const { lowerBound, upperBound, brackets } = this;
    const show = (bound: Bound): string => (typeof bound === 'number' ? String(bound) : 'its bound');
    const limits = [
      lowerBound !== null && ` ${brackets[0] === '(' ? 'above' : 'of at least'} ${show(lowerBound)}`,
      upperBound !== null && ` ${brackets[1] === ')' ? 'below' : 'of at most'} ${show(upperBound)}`,
    ];
    return `a ${this.isDiscrete ? 'whole ' : ''}number${limits.filter(Boolean).join(' and')}`;
  }
}

/** The tensors of `reinterpretedBatchNdims` more dimensions whose every part is in `baseConstraint`. */
export class IndependentConstraint extends Constraint {
  override readonly isDiscrete: boolean;
  override readonly eventDim: number;

  constructor(
    readonly baseConstraint: Constraint,
    readonly reinterpretedBatchNdims: number,
  ) {
    super();
    const count = checkWhole('constraints.independent', 'reinterpretedBatchNdims', reinterpretedBatchNdims);
    this.isDiscrete = baseConstraint.isDiscrete;
    this.eventDim = baseConstraint.eventDim + count;
  }

  check(value: Tensor): Tensor {
    if (value.dim() < this.eventDim) {
      throw new RangeError(
        `check: expected ${this.eventDim} or more dimensions, received ${describe(value)}.`,
      );
    }
    const parts = this.baseConstraint.check(value);
    return this.reinterpretedBatchNdims === 0 ? parts : parts.flatten(-this.reinterpretedBatchNdims).all(-1);
  }

  override toString(): string {
    return `${this.baseConstraint.toString()} throughout`;
  }
}

/** What lies in the support of every component of a mixture. */
export class MixtureConstraint extends Constraint {
  override readonly isDiscrete: boolean;
  override readonly eventDim: number;

  constructor(readonly baseConstraint: Constraint) {
    super();
    this.isDiscrete = baseConstraint.isDiscrete;
    this.eventDim = baseConstraint.eventDim;
  }

  check(value: Tensor): Tensor {
    return this.baseConstraint.check(value.unsqueeze(-1 - this.eventDim)).all(-1);
  }

  override toString(): string {
    return this.baseConstraint.toString();
  }
}

/** Vectors with no negative element that add up to 1, and with `isDiscrete` those that are a single 1. */
export class Simplex extends Constraint {
  override readonly eventDim = 1;

  constructor(override readonly isDiscrete = false) {
    super();
  }

  check(value: Tensor): Tensor {
    const elements = this.isDiscrete ? value.eq(0).logicalOr(value.eq(1)) : value.ge(0);
    return elements.all(-1).logicalAnd(value.sum(-1).sub(1).abs().lt(1e-6));
  }

  override toString(): string {
    return this.isDiscrete ? 'a one-hot vector' : 'a vector of probabilities that add up to 1';
  }
}

/** Vectors of counts that add up to `upperBound` at most. */
export class CountVector extends Constraint {
  override readonly isDiscrete = true;
  override readonly eventDim = 1;

  constructor(readonly upperBound: number) {
    super();
  }

  check(value: Tensor): Tensor {
    return value.ge(0).all(-1).logicalAnd(value.sum(-1).le(this.upperBound));
  }

  override toString(): string {
    return `a vector of counts that add up to at most ${this.upperBound}`;
  }
}

const isLowerTriangular = (value: Tensor): Tensor => value.tril().eq(value).all([-2, -1]);
const isSymmetric = (value: Tensor): Tensor => value.isclose(value.mT, { atol: 1e-6 }).all([-2, -1]);

const MATRIX_TESTS = {
  'lower triangular': isLowerTriangular,
  'lower triangular with a positive diagonal': (value: Tensor): Tensor =>
    isLowerTriangular(value).logicalAnd(value.diagonal(0, -2, -1).gt(0).all(-1)),
  symmetric: isSymmetric,
  'positive semidefinite': (value: Tensor): Tensor =>
    isSymmetric(value).logicalAnd(linalg.eigvalsh(value).ge(0).all(-1)),
  'positive definite': (value: Tensor): Tensor =>
    isSymmetric(value).logicalAnd(linalg.choleskyEx(value)[1].eq(0)),
};

/** The square matrices that have a `property`. */
export class MatrixConstraint extends Constraint {
  override readonly eventDim = 2;

  constructor(readonly property: keyof typeof MATRIX_TESTS) {
    super();
  }

  check(value: Tensor): Tensor {
    if (value.size(-1) === value.size(-2)) return MATRIX_TESTS[this.property](value);
    return zeros(value.shape.slice(0, -2), { dtype: 'bool', device: value.device });
  }

  override toString(): string {
    return `a square matrix that is ${this.property}`;
  }
}
