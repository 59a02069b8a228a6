// A StableHLO value, with the operations that rules are written in.
import { product, sameShape } from '../../common/shapes';
import { dtypeSize, isFloatDType, type DType } from '../../tensor';
import type { Attributes, Builder } from './builder';
import type { Literal } from './program';
import { broadcastShapes, range, without, type Shape } from './shapes';
import { integer, integers, type TensorType } from './syntax';

/** The other side of an operation. It is converted to the dtype of the first, and the two are broadcast. */
export type Operand = Value | Literal;

/** An axis, several, or with `null` or none all. A negative one counts from the end. */
export type Axes = number | readonly number[] | null;

interface Facts {
  /** The number that a scalar constant holds. */
  known?: Literal;
  /** The value that it is a reshape of. */
  source?: Value;
}

/** The lowest and the highest element of `dtype`. */
export function limitsOf(dtype: DType): [Literal, Literal] {
  if (isFloatDType(dtype)) return [-Infinity, Infinity];
  if (dtype === 'bool') return [false, true];
  const count = 1n << BigInt(8 * dtypeSize(dtype));
  return dtype.startsWith('u') ? [0n, count - 1n] : [-count / 2n, count / 2n - 1n];
}

/** An immutable tensor in a function that is being built. */
export class Value implements TensorType {
  readonly dtype: DType;
  readonly shape: Shape;

  constructor(
    readonly builder: Builder,
    readonly name: string,
    type: TensorType,
    private readonly facts: Facts = {},
  ) {
    this.dtype = type.dtype;
    this.shape = type.shape;
  }

  get rank(): number {
    return this.shape.length;
  }

  get count(): number {
    return product(this.shape);
  }

  get isFloat(): boolean {
    return isFloatDType(this.dtype);
  }

  /** The number that it holds in every run, if it is a scalar constant. */
  get known(): number | undefined {
    return this.facts.known === undefined ? undefined : Number(this.facts.known);
  }

  /** `dim`, counted from the start. */
  axis(dim: number): number {
    return dim < 0 ? dim + Math.max(this.rank, 1) : dim;
  }

  /** The axes that `dims` names, in order. A scalar has none, though PyTorch lets 0 and -1 name one. */
  axes(dims: Axes = null): number[] {
    const named = [dims ?? []].flat().map((dim) => this.axis(dim));
    return range(0, this.rank).filter((axis) => named.length === 0 || named.includes(axis));
  }

  /** `operand` in this value's dtype. */
  like(operand: Operand): Value {
    return operand instanceof Value ? operand.to(this.dtype) : this.builder.scalar(operand, this.dtype);
  }

  /** Each element's position along `dim`. */
  positions(dim: number): Value {
    return this.builder.iota(this.shape, this.axis(dim));
  }

  to(dtype: DType): Value {
    if (dtype === this.dtype) return this;
    if (this.facts.known !== undefined) return this.builder.scalar(this.facts.known, dtype);
    return this.builder.emit('convert', [this], { dtype, shape: this.shape });
  }

  reshape(shape: Shape): Value {
    const source = this.facts.source ?? this;
    if (sameShape(shape, source.shape)) return source;
    const reshaped = source.#rearranged('reshape', shape);
    return new Value(this.builder, reshaped.name, reshaped, { source });
  }

  flatten(): Value {
    return this.reshape([this.count]);
  }

  /** Broadcasts to `shape`, in which its own axes are `axes`. By default they are the last. */
  expand(shape: Shape, axes = range(shape.length - this.rank, shape.length)): Value {
    if (sameShape(shape, this.shape)) return this;
    return this.#rearranged('broadcast_in_dim', shape, { broadcast_dimensions: integers(axes) });
  }

  permute(order: readonly number[]): Value {
    if (sameShape(order, this.axes())) return this;
    const shape = order.map((axis) => this.shape[axis]);
    return this.#rearranged('transpose', shape, { permutation: integers(order) });
  }

  transpose(first = -2, second = -1): Value {
    const [a, b] = [this.axis(first), this.axis(second)];
    return this.permute(this.axes().with(a, b).with(b, a));
  }

  reverse(axes: readonly number[]): Value {
    return this.#rearranged('reverse', this.shape, { dimensions: integers(axes) });
  }

  /** `length` elements from `start` along `dim`, with zeros for those past the end. */
  narrow(dim: number, start: number, length: number): Value {
    const axis = this.axis(dim);
    const zeros = this.shape.map(() => 0);
    const missing = start + length - this.shape[axis];
    if (missing > 0) return this.pad(zeros.with(axis, -start), zeros.with(axis, missing));
    if (length === this.shape[axis]) return this;
    return this.#rearranged('slice', this.shape.with(axis, length), {
      start_indices: integers(zeros.with(axis, start)),
      limit_indices: integers(this.shape.with(axis, start + length)),
      strides: integers(zeros.map(() => 1)),
    });
  }

  /** A copy with `part` in place of the elements from `start` along `dim`. */
  splice(dim: number, start: number, part: Value): Value {
    if (sameShape(part.shape, this.shape)) return part;
    const starts = this.axes().map((axis) =>
      this.builder.scalar(axis === this.axis(dim) ? start : 0, 'int64'),
    );
    return this.builder.emit('dynamic_update_slice', [this, part, ...starts], this);
  }

  /** Puts `filler` before, after and between the elements of each axis. A negative amount cuts. */
  pad(low: Shape, high: Shape, filler: Operand = 0, between: Shape = low.map(() => 0)): Value {
    const shape = this.shape.map((size, i) => low[i] + size + Math.max(size - 1, 0) * between[i] + high[i]);
    return this.builder.emit(
      'pad',
      [this, this.like(filler)],
      { dtype: this.dtype, shape },
      {
        edge_padding_low: integers(low),
        edge_padding_high: integers(high),
        interior_padding: integers(between),
      },
    );
  }

  concat(dim: number, ...others: Value[]): Value {
    if (others.length === 0) return this;
    const axis = this.axis(dim);
    const parts = [this, ...others.map((other) => this.like(other))];
    const length = parts.reduce((sum, { shape }) => sum + shape[axis], 0);
    const type = { dtype: this.dtype, shape: this.shape.with(axis, length) };
    return this.builder.emit('concatenate', parts, type, { dimension: integer(axis) });
  }

  /** Applies the elementwise operation `op`, whose result has this value's dtype. */
  map(op: string, ...others: Operand[]): Value {
    const operands = this.#aligned(others);
    return this.builder.emit(op, operands, operands[0]);
  }

  add(other: Operand): Value {
    return this.map(this.dtype === 'bool' ? 'or' : 'add', other);
  }

  sub(other: Operand): Value {
    return this.map('subtract', other);
  }

  /** `other - this`. */
  rsub(other: Operand): Value {
    return this.like(other).sub(this);
  }

  mul(other: Operand): Value {
    return this.like(other).known === 1 ? this : this.map(this.dtype === 'bool' ? 'and' : 'multiply', other);
  }

  div(other: Operand): Value {
    return this.map('divide', other);
  }

  pow(other: Operand): Value {
    return this.map('power', other);
  }

  max(other: Operand): Value {
    return this.map(this.dtype === 'bool' ? 'or' : 'maximum', other);
  }

  min(other: Operand): Value {
    return this.map(this.dtype === 'bool' ? 'and' : 'minimum', other);
  }

  clamp(low: Operand, high: Operand): Value {
    return this.max(low).min(high);
  }

  and(other: Operand): Value {
    return this.map('and', other);
  }

  or(other: Operand): Value {
    return this.map('or', other);
  }

  not(): Value {
    return this.map('not');
  }

  neg(): Value {
    return this.map('negate');
  }

  abs(): Value {
    return this.dtype === 'bool' || this.dtype.startsWith('u') ? this : this.map('abs');
  }

  /** -1, 0 or 1, and 0 for NaN. */
  sign(): Value {
    return this.dtype === 'bool' ? this : this.like(this.gt(0)).sub(this.lt(0));
  }

  square(): Value {
    return this.mul(this);
  }

  reciprocal(): Value {
    return this.like(1).div(this);
  }

  sqrt(): Value {
    return this.map('sqrt');
  }

  rsqrt(): Value {
    return this.map('rsqrt');
  }

  exp(): Value {
    return this.map('exponential');
  }

  expm1(): Value {
    return this.map('exponential_minus_one');
  }

  log(): Value {
    return this.map('log');
  }

  log1p(): Value {
    return this.map('log_plus_one');
  }

  tanh(): Value {
    return this.map('tanh');
  }

  sigmoid(): Value {
    return this.map('logistic');
  }

  floor(): Value {
    return this.map('floor');
  }

  eq(other: Operand): Value {
    return this.#compare('EQ', other);
  }

  ne(other: Operand): Value {
    return this.#compare('NE', other);
  }

  lt(other: Operand): Value {
    return this.#compare('LT', other);
  }

  le(other: Operand): Value {
    return this.#compare('LE', other);
  }

  gt(other: Operand): Value {
    return this.#compare('GT', other);
  }

  ge(other: Operand): Value {
    return this.#compare('GE', other);
  }

  isNaN(): Value {
    return this.ne(this);
  }

  /** This value where `condition` holds, and `otherwise` elsewhere. */
  where(condition: Value, otherwise: Operand = 0): Value {
    const other = this.like(otherwise);
    const shape = broadcastShapes(this.shape, condition.shape, other.shape);
    const operands = [condition.to('bool'), this, other].map((operand) => operand.expand(shape));
    return this.builder.emit('select', operands, operands[1]);
  }

  /** `filler` where `condition` holds, and this value elsewhere. */
  fill(condition: Value, filler: Operand): Value {
    return this.like(filler).where(condition, this);
  }

  /** Combines the elements along `dims`, which stay with size 1, as in all the reductions below. */
  reduce(dims: Axes | undefined, initial: Literal, combine: (a: Value, b: Value) => Value): Value {
    const axes = this.axes(dims);
    if (axes.length === 0) return this;
    const { builder, dtype, shape } = this;
    return builder
      .emit(
        'reduce',
        [this, this.like(initial)],
        { dtype, shape: without(shape, axes) },
        { dimensions: integers(axes) },
        builder.region([dtype, dtype], combine),
      )
      .reshape(shape.map((size, axis) => (axes.includes(axis) ? 1 : size)));
  }

  sum(dims?: Axes): Value {
    return this.reduce(dims, 0, (a, b) => a.add(b));
  }

  mean(dims?: Axes): Value {
    return this.sum(dims).div(this.countAlong(dims));
  }

  amax(dims?: Axes): Value {
    return this.reduce(dims, limitsOf(this.dtype)[0], (a, b) => a.max(b));
  }

  amin(dims?: Axes): Value {
    return this.reduce(dims, limitsOf(this.dtype)[1], (a, b) => a.min(b));
  }

  /** Sums over the axes along which a tensor of `shape` is broadcast to this one. */
  sumTo(shape: Shape): Value {
    const axes = this.axes().filter((axis) => (shape.at(axis - this.rank) ?? 1) === 1);
    return (axes.length > 0 ? this.sum(axes) : this).reshape(shape);
  }

  /** How many elements a reduction along `dims` combines. */
  countAlong(dims?: Axes): number {
    return product(this.axes(dims).map((axis) => this.shape[axis]));
  }

  #rearranged(op: string, shape: Shape, attributes?: Attributes): Value {
    return this.builder.emit(op, [this], { dtype: this.dtype, shape }, attributes);
  }

  #aligned(others: Operand[]): Value[] {
    const operands = [this, ...others.map((other) => this.like(other))];
    const shape = broadcastShapes(...operands.map((operand) => operand.shape));
    return operands.map((operand) => operand.expand(shape));
  }

  #compare(direction: string, other: Operand): Value {
    const operands = this.#aligned([other]);
    // The type may be left out, but constants are then folded as if they had no sign.
    const type = this.isFloat ? 'FLOAT' : this.dtype.startsWith('int') ? 'SIGNED' : 'UNSIGNED';
    const attributes = {
      comparison_direction: `#stablehlo<comparison_direction ${direction}>`,
      compare_type: `#stablehlo<comparison_type ${type}>`,
    };
    return this.builder.emit('compare', operands, { dtype: 'bool', shape: operands[0].shape }, attributes);
  }
}
