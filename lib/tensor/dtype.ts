// Element types, devices and memory formats: their names here and their codes in libtorch.
import { checkChoice } from '../common/arguments';

/** libtorch's code for each dtype, and the bytes in one element. */
const table = {
  uint8: [0, 1],
  int8: [1, 1],
  int16: [2, 2],
  int32: [3, 4],
  int64: [4, 8],
  float16: [5, 2],
  float32: [6, 4],
  float64: [7, 8],
  complex32: [8, 4],
  complex64: [9, 8],
  complex128: [10, 16],
  bool: [11, 1],
  bfloat16: [15, 2],
  float8_e5m2: [23, 1],
  float8_e4m3fn: [24, 1],
  uint16: [27, 2],
  uint32: [28, 4],
  uint64: [29, 8],
} as const;

/** The type of a tensor's elements. */
export type DType = keyof typeof table;

/** The dtypes that can be the default. */
export type FloatDType = 'float16' | 'bfloat16' | 'float32' | 'float64';

/** A kind of device. A `meta` tensor has a shape and no data. */
export type DeviceType = 'cpu' | 'cuda' | 'meta';

/** Where a tensor lives. */
export type Device = DeviceType | `${DeviceType}:${number}`;

/** Every dtype. */
export const dtypes = Object.freeze(Object.keys(table)) as readonly DType[];

/** The memory formats, in the order of libtorch's codes. */
export const memoryFormats = [
  'contiguous_format',
  'preserve_format',
  'channels_last',
  'channels_last_3d',
] as const;

/** The order of a tensor's dimensions in memory. */
export type MemoryFormat = (typeof memoryFormats)[number];

/** How a tensor's elements are stored. Only dense tensors are supported. */
export type Layout = 'strided';

/** Each dtype's code in libtorch. */
export const dtypeCodes: ReadonlyMap<unknown, number> = new Map(dtypes.map((name) => [name, table[name][0]]));

const namesByCode: DType[] = [];
for (const name of dtypes) namesByCode[table[name][0]] = name;

/** libtorch's code for `dtype`. `call` opens the error for anything else. */
export function dtypeCode(call: string, dtype: unknown): number {
  return table[checkChoice(call, 'dtype', dtype, dtypes)][0];
}

/** The dtype with libtorch's `code`. */
export function dtypeOfCode(code: number): DType {
  const name = namesByCode[code];
  if (!name) throw new TypeError(`This tensor has libtorch's dtype ${code}, which Fulmen does not support.`);
  return name;
}

/** The bytes in one element of `dtype`. */
export function dtypeSize(dtype: DType): number {
  return table[dtype][1];
}

/** Whether `dtype` holds real floating-point numbers. */
export function isFloatDType(dtype: DType): boolean {
  return dtype.includes('float');
}

/** Whether `dtype` holds complex numbers. */
export function isComplexDType(dtype: DType): boolean {
  return dtype.startsWith('complex');
}

const DEVICE = /^(cpu|cuda|meta|privateuseone)(:(0|[1-9]\d?))?$/;

/** Whether `value` names a device. `privateuseone` is libtorch's name for one that another addon registers. */
export function isDevice(value: unknown): value is Device {
  return value === 'cpu' || (typeof value === 'string' && DEVICE.test(value));
}

/** `'cuda:1'` → `'cuda'`. */
export function deviceTypeOf(device: Device): DeviceType {
  return device.split(':')[0] as DeviceType;
}
