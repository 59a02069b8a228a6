// The check of a tensor argument, for hand-written functions.
import { describe } from '../common/values';
import { Tensor } from './tensor';

/** Throws unless the argument `name` is a tensor. */
export function checkTensor(call: string, name: string, value: unknown): asserts value is Tensor {
  if (value instanceof Tensor) return;
  throw new TypeError(`${call}: '${name}' must be a Tensor, received ${describe(value)}.`);
}
