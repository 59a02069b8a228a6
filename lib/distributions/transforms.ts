// `distributions.transforms`: the built-in transforms.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { product, sameShape } from '../common/shapes';
import { describe } from '../common/values';
import { logsigmoid, pad, softplus } from '../nn/functional';
import { arange, broadcastShapes, checkTensor, finfo, fullLike, linalg, Tensor } from '../tensor';
import type { Constraint } from './constraint';
import * as constraints from './constraints';
import { checkDistribution, type Distribution } from './distribution';
import { complement, dropLast, logOdds, sumLast } from './parameters';
import { ComposeTransform, Transform, type TransformOptions } from './transform';

export { ComposeTransform, IndependentTransform, Transform } from './transform';
export type { IndependentTransformOptions, TransformOptions } from './transform';

/** The transform that changes nothing. */
export const identityTransform: Transform = new ComposeTransform([]);

/** A transform with no parameters. */
abstract class Parameterless extends Transform {
  override equals(other: Transform): boolean {
    return other.constructor === this.constructor;
  }
}

/** An increasing function of each real number. */
abstract class Increasing extends Parameterless {
  override readonly bijective = true;
  readonly domain = constraints.real;

  override get sign(): number {
    return 1;
  }
}

/** `y = exp(x)`. */
export class ExpTransform extends Increasing {
  readonly codomain = constraints.positive;

  override logAbsDetJacobian(x: Tensor, _y: Tensor): Tensor {
    return x;
  }

  protected _call(x: Tensor): Tensor {
    return x.exp();
  }

  protected _inverse(y: Tensor): Tensor {
    return y.log();
  }
}

function strictlyInUnit(y: Tensor): Tensor {
  const { tiny, eps } = finfo(y.dtype);
  return y.clamp(tiny, 1 - eps);
}

/** `y = 1 / (1 + exp(−x))`, kept from reaching 0 and 1. */
export class SigmoidTransform extends Increasing {
  readonly codomain = constraints.unitInterval;

  override logAbsDetJacobian(x: Tensor, _y: Tensor): Tensor {
    return softplus(x.neg()).add(softplus(x)).neg();
  }

  protected _call(x: Tensor): Tensor {
    return strictlyInUnit(x.sigmoid());
  }

  protected _inverse(y: Tensor): Tensor {
    return logOdds(strictlyInUnit(y));
  }
}

/** `y = log(1 + exp(x))`. */
export class SoftplusTransform extends Increasing {
  readonly codomain = constraints.positive;

  override logAbsDetJacobian(x: Tensor, _y: Tensor): Tensor {
    return softplus(x.neg()).neg();
  }

  protected _call(x: Tensor): Tensor {
    return softplus(x);
  }

  protected _inverse(y: Tensor): Tensor {
    return y.neg().expm1().neg().log().add(y);
  }
}

/** `y = tanh(x)`. Give it `cacheSize: 1`: an output that has rounded to ±1 has no finite inverse. */
export class TanhTransform extends Increasing {
  readonly codomain = constraints.interval(-1, 1);

  override logAbsDetJacobian(x: Tensor, _y: Tensor): Tensor {
    // This is log(1 − tanh² x), in a form that stays finite.
    return x
      .add(softplus(x.mul(-2)))
      .sub(Math.LN2)
      .mul(-2);
  }

  protected _call(x: Tensor): Tensor {
    return x.tanh();
  }

  protected _inverse(y: Tensor): Tensor {
    return y.atanh();
  }
}

/** `y = |x|`. Its inverse gives the positive root. */
export class AbsTransform extends Parameterless {
  readonly domain = constraints.real;
  readonly codomain = constraints.positive;

  protected _call(x: Tensor): Tensor {
    return x.abs();
  }

  protected _inverse(y: Tensor): Tensor {
    return y;
  }
}

type Operand = number | Tensor;

function checkOperand(call: string, name: string, value: Operand): Operand {
  if (typeof value !== 'number') checkTensor(call, name, value);
  return value;
}

const shapeOf = (value: Operand): number[] => (value instanceof Tensor ? value.shape : []);
const signOf = (value: Operand): Operand => (value instanceof Tensor ? value.sign() : Math.sign(value));

function areEqual(a: Operand, b: Operand): boolean {
  if (a instanceof Tensor)
    return Boolean(
      a
        .eq(b as Tensor)
        .all()
        .item(),
    );
  return b instanceof Tensor ? areEqual(b, a) : a === b;
}

/** The options of {@link AffineTransform}. */
export interface AffineTransformOptions extends TransformOptions {
  loc: number | Tensor;
  scale: number | Tensor;
  /** How many of the last dimensions make up an event. */
  eventDim?: number;
}

/** `y = loc + scale·x`, element by element. */
export class AffineTransform extends Transform {
  override readonly bijective = true;
  readonly domain: Constraint;
  readonly codomain: Constraint;
  readonly loc: number | Tensor;
  readonly scale: number | Tensor;

  constructor(...args: Arguments<AffineTransformOptions, ['loc', 'scale', 'eventDim', 'cacheSize']>) {
    const call = new.target.name;
    const defaults = { loc: required, scale: required, eventDim: 0, cacheSize: 0 } as const;
    const options = bindArguments<AffineTransformOptions>(call, args, defaults);
    super(options.cacheSize);
    this.loc = checkOperand(call, 'loc', options.loc);
    this.scale = checkOperand(call, 'scale', options.scale);
    this.domain = this.codomain = constraints.independent(constraints.real, options.eventDim);
  }

  override get sign(): number | Tensor {
    return signOf(this.scale);
  }

  override logAbsDetJacobian(x: Tensor, _y: Tensor): Tensor {
    const { scale } = this;
    const each = scale instanceof Tensor ? scale.abs().log() : fullLike(x, Math.log(Math.abs(scale)));
    return sumLast(each.expand(this.forwardShape(x.shape)), this.eventDim);
  }

  override forwardShape(shape: readonly number[]): readonly number[] {
    return broadcastShapes(shape, shapeOf(this.loc), shapeOf(this.scale));
  }

  override inverseShape(shape: readonly number[]): readonly number[] {
    return this.forwardShape(shape);
  }

  override equals(other: Transform): boolean {
    return (
      other instanceof AffineTransform && areEqual(this.loc, other.loc) && areEqual(this.scale, other.scale)
    );
  }

  protected _call(x: Tensor): Tensor {
    return x.mul(this.scale).add(this.loc);
  }

  protected _inverse(y: Tensor): Tensor {
    return y.sub(this.loc).div(this.scale);
  }
}

/** The options of {@link PowerTransform}. */
export interface PowerTransformOptions extends TransformOptions {
  exponent: number | Tensor;
}

/** `y = x^exponent`, for positive `x`. */
export class PowerTransform extends Transform {
  override readonly bijective = true;
  readonly domain = constraints.positive;
  readonly codomain = constraints.positive;
  readonly exponent: number | Tensor;

  constructor(...args: Arguments<PowerTransformOptions, ['exponent', 'cacheSize']>) {
    const call = new.target.name;
    const options = bindArguments<PowerTransformOptions>(call, args, { exponent: required, cacheSize: 0 });
    super(options.cacheSize);
    this.exponent = checkOperand(call, 'exponent', options.exponent);
  }

  override get sign(): number | Tensor {
    return signOf(this.exponent);
  }

  override logAbsDetJacobian(x: Tensor, y: Tensor): Tensor {
    return y.mul(this.exponent).div(x).abs().log();
  }

  override forwardShape(shape: readonly number[]): readonly number[] {
    return broadcastShapes(shape, shapeOf(this.exponent));
  }

  override inverseShape(shape: readonly number[]): readonly number[] {
    return this.forwardShape(shape);
  }

  override equals(other: Transform): boolean {
    return other instanceof PowerTransform && areEqual(this.exponent, other.exponent);
  }

  protected _call(x: Tensor): Tensor {
    return x.pow(this.exponent as Tensor);
  }

  protected _inverse(y: Tensor): Tensor {
    const { exponent } = this;
    return exponent instanceof Tensor ? y.pow(exponent.reciprocal()) : y.pow(1 / exponent);
  }
}

/** The options of {@link ReshapeTransform}. */
export interface ReshapeTransformOptions extends TransformOptions {
  inShape: readonly number[];
  outShape: readonly number[];
}

/** Gives each event of `inShape` the shape `outShape`. */
export class ReshapeTransform extends Transform {
  override readonly bijective = true;
  readonly domain: Constraint;
  readonly codomain: Constraint;
  readonly inShape: readonly number[];
  readonly outShape: readonly number[];

  constructor(...args: Arguments<ReshapeTransformOptions, ['inShape', 'outShape', 'cacheSize']>) {
    const call = new.target.name;
    const defaults = { inShape: required, outShape: required, cacheSize: 0 } as const;
    const { inShape, outShape, cacheSize } = bindArguments<ReshapeTransformOptions>(call, args, defaults);
    super(cacheSize);
    if (product(broadcastShapes(inShape)) !== product(broadcastShapes(outShape))) {
      throw new RangeError(`${call}: ${describe(inShape)} and ${describe(outShape)} differ in size.`);
    }
    this.inShape = inShape;
    this.outShape = outShape;
    this.domain = constraints.independent(constraints.real, inShape.length);
    this.codomain = constraints.independent(constraints.real, outShape.length);
  }

  override logAbsDetJacobian(x: Tensor, _y: Tensor): Tensor {
    return x.newZeros(dropLast(x.shape, this.inShape.length));
  }

  override forwardShape(shape: readonly number[]): readonly number[] {
    return this.replaceEnd(shape, this.inShape, this.outShape);
  }

  override inverseShape(shape: readonly number[]): readonly number[] {
    return this.replaceEnd(shape, this.outShape, this.inShape);
  }

  protected _call(x: Tensor): Tensor {
    return x.reshape(this.forwardShape(x.shape));
  }

  protected _inverse(y: Tensor): Tensor {
    return y.reshape(this.inverseShape(y.shape));
  }

  private replaceEnd(shape: readonly number[], from: readonly number[], to: readonly number[]): number[] {
    const batch = dropLast(shape, from.length);
    if (sameShape(shape.slice(batch.length), from)) return [...batch, ...to];
    throw new RangeError(`${this.constructor.name}: ${describe(shape)} does not end in ${describe(from)}.`);
  }
}

/** A softmax over the last dimension. It is not one to one: see {@link StickBreakingTransform}. */
export class SoftmaxTransform extends Parameterless {
  readonly domain = constraints.realVector;
  readonly codomain = constraints.simplex;

  protected _call(x: Tensor): Tensor {
    return x.softmax(-1);
  }

  protected _inverse(y: Tensor): Tensor {
    return y.log();
  }
}

/** `log n, …, log 1`: what centres the breaks of a stick, so that zeros give equal pieces. */
function breakOffsets(breaks: Tensor): Tensor {
  return arange(breaks.size(-1), 0, -1, { dtype: breaks.dtype, device: breaks.device }).log();
}

/** Maps `n` numbers one to one onto `n + 1` probabilities. Each says what share of the rest of a stick breaks off. */
export class StickBreakingTransform extends Parameterless {
  override readonly bijective = true;
  readonly domain = constraints.realVector;
  readonly codomain = constraints.simplex;

  override logAbsDetJacobian(x: Tensor, y: Tensor): Tensor {
    const logRests = logsigmoid(breakOffsets(x).sub(x));
    return logRests.add(y.narrow(-1, 0, x.size(-1)).log()).sum(-1);
  }

  override forwardShape(shape: readonly number[]): readonly number[] {
    return shape.with(-1, shape.at(-1)! + 1);
  }

  override inverseShape(shape: readonly number[]): readonly number[] {
    return shape.with(-1, shape.at(-1)! - 1);
  }

  protected _call(x: Tensor): Tensor {
    const shares = strictlyInUnit(x.sub(breakOffsets(x)).sigmoid());
    return pad(shares, [0, 1], 'constant', 1).mul(pad(complement(shares).cumprod(-1), [1, 0], 'constant', 1));
  }

  protected _inverse(y: Tensor): Tensor {
    const pieces = y.narrow(-1, 0, y.size(-1) - 1);
    const rests = complement(pieces.cumsum(-1)).clamp(finfo(y.dtype).tiny);
    return pieces.log().sub(rests.log()).add(breakOffsets(pieces));
  }
}

/** Keeps what is below the diagonal of a matrix, and makes the diagonal positive with `exp`. */
export class LowerCholeskyTransform extends Parameterless {
  readonly domain = constraints.independent(constraints.real, 2);
  readonly codomain = constraints.lowerCholesky;

  protected _call(x: Tensor): Tensor {
    return x.tril(-1).add(x.diagonal(0, -2, -1).exp().diagEmbed());
  }

  protected _inverse(y: Tensor): Tensor {
    return y.tril(-1).add(y.diagonal(0, -2, -1).log().diagEmbed());
  }
}

/** `L Lᵀ`, where `L` is the {@link LowerCholeskyTransform} of a matrix. */
export class PositiveDefiniteTransform extends Parameterless {
  readonly domain = constraints.independent(constraints.real, 2);
  readonly codomain = constraints.positiveDefinite;

  protected _call(x: Tensor): Tensor {
    const lower = new LowerCholeskyTransform().forward(x);
    return lower.matmul(lower.mT);
  }

  protected _inverse(y: Tensor): Tensor {
    return new LowerCholeskyTransform().invert(linalg.cholesky(y));
  }
}

/** The `cdf` of a distribution, which makes its samples uniform. */
export class CumulativeDistributionTransform extends Transform {
  override readonly bijective = true;
  readonly domain: Constraint;
  readonly codomain = constraints.unitInterval;

  constructor(
    readonly distribution: Distribution,
    ...args: Arguments<TransformOptions, ['cacheSize']>
  ) {
    super(...args);
    checkDistribution(new.target.name, 'distribution', distribution);
    this.domain = distribution.support ?? constraints.real;
  }

  override get sign(): number {
    return 1;
  }

  override logAbsDetJacobian(x: Tensor, _y: Tensor): Tensor {
    return this.distribution.logProb(x);
  }

  protected _call(x: Tensor): Tensor {
    return this.distribution.cdf(x);
  }

  protected _inverse(y: Tensor): Tensor {
    return this.distribution.icdf(y);
  }
}
