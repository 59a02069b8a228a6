// `distributions.constraints`: the sets that parameters and samples lie in.
import { CountVector, IndependentConstraint, Interval, MatrixConstraint, Simplex } from './constraint';
import type { Bound, Constraint } from './constraint';

export { Constraint } from './constraint';

/** The numbers above `lowerBound`. */
export function greaterThan(lowerBound: Bound): Constraint {
  return new Interval(lowerBound, null, '()');
}

/** The numbers from `lowerBound` up. */
export function greaterThanEq(lowerBound: Bound): Constraint {
  return new Interval(lowerBound, null);
}

/** The numbers below `upperBound`. */
export function lessThan(upperBound: Bound): Constraint {
  return new Interval(null, upperBound, '()');
}

/** The numbers from `lowerBound` to `upperBound`, both included. */
export function interval(lowerBound: Bound, upperBound: Bound): Constraint {
  return new Interval(lowerBound, upperBound);
}

/** The numbers from `lowerBound` to below `upperBound`. */
export function halfOpenInterval(lowerBound: Bound, upperBound: Bound): Constraint {
  return new Interval(lowerBound, upperBound, '[)');
}

/** The whole numbers from `lowerBound` to `upperBound`, both included. */
export function integerInterval(lowerBound: Bound, upperBound: Bound): Constraint {
  return new Interval(lowerBound, upperBound, '[]', true);
}

/** `baseConstraint` with that many more dimensions in an event. */
export function independent(baseConstraint: Constraint, reinterpretedBatchNdims: number): Constraint {
  if (reinterpretedBatchNdims === 0) return baseConstraint;
  return new IndependentConstraint(baseConstraint, reinterpretedBatchNdims);
}

/** Vectors of counts that add up to `upperBound` at most. */
export function multinomial(upperBound: number): Constraint {
  return new CountVector(upperBound);
}

/** Every number but NaN. */
export const real: Constraint = new Interval(null, null);
/** Vectors without NaN. */
export const realVector = independent(real, 1);
/** The numbers above 0. */
export const positive = greaterThan(0);
/** The numbers from 0 up. */
export const nonnegative = greaterThanEq(0);
/** The numbers from 0 to 1. */
export const unitInterval = interval(0, 1);
/** 0 and 1. */
export const boolean = integerInterval(0, 1);
/** 0, 1, 2, … */
export const nonnegativeInteger: Constraint = new Interval(0, null, '[]', true);
/** 1, 2, 3, … */
export const positiveInteger: Constraint = new Interval(1, null, '[]', true);
/** Vectors of probabilities that add up to 1. */
export const simplex: Constraint = new Simplex();
/** Vectors of zeros with a single 1. */
export const oneHot: Constraint = new Simplex(true);
/** Square matrices with zeros above the diagonal. */
export const lowerTriangular: Constraint = new MatrixConstraint('lower triangular');
/** Lower triangular matrices with a positive diagonal. */
export const lowerCholesky: Constraint = new MatrixConstraint('lower triangular with a positive diagonal');
/** Matrices that equal their transpose. */
export const symmetric: Constraint = new MatrixConstraint('symmetric');
/** Symmetric matrices with no negative eigenvalue. */
export const positiveSemidefinite: Constraint = new MatrixConstraint('positive semidefinite');
/** Symmetric matrices whose eigenvalues are all positive. */
export const positiveDefinite: Constraint = new MatrixConstraint('positive definite');
