// The assertion that two values are close, for any test runner.
import { AssertionError } from 'node:assert';
import { differenceBetween, type CloseOptions } from './difference';

/**
 * Throws unless `actual` is close to `expected`. Both are tensors or numbers, or arrays and plain objects of
 * them; any other values must be identical.
 */
export function assertClose(actual: unknown, expected: unknown, options: CloseOptions = {}): void {
  const problem = differenceBetween('assertClose', actual, expected, options);
  if (problem) throw new AssertionError({ message: `assertClose: ${problem}.`, stackStartFn: assertClose });
}
