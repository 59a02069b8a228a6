// Matchers of tensors, for the `expect` of jest and of vitest.
import { describe, isArray } from '../common/values';
import type { DType } from '../tensor';
import { differenceBetween, type CloseOptions } from './difference';
import { equality, fulmen } from './library';

/** The methods that `expect.extend(tensorMatchers)` adds. `R` is what the runner's matchers return. */
export interface TensorMatchers<R = void> {
  /** As `assertClose`. Against a tensor, `expected` may also be a number or nested arrays of them. */
  toBeCloseToTensor(expected: unknown, options?: CloseOptions): R;
  /** Checks the size of every dimension. */
  toHaveShape(shape: readonly number[]): R;
  /** Checks the type of the elements. */
  toHaveDtype(dtype: DType): R;
}

/** What a matcher tells its runner. The message is shown when the outcome is not the one wanted. */
export interface MatcherResult {
  pass: boolean;
  message(): string;
}

declare global {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- @types/jest is extended in this way alone
  namespace jest {
    // eslint-disable-next-line @typescript-eslint/no-empty-object-type -- it merges with jest's
    interface Matchers<R> extends TensorMatchers<R> {}
  }
}

/** A value that is no tensor is an error, because a mismatch would pass under `.not`. */
function hasProperty(
  call: string,
  received: unknown,
  key: 'shape' | 'dtype',
  expected: unknown,
): MatcherResult {
  if (!(received instanceof fulmen.Tensor))
    throw new TypeError(`${call}: expected a tensor, received ${describe(received)}.`);
  const pass = JSON.stringify(received[key]) === JSON.stringify(expected);
  return {
    pass,
    message: () =>
      `${call}: received ${describe(received)}, expected ${pass ? `another ${key} than` : `the ${key}`} ${describe(expected)}.`,
  };
}

/** Numbers take the dtype of a floating tensor. Those for any other stay exact, so that 1.5 is not close to 1. */
function closeness(received: unknown, expected: unknown, options: CloseOptions): string | undefined {
  const call = 'toBeCloseToTensor';
  const isData = isArray(expected) || ['number', 'boolean'].includes(typeof expected);
  if (!(received instanceof fulmen.Tensor && isData))
    return differenceBetween(call, received, expected, options);
  const dtype = received.isFloatingPoint() ? received.dtype : 'float64';
  const wanted = fulmen.torch.tensor(expected as number[], { dtype });
  return differenceBetween(call, received, wanted, { ...options, checkDtype: false, checkDevice: false });
}

/** The matchers of {@link TensorMatchers}, for `expect.extend`. */
export const tensorMatchers: {
  toBeCloseToTensor(received: unknown, expected: unknown, options?: CloseOptions): MatcherResult;
  toHaveShape(received: unknown, shape: readonly number[]): MatcherResult;
  toHaveDtype(received: unknown, dtype: DType): MatcherResult;
} = {
  toBeCloseToTensor(received, expected, options = {}) {
    const problem = closeness(received, expected, options);
    const message = () =>
      `toBeCloseToTensor: ${problem ?? `${describe(received)} is close to ${describe(expected)}`}.`;
    return { pass: problem === undefined, message };
  },
  toHaveShape: (received, shape) => hasProperty('toHaveShape', received, 'shape', shape),
  toHaveDtype: (received, dtype) => hasProperty('toHaveDtype', received, 'dtype', dtype),
};

/**
 * Whether two tensors have the same dtype, shape, device and elements; `undefined` for other values. The `toEqual`
 * of jest and vitest uses it unasked. An `expect` that you load yourself takes it through `addEqualityTesters`.
 */
export function tensorEquality(a: unknown, b: unknown): boolean | undefined {
  return a instanceof fulmen.Tensor ? equality.tensorEquality(a, b) : undefined;
}
