// How StableHLO's text spells types, numbers and attributes.
import { dtypeSize, isFloatDType, type DType } from '../../tensor';
import type { Literal } from './program';
import type { Shape } from './shapes';

export interface TensorType {
  readonly dtype: DType;
  readonly shape: Shape;
}

const ELEMENTS: Partial<Record<DType, string>> = {
  bool: 'i1',
  uint8: 'ui8',
  uint16: 'ui16',
  uint32: 'ui32',
  uint64: 'ui64',
  int8: 'i8',
  int16: 'i16',
  int32: 'i32',
  int64: 'i64',
  float16: 'f16',
  bfloat16: 'bf16',
  float32: 'f32',
  float64: 'f64',
};

/** The text has no words for these, so they go by their bits: infinity, minus infinity and NaN. */
const NOT_FINITE: Partial<Record<DType, [string, string, string]>> = {
  float16: ['0x7C00', '0xFC00', '0x7E00'],
  bfloat16: ['0x7F80', '0xFF80', '0x7FC0'],
  float32: ['0x7F800000', '0xFF800000', '0x7FC00000'],
  float64: ['0x7FF0000000000000', '0xFFF0000000000000', '0x7FF8000000000000'],
};

export function hasElementType(dtype: DType): boolean {
  return dtype in ELEMENTS;
}

export function typeText({ shape, dtype }: TensorType): string {
  return `tensor<${[...shape, ELEMENTS[dtype]].join('x')}>`;
}

/** `literal` as C++ would convert it to `dtype`, except that a float is not rounded yet. */
export function convertLiteral(literal: Literal, dtype: DType): Literal {
  if (dtype === 'bool') return Number(literal) !== 0;
  if (isFloatDType(dtype)) return Number(literal);
  const finite = typeof literal !== 'number' ? literal : Number.isFinite(literal) && Math.trunc(literal);
  const bits = 8 * dtypeSize(dtype);
  return dtype.startsWith('u') ? BigInt.asUintN(bits, BigInt(finite)) : BigInt.asIntN(bits, BigInt(finite));
}

export function literalText(literal: Literal, dtype: DType): string {
  const converted = convertLiteral(literal, dtype);
  if (typeof converted !== 'number') return String(converted);
  if (Object.is(converted, -0)) return '-0.0';
  // A float must have a point.
  if (Number.isFinite(converted)) return String(converted).replace(/^-?\d+(?=e|$)/, '$&.0');
  return NOT_FINITE[dtype]![converted > 0 ? 0 : converted < 0 ? 1 : 2];
}

export function integer(value: number): string {
  return `${value} : i64`;
}

export function integers(values: readonly number[]): string {
  return values.length > 0 ? `array<i64: ${values.join(', ')}>` : 'array<i64>';
}

/** The padding before and after each axis. */
export function paddings(low: Shape, high: Shape): string {
  return `dense<${JSON.stringify(low.map((size, i) => [size, high[i]]))}> : tensor<${low.length}x2xi64>`;
}

/** One of the attributes that give axes their parts, such as `#stablehlo.dot<…>`. */
export function dimensionNumbers(kind: string, fields: Record<string, number | readonly number[]>): string {
  const entries = Object.entries(fields).map(([name, value]) => `${name} = ${JSON.stringify(value)}`);
  return `#stablehlo.${kind}<${entries.join(', ')}>`;
}
