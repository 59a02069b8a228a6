// Transforms from unconstrained numbers onto a constraint, so that an optimizer can move a constrained parameter.
import { describe } from '../common/values';
import { Constraint, IndependentConstraint, Interval, MatrixConstraint, Simplex } from './constraint';
import * as transforms from './transforms';
import { AffineTransform, ComposeTransform, ExpTransform, type Transform } from './transforms';

function ontoInterval({ lowerBound: low, upperBound: high }: Interval): Transform {
  if (low === null && high === null) return transforms.identityTransform;
  if (low === 0 && high === null) return new ExpTransform();
  if (low === null || high === null) {
    return new ComposeTransform([
      new ExpTransform(),
      new AffineTransform((low ?? high)!, low === null ? -1 : 1),
    ]);
  }
  const width =
    typeof high !== 'number' ? high.sub(low) : typeof low !== 'number' ? low.neg().add(high) : high - low;
  return new ComposeTransform([new transforms.SigmoidTransform(), new AffineTransform(low, width)]);
}

function onto(call: 'bijectTo' | 'transformTo', constraint: Constraint): Transform {
  if (constraint instanceof IndependentConstraint) {
    const { baseConstraint, reinterpretedBatchNdims } = constraint;
    return new transforms.IndependentTransform(onto(call, baseConstraint), reinterpretedBatchNdims);
  }
  if (constraint instanceof Interval && !constraint.isDiscrete) return ontoInterval(constraint);
  if (constraint instanceof Simplex && !constraint.isDiscrete) {
    return call === 'bijectTo' ? new transforms.StickBreakingTransform() : new transforms.SoftmaxTransform();
  }
  if (constraint instanceof MatrixConstraint && call === 'transformTo') {
    if (constraint.property.startsWith('positive')) return new transforms.PositiveDefiniteTransform();
    if (constraint.property.endsWith('diagonal')) return new transforms.LowerCholeskyTransform();
  }
  const what = constraint instanceof Constraint ? constraint.toString() : describe(constraint);
  throw new TypeError(`${call}: no transform gives ${what}.`);
}

/** A one-to-one transform from real numbers onto `constraint`, with a `logAbsDetJacobian`. */
export function bijectTo(constraint: Constraint): Transform {
  return onto('bijectTo', constraint);
}

/** A transform from real numbers onto `constraint`, which need not be one to one. It suits optimization. */
export function transformTo(constraint: Constraint): Transform {
  return onto('transformTo', constraint);
}
