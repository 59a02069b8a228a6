// What a rule is: a function from an operator's arguments to its results.
//
// A rule takes the arguments by their names in camel case, and a name that the overload lacks is `undefined`. One that
// it never reads must be at its default, or the operator is refused. So no rule can ignore an argument by oversight.
import type { DType } from '../../tensor';
import type { Builder } from './builder';
import type { Check, LoweringOptions } from './signature';
import type { Shape } from './shapes';
import type { TensorType } from './syntax';
import type { Value } from './value';

/** An operator, or one of its arguments, that cannot run on XLA. */
export class UnsupportedError extends Error {
  override name = 'UnsupportedError';
}

/** The operator that a rule is lowering, apart from its arguments. */
export interface Call {
  readonly builder: Builder;
  readonly precision: NonNullable<LoweringOptions['precision']>;
  /** The type of the first tensor that it returns. */
  readonly result: TensorType;
  /** The type of each, or `undefined` for one that it leaves undefined. */
  readonly results: readonly (TensorType | undefined)[];
  /** The dtype to which PyTorch promotes its tensors and scalars. */
  commonDtype(): DType;
  /** Declares that the types of the results say all that the arguments `names` do. */
  implied(...names: string[]): void;
  /** The number that a scalar argument held in the recording, unless it is a tensor. */
  recorded(scalar: Value): number | undefined;
  /** The same, for a rule that builds on it. A run with another number then needs another program. */
  fixed(scalar: Value): number;
  /** Gives the argument `name`, or that `item` of it, new elements. Results need none of this, even in place. */
  write(name: string, content: Value, item?: number): void;
  /** Fails a run in which any element of `isWrong` is true. `{}` in `message` stands for that element of `subject`. */
  check(isWrong: Value, kind: Check['kind'], message: string, subject?: Value): void;
  randomBits(dtype: 'uint32' | 'uint64', shape: Shape): Value;
  /** Refuses the operator `what`, as in "with a boolean mask". */
  refuse(what: string): never;
}

/** Each result is then converted to its dtype, and reshaped or broadcast to its shape. */
export type Results = Value | readonly (Value | undefined)[];

export type Rule<Arguments> = (args: Arguments, call: Call) => Results;

/** Rules by the names of their operators. One serves every overload, and the forms in place and of `_foreach`. */
export type Rules<Arguments> = Record<string, Rule<Arguments>>;
