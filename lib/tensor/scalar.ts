// Single numbers as operands. JavaScript has one number type where Python has three.
import { describe, summary } from '../common/values';
import type { NativeScalar } from './native';

/** A number that counts as floating-point even when it is whole. Make one with `torch.float(2)`. */
export class Float {
  constructor(readonly value: number) {
    if (typeof value !== 'number')
      throw new TypeError(`torch.float: expected a number, received ${describe(value)}.`);
  }

  valueOf(): number {
    return this.value;
  }

  [summary](): string {
    return `float(${this.value})`;
  }
}

/** A complex number. */
export class Complex {
  constructor(
    readonly real: number,
    readonly imag = 0,
  ) {
    if (typeof real !== 'number' || typeof imag !== 'number') {
      throw new TypeError(`torch.Complex: expected two numbers, received ${describe([real, imag])}.`);
    }
  }

  [summary](): string {
    return `Complex(${this.real}, ${this.imag})`;
  }
}

/** A single operand. A safe integer other than `-0` counts as an integer, and any other number as a float. */
export type Scalar = number | bigint | boolean | Float | Complex;

/** Python's `2.0`: `ints.mul(torch.float(2))` is floating-point, where `ints.mul(2)` is not. */
export function float(value: number): Float {
  return new Float(value);
}

/** `value` as the addon takes it, or `undefined` if it is not a scalar. */
export function toNativeScalar(value: unknown): NativeScalar | undefined {
  if (typeof value === 'number')
    return Number.isSafeInteger(value) && !Object.is(value, -0) ? BigInt(value) : value;
  if (typeof value === 'bigint' || typeof value === 'boolean') return value;
  if (value instanceof Float) return value.value;
  return value instanceof Complex ? [value.real, value.imag] : undefined;
}

/** A scalar that the addon returned. */
export function fromNativeScalar(value: NativeScalar): number | bigint | boolean | Complex {
  return typeof value === 'object' ? new Complex(...value) : value;
}

// In Python this name is a dtype, and that is how it comes to be in a message.
Object.assign(float, { [summary]: () => "the function torch.float (the dtype is 'float32')" });
