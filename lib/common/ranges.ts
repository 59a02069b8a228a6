// Checks of numeric arguments. Each returns the value, and refuses NaN and whatever is not a number.
import { describe } from './values';

/** Returns `value` if it is a number from `min` to `max`, both included. `call` opens the message. */
export function checkRange(call: string, name: string, value: unknown, min = 0, max = Infinity): number {
  if (typeof value === 'number' && value >= min && value <= max) return value;
  const range = max < Infinity ? ` from ${min} to ${max}` : min > -Infinity ? ` of at least ${min}` : '';
  throw new RangeError(`${call}: ${name} must be a number${range}, received ${describe(value)}.`);
}

/** Returns `value` if it is a whole number from `min` to `max`, both included. `call` opens the message. */
export function checkWhole(call: string, name: string, value: unknown, min = 0, max = Infinity): number {
  if (typeof value === 'number' && Number.isSafeInteger(value) && value >= min && value <= max) return value;
  const range = max === Infinity ? `of at least ${min}` : `from ${min} to ${max}`;
  throw new RangeError(`${call}: ${name} must be a whole number ${range}, received ${describe(value)}.`);
}
