// The base class of transforms, and those that are made of others: inverses, chains and larger events.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { blankCopy, blankLike } from '../nn/deep-copy';
import { checkTensor, zerosLike, type Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { independent, real } from './constraints';
import { sumLast } from './parameters';

/** The option that every transform takes last. */
export interface TransformOptions {
  /**
   * With 1, the last input and output are remembered, so that inverting that very output is exact and free.
   * Default 0.
   */
  cacheSize?: 0 | 1;
}

/**
 * An invertible function with a known Jacobian. Apply it with {@link forward}, and undo it with `inv.forward`.
 * A subclass sets `domain` and `codomain`, and implements `_call`, `_inverse` and `logAbsDetJacobian`.
 */
export abstract class Transform {
  /** The inputs that it takes. */
  abstract readonly domain: Constraint;
  /** The outputs that it gives. */
  abstract readonly codomain: Constraint;
  /** Whether each output comes from exactly one input. */
  readonly bijective: boolean = false;
  /** 1 if the last input and output are remembered. */
  readonly cacheSize: number;
  private last: { x: Tensor; y: Tensor } | null = null;

  constructor(...args: Arguments<TransformOptions, ['cacheSize']>) {
    const { cacheSize } = bindArguments(new.target.name, args, { cacheSize: 0 });
    this.cacheSize = checkWhole(new.target.name, 'cacheSize', cacheSize, 0, 1);
  }

  /** The transform that undoes this one. */
  get inv(): Transform {
    return new InverseTransform(this);
  }

  /** 1 where it increases and -1 where it decreases. Only a monotone transform of single numbers has one. */
  get sign(): number | Tensor {
    throw new TypeError(`${this.constructor.name} has no sign.`);
  }

  /** How many of the last dimensions it acts on together. */
  get eventDim(): number {
    if (this.domain.eventDim === this.codomain.eventDim) return this.domain.eventDim;
    throw new TypeError(`${this.constructor.name}: use domain.eventDim or codomain.eventDim, which differ.`);
  }

  /** Applies the transform. */
  forward(x: Tensor): Tensor {
    checkTensor(`${this.constructor.name}.forward`, 'x', x);
    return this.last?.x === x ? this.last.y : this.remember(x, this._call(x)).y;
  }

  /** @internal What `inv.forward` does. */
  invert(y: Tensor): Tensor {
    checkTensor(`${this.constructor.name}.inv.forward`, 'y', y);
    return this.last?.y === y ? this.last.x : this.remember(this._inverse(y), y).x;
  }

  /** `log |det dy/dx|` for each event, where `y` is the output for `x`. */
  logAbsDetJacobian(_x: Tensor, _y: Tensor): Tensor {
    throw new TypeError(`${this.constructor.name} has no logAbsDetJacobian.`);
  }

  /** The shape of the output for an input of `shape`. */
  forwardShape(shape: readonly number[]): readonly number[] {
    return shape;
  }

  /** The shape of the input for an output of `shape`. */
  inverseShape(shape: readonly number[]): readonly number[] {
    return shape;
  }

  /** The same transform with another `cacheSize`. */
  withCache(cacheSize: 0 | 1 = 1): Transform {
    if (checkWhole('withCache', 'cacheSize', cacheSize, 0, 1) === this.cacheSize) return this;
    return Object.assign(blankLike(this), this, { cacheSize, last: null });
  }

  /** Whether `other` is the same function. `klDivergence` of two transformed distributions asks it. */
  equals(other: Transform): boolean {
    return this === other;
  }

  /** @internal */
  [blankCopy](): object {
    return blankLike(this);
  }

  /** The function itself. */
  protected abstract _call(x: Tensor): Tensor;
  /** Its inverse. */
  protected abstract _inverse(y: Tensor): Tensor;

  private remember(x: Tensor, y: Tensor): { x: Tensor; y: Tensor } {
    return this.cacheSize === 0 ? { x, y } : (this.last = { x: x.keep(), y: y.keep() });
  }
}

/** Returns `values` if it is an array of transforms. */
export function checkTransforms(call: string, values: unknown): readonly Transform[] {
  if (isArray(values) && values.every((value) => value instanceof Transform)) return values;
  throw new TypeError(`${call}: expected transforms, received ${describe(values)}.`);
}

/** The `inv` of a transform. It shares that transform's cache. */
export class InverseTransform extends Transform {
  override readonly bijective: boolean;
  readonly domain: Constraint;
  readonly codomain: Constraint;

  constructor(private readonly original: Transform) {
    super();
    this.bijective = original.bijective;
    this.domain = original.codomain;
    this.codomain = original.domain;
  }

  override get inv(): Transform {
    return this.original;
  }

  override get sign(): number | Tensor {
    return this.original.sign;
  }

  override logAbsDetJacobian(x: Tensor, y: Tensor): Tensor {
    return this.original.logAbsDetJacobian(y, x).neg();
  }

  override forwardShape(shape: readonly number[]): readonly number[] {
    return this.original.inverseShape(shape);
  }

  override inverseShape(shape: readonly number[]): readonly number[] {
    return this.original.forwardShape(shape);
  }

  override withCache(cacheSize: 0 | 1 = 1): Transform {
    return this.original.withCache(cacheSize).inv;
  }

  override equals(other: Transform): boolean {
    return other instanceof InverseTransform && this.original.equals(other.original);
  }

  protected _call(x: Tensor): Tensor {
    return this.original.invert(x);
  }

  protected _inverse(y: Tensor): Tensor {
    return this.original.forward(y);
  }
}

/** Applies `parts` one after another. */
export class ComposeTransform extends Transform {
  override readonly bijective: boolean;
  readonly domain: Constraint;
  readonly codomain: Constraint;
  readonly parts: readonly Transform[];

  constructor(parts: readonly Transform[], ...args: Arguments<TransformOptions, ['cacheSize']>) {
    super(...args);
    this.parts = checkTransforms(new.target.name, parts).map((part) =>
      this.cacheSize ? part.withCache() : part,
    );
    this.bijective = parts.every((part) => part.bijective);
    // The chain's input has the fewest event dimensions that leave enough for every part.
    let [needed, gained] = [0, 0];
    for (const { domain, codomain } of parts) {
      needed = Math.max(needed, domain.eventDim - gained);
      gained += codomain.eventDim - domain.eventDim;
    }
    const [first, last] = [parts.at(0)?.domain ?? real, parts.at(-1)?.codomain ?? real];
    this.domain = independent(first, needed - first.eventDim);
    this.codomain = independent(last, needed + gained - last.eventDim);
  }

  override get sign(): number | Tensor {
    return this.parts
      .map((part) => part.sign)
      .reduce((a, b) => (typeof a !== 'number' ? a.mul(b) : typeof b !== 'number' ? b.mul(a) : a * b), 1);
  }

  override logAbsDetJacobian(x: Tensor, y: Tensor): Tensor {
    let { eventDim } = this.domain;
    const terms = this.parts.map((part, i) => {
      const output = i === this.parts.length - 1 ? y : part.forward(x);
      const term = sumLast(part.logAbsDetJacobian(x, output), eventDim - part.domain.eventDim);
      eventDim += part.codomain.eventDim - part.domain.eventDim;
      x = output;
      return term;
    });
    return terms.length === 0 ? zerosLike(x) : terms.reduce((total, term) => total.add(term));
  }

  override forwardShape(shape: readonly number[]): readonly number[] {
    return this.parts.reduce((sizes, part) => part.forwardShape(sizes), shape);
  }

  override inverseShape(shape: readonly number[]): readonly number[] {
    return this.parts.reduceRight((sizes, part) => part.inverseShape(sizes), shape);
  }

  override withCache(cacheSize: 0 | 1 = 1): Transform {
    return new ComposeTransform(this.parts, cacheSize);
  }

  override equals(other: Transform): boolean {
    if (!(other instanceof ComposeTransform) || other.parts.length !== this.parts.length) return false;
    return this.parts.every((part, i) => part.equals(other.parts[i]));
  }

  protected _call(x: Tensor): Tensor {
    return this.parts.reduce((value, part) => part.forward(value), x);
  }

  protected _inverse(y: Tensor): Tensor {
    return this.parts.reduceRight((value, part) => part.invert(value), y);
  }
}

/** The options of {@link IndependentTransform}. */
export interface IndependentTransformOptions extends TransformOptions {
  /** How many more of the last dimensions make up an event. */
  reinterpretedBatchNdims: number;
}

/** `baseTransform` on larger events, over which its `logAbsDetJacobian` is summed. */
export class IndependentTransform extends ComposeTransform {
  override readonly domain: Constraint;
  override readonly codomain: Constraint;
  readonly reinterpretedBatchNdims: number;

  constructor(
    readonly baseTransform: Transform,
    ...args: Arguments<IndependentTransformOptions, ['reinterpretedBatchNdims', 'cacheSize']>
  ) {
    const defaults = { reinterpretedBatchNdims: required, cacheSize: 0 } as const;
    const options = bindArguments<IndependentTransformOptions>(new.target.name, args, defaults);
    super([baseTransform], options.cacheSize);
    this.reinterpretedBatchNdims = options.reinterpretedBatchNdims;
    this.domain = independent(baseTransform.domain, this.reinterpretedBatchNdims);
    this.codomain = independent(baseTransform.codomain, this.reinterpretedBatchNdims);
  }

  override withCache(cacheSize: 0 | 1 = 1): Transform {
    return new IndependentTransform(this.baseTransform, this.reinterpretedBatchNdims, cacheSize);
  }
}
