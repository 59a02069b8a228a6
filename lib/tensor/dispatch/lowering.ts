// Decides whether a JavaScript value fits a schema type, and gives the form that the addon takes.
import { isArray } from '../../common/values';
import { dtypeCodes, isComplexDType, isDevice, isFloatDType, memoryFormats } from '../dtype';
import { native, type NativeScalar, type SchemaEntry } from '../native';
import { Generator } from '../random';
import { Float, toNativeScalar } from '../scalar';
import { Tensor } from '../tensor';

/**
 * Gives `undefined` for a value that does not fit. As in PyTorch, a 0-d tensor can stand for a number, but
 * only when `lenient`: an overload that takes the tensor as it is comes first.
 */
export type Lower = (value: unknown, lenient: boolean) => unknown;

function unwrap(value: unknown, lenient: boolean): NativeScalar | undefined {
  if (!lenient || !(value instanceof Tensor) || value.dim() > 0 || value.requiresGrad) return undefined;
  const item = native.item(value.handle);
  return typeof item === 'number' && !isFloatDType(value.dtype) ? BigInt(item) : item;
}

const tensor: Lower = (value) => (value instanceof Tensor ? value.handle : undefined);

const tensorOrNumber: Lower = (value) => {
  if (value instanceof Tensor) return value.handle;
  const scalar = toNativeScalar(value);
  return scalar === undefined ? undefined : [scalar];
};

const int: Lower = (value, lenient) => {
  if (Number.isSafeInteger(value) || typeof value === 'bigint') return value;
  const item = unwrap(value, lenient);
  return typeof item === 'bigint' ? item : undefined;
};

const float: Lower = (value, lenient) => {
  if (typeof value === 'number') return value;
  if (typeof value === 'bigint' || value instanceof Float) return Number(value);
  const item = unwrap(value, lenient);
  return item === undefined || isComplexDType((value as Tensor).dtype) ? undefined : Number(item);
};

const single: Partial<Record<string, Lower>> = {
  Tensor: tensor,
  'Tensor?': (value) => (value == null ? null : tensor(value, false)),
  Scalar: (value, lenient) => toNativeScalar(value) ?? unwrap(value, lenient),
  int,
  float,
  bool: (value) => (typeof value === 'boolean' ? value : undefined),
  str: (value) => (typeof value === 'string' ? value : undefined),
  ScalarType: (value) => dtypeCodes.get(value),
  Layout: (value) => (value === 'strided' ? 0 : undefined),
  MemoryFormat: (value) => {
    const code = (memoryFormats as readonly unknown[]).indexOf(value);
    return code < 0 ? undefined : code;
  },
  Device: (value) => (isDevice(value) ? value : undefined),
  Generator: (value) => (value instanceof Generator ? value.native : undefined),
};

/** `int[2]` also takes one number, for both places. */
function listOf(item: Lower, size: number): Lower {
  return (value, lenient) => {
    if (!isArray(value)) {
      const repeated = size > 0 && item === int ? item(value, lenient) : undefined;
      return repeated === undefined ? undefined : new Array<unknown>(size).fill(repeated);
    }
    const lowered: unknown[] = [];
    for (const entry of value) {
      const result = item(entry, lenient);
      if (result === undefined) return undefined;
      lowered.push(result);
    }
    return lowered;
  };
}

/** The lowering for a parameter. With `numbersAsTensors`, a tensor parameter that is only read takes a number. */
export function lowering({ type, size, written }: SchemaEntry, numbersAsTensors: boolean): Lower {
  if (type === 'Tensor' && numbersAsTensors && !written) return tensorOrNumber;
  const item = single[type.replace(/\[]$/, '')] ?? (() => undefined);
  return type.endsWith('[]') ? listOf(item, size) : item;
}
