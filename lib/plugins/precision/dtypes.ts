// The dtypes that a precision stands for.
import type { FloatDType } from '../../tensor';

/** A precision plugin, or a Trainer. */
interface HasPrecision {
  readonly precision: string;
}

const DTYPES: Partial<Record<string, FloatDType>> = { 64: 'float64', 16: 'float16', bf16: 'bfloat16' };

/** The dtype in which matrices are multiplied. */
export function computeDtypeOf({ precision }: HasPrecision): FloatDType {
  return DTYPES[precision.split('-')[0]] ?? 'float32';
}

/** That dtype, if autocast applies it. */
export function autocastDtypeOf(owner: HasPrecision): FloatDType | undefined {
  return owner.precision.endsWith('-mixed') ? computeDtypeOf(owner) : undefined;
}
