// The base class of distributions: shapes, the checks of parameters and samples, and printing.
import { inspect } from 'node:util';
import { refuseLater } from '../capture';
import { bindArguments, checkFlag } from '../common/arguments';
import { sameShape } from '../common/shapes';
import { describe, isArray, isPlainObject } from '../common/values';
import { blankCopy, blankLike } from '../nn/deep-copy';
import { checkTensor, noGrad, Tensor } from '../tensor';
import type { Constraint } from './constraint';
import { commonShape } from './parameters';

/** How many samples to draw, as the leading sizes of the result. */
export type SampleShape = readonly number[] | { sampleShape?: readonly number[] };

/** The sizes of a {@link SampleShape}. */
export function sizesOf(owner: object, sampleShape: SampleShape): readonly number[] {
  const call = `${owner.constructor.name}.sample`;
  const sizes: unknown = isPlainObject(sampleShape)
    ? bindArguments(call, [sampleShape], { sampleShape: [] }).sampleShape
    : sampleShape;
  const isSize = (size: unknown): size is number => Number.isSafeInteger(size) && Number(size) >= 0;
  if (isArray(sizes) && sizes.every(isSize)) return sizes;
  throw new TypeError(`${call}: expected a shape such as [10], received ${describe(sizes)}.`);
}

/** Throws unless the argument `name` is a distribution. */
export function checkDistribution(call: string, name: string, value: unknown): void {
  if (value instanceof Distribution) return;
  throw new TypeError(`${call}: '${name}' must be a distribution, received ${describe(value)}.`);
}

let validatesByDefault = true;

/**
 * A batch of probability distributions. A sample has the shape `[…sampleShape, …batchShape, …eventShape]`, and its
 * log-probability lacks the event's sizes. A subclass overrides what it can compute; the rest throws.
 */
export abstract class Distribution {
  /** The shape of the batch of independent distributions. */
  readonly batchShape: readonly number[];
  /** The shape of one draw from one of them. */
  readonly eventShape: readonly number[];
  /** Whether {@link rsample} is defined. */
  readonly hasRsample: boolean = false;
  /** Whether {@link enumerateSupport} is defined. */
  readonly hasEnumerateSupport: boolean = false;
  /** Where the samples lie, if that is known. */
  readonly support: Constraint | null = null;
  /** Where each parameter must lie. */
  readonly argConstraints: Record<string, Constraint> = {};
  /** Whether the values of parameters and samples are checked. */
  protected readonly validateArgs: boolean;

  constructor(
    batchShape: readonly number[] = [],
    eventShape: readonly number[] = [],
    validateArgs: boolean | null = null,
  ) {
    this.batchShape = batchShape;
    this.eventShape = eventShape;
    this.validateArgs = checkFlag(new.target.name, 'validateArgs', validateArgs ?? validatesByDefault);
  }

  /** Sets what `validateArgs` is where a constructor is not given it. It starts as `true`. */
  static setDefaultValidateArgs(value: boolean): void {
    validatesByDefault = checkFlag('Distribution.setDefaultValidateArgs', 'validateArgs', value);
  }

  /** The expected value. */
  get mean(): Tensor {
    throw this.lacks('mean');
  }

  /** The most likely value. */
  get mode(): Tensor {
    throw this.lacks('mode');
  }

  /** The variance of each element of an event. */
  get variance(): Tensor {
    throw this.lacks('variance');
  }

  /** The root of the variance. */
  get stddev(): Tensor {
    return this.variance.sqrt();
  }

  /** Draws samples that no gradient passes through. */
  sample(sampleShape: SampleShape = []): Tensor {
    return noGrad(() => this.rsample(sizesOf(this, sampleShape)));
  }

  /** Draws samples as a differentiable function of the parameters. */
  rsample(_sampleShape: SampleShape = []): Tensor {
    throw this.lacks('rsample');
  }

  /** The logarithm of the density or mass at `value`. */
  logProb(_value: Tensor): Tensor {
    throw this.lacks('logProb');
  }

  /** The probability of a sample up to `value`. */
  cdf(_value: Tensor): Tensor {
    throw this.lacks('cdf');
  }

  /** The inverse of {@link cdf}. */
  icdf(_value: Tensor): Tensor {
    throw this.lacks('icdf');
  }

  /** The entropy, in nats. */
  entropy(): Tensor {
    throw this.lacks('entropy');
  }

  /** The exponential of the entropy. */
  perplexity(): Tensor {
    return this.entropy().exp();
  }

  /** Every possible value, along a new first dimension. With `expand: false` the batch's sizes are left as 1. */
  enumerateSupport(expand: boolean | { expand?: boolean } = true): Tensor {
    const options = bindArguments('enumerateSupport', [expand], { expand: true });
    const { batchShape, eventShape } = this;
    const values = this.possibleValues().reshape([-1, ...batchShape.map(() => 1), ...eventShape]);
    return options.expand ? values.expand([-1, ...batchShape, ...eventShape]) : values;
  }

  /** The same distribution, repeated to `batchShape` without copying its parameters. */
  expand(batchShape: readonly number[]): this {
    const call = `${this.constructor.name}.expand`;
    if (!isArray(batchShape) || !sameShape(commonShape(call, this.batchShape, batchShape), batchShape)) {
      throw new RangeError(
        `${call}: a batch of ${describe(this.batchShape)} does not expand to ${describe(batchShape)}.`,
      );
    }
    return Object.assign(blankLike(this), this, this.expandedFields(batchShape), {
      batchShape: [...batchShape],
    });
  }

  /** The family and its parameters, as in `Normal(loc: 0, scale: float32[3])`. */
  toString(): string {
    const show = (value: unknown): string =>
      value instanceof Tensor && value.dim() === 0 ? String(value.item()) : describe(value);
    const parts = Object.keys(this.argConstraints).map((name) => `${name}: ${show(Reflect.get(this, name))}`);
    const bases = Object.values(this).filter((field) => field instanceof Distribution);
    return `${this.constructor.name}(${(parts.length > 0 ? parts : bases).join(', ')})`;
  }

  [inspect.custom](): string {
    return this.toString();
  }

  /** @internal */
  [blankCopy](): object {
    return blankLike(this);
  }

  /** Declares that the parameter `name` lies in `constraint`, checks that it does, and returns it. */
  protected constrain(name: string, value: Tensor, constraint: Constraint): Tensor {
    this.argConstraints[name] = constraint;
    if (this.validateArgs) checkMembers(this.constructor.name, name, value, constraint);
    return value;
  }

  /** Throws unless `value` could be a sample. `method` names the caller. */
  protected checkSample(method: string, value: Tensor): void {
    const call = `${this.constructor.name}.${method}`;
    checkTensor(call, 'value', value);
    if (!this.validateArgs) return;
    const { batchShape, eventShape, support } = this;
    if (eventShape.length > 0 && !sameShape(value.shape.slice(-eventShape.length), eventShape)) {
      throw new RangeError(
        `${call}: the value must end in the event's shape ${describe(eventShape)}, received ${describe(value)}.`,
      );
    }
    commonShape(call, value.shape, [...batchShape, ...eventShape]);
    if (support) checkMembers(call, 'the value', value, support);
  }

  /** The shape of a draw of `sampleShape`. */
  protected extendedShape(sampleShape: SampleShape = []): number[] {
    return [...sizesOf(this, sampleShape), ...this.batchShape, ...this.eventShape];
  }

  /** The values that {@link enumerateSupport} gives, `[count, …eventShape]`. */
  protected possibleValues(): Tensor {
    throw this.lacks('enumerateSupport');
  }

  /** The fields that {@link expand} changes. By default those are the parameters in {@link argConstraints}. */
  protected expandedFields(batchShape: readonly number[]): object {
    const fields = Object.entries(this.argConstraints).filter(([name]) => Object.hasOwn(this, name));
    return Object.fromEntries(
      fields.map(([name, { eventDim }]) => {
        const value = Reflect.get(this, name) as Tensor;
        return [name, value.expand([...batchShape, ...value.shape.slice(value.dim() - eventDim)])];
      }),
    );
  }

  private lacks(member: string): Error {
    return new TypeError(`${this.constructor.name} has no ${member}.`);
  }
}

function checkMembers(call: string, name: string, value: Tensor, constraint: Constraint): void {
  if (value.device === 'meta') return;
  const valid = constraint.check(value.detach());
  const rule = `${call}: ${name} must be ${constraint.toString()}`;
  if (refuseLater(value, () => valid.logicalNot(), `${rule}.`) || valid.all().item()) return;
  const wrong =
    constraint.eventDim === 0 ? value.maskedSelect(valid.logicalNot()) : value.maskedSelect(value.isnan());
  const found = wrong.numel() > 0 ? `holds ${wrong.select(0, 0).item()}` : 'is not';
  throw new RangeError(`${rule}, and ${describe(value)} ${found}.`);
}
