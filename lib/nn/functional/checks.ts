// Argument checks and conversions that the functions of `F` share.
import { sameShape } from '../../common/shapes';
import { describe, isArray } from '../../common/values';
import { checkTensor, type Tensor } from '../../tensor';

/** One size for every spatial dimension, or a size for each. */
export type Size = number | readonly number[];

/** Throws unless the argument `name` is a tensor whose number of dimensions is one of `ranks`. */
export function checkRank(
  call: string,
  name: string,
  value: unknown,
  ranks: readonly number[],
): asserts value is Tensor {
  checkTensor(call, name, value);
  if (ranks.includes(value.dim())) return;
  throw new RangeError(
    `${call}: '${name}' must have ${ranks.join(' or ')} dimensions, received shape ${describe(value.shape)}.`,
  );
}

/** Throws unless the argument `name` is a tensor of exactly `shape`. */
export function checkShape(
  call: string,
  name: string,
  value: unknown,
  shape: readonly number[],
): asserts value is Tensor {
  checkTensor(call, name, value);
  if (sameShape(value.shape, shape)) return;
  throw new RangeError(
    `${call}: '${name}' must have shape ${describe(shape)}, received ${describe(value.shape)}.`,
  );
}

/** Throws if the argument `name`, which holds classes or positions, is floating, as plain numbers become. */
export function checkIndices(call: string, name: string, value: Tensor): void {
  if (!value.isFloatingPoint()) return;
  throw new TypeError(
    `${call}: '${name}' must hold integers, received ${describe(value)}. JavaScript numbers become floats: ` +
      "call long() on it, or ask for 'int64' in torch.tensor's dtype or the DataLoader's dtypes.",
  );
}

/** The argument `name` as one number for each of `count` spatial dimensions. */
export function perDimension(call: string, name: string, value: Size, count: number): readonly number[] {
  if (typeof value === 'number') return new Array<number>(count).fill(value);
  if (isArray(value) && value.length === count) return value;
  throw new TypeError(
    `${call}: '${name}' must be a number, or one for each of ${count} spatial dimensions, ` +
      `received ${describe(value)}.`,
  );
}

/** A {@link Size} in which `null` stands for the input's own size. */
export type OutputSize = number | readonly (number | null)[];

/** Replaces each `null` of `outputSize` by the size that `input` has there, counting from the end. */
export function resolveOutputSize(call: string, input: Tensor, outputSize: OutputSize): Size {
  checkTensor(call, 'input', input);
  if (!isArray(outputSize)) return outputSize;
  if (input.dim() <= outputSize.length) {
    throw new RangeError(
      `${call}: the output size ${describe(outputSize)} needs an input of at least ` +
        `${outputSize.length + 1} dimensions, received shape ${describe(input.shape)}.`,
    );
  }
  return outputSize.map((size, d) => size ?? input.size(d - outputSize.length));
}
