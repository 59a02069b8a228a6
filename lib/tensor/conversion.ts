// `Tensor.to` and its shorthands.
import { checkOptions } from '../common/arguments';
import { suggest } from '../common/names';
import { describe, isPlainObject } from '../common/values';
import { operator } from './dispatch/operator';
import { dtypeCodes, dtypes, isDevice, type Device, type DType, type MemoryFormat } from './dtype';
import { defineMethods, Tensor } from './tensor';

/** What `Tensor.to` can change, and how. */
export interface ToOptions {
  dtype?: DType;
  device?: Device;
  memoryFormat?: MemoryFormat;
  /** Lets a copy between pinned memory and a GPU overlap with other work. */
  nonBlocking?: boolean;
  /** Copies even when nothing changes. */
  copy?: boolean;
}

const shorthands = {
  half: 'float16',
  bfloat16: 'bfloat16',
  float: 'float32',
  double: 'float64',
  cfloat: 'complex64',
  cdouble: 'complex128',
  byte: 'uint8',
  char: 'int8',
  short: 'int16',
  int: 'int32',
  long: 'int64',
  bool: 'bool',
} as const;

type Shorthands = Record<keyof typeof shorthands, (options?: Pick<ToOptions, 'memoryFormat'>) => Tensor>;

declare module './tensor' {
  interface Tensor extends Shorthands {
    /** The tensor with another dtype, device or memory format. If nothing changes, it shares its elements. */
    to(target: DType | Device | Tensor, options?: ToOptions): Tensor;
    to(device: Device, dtype: DType, options?: ToOptions): Tensor;
    to(target: DType | Device | Tensor, nonBlocking: boolean, copy?: boolean): Tensor;
    to(options: ToOptions): Tensor;
    /** The tensor in host memory. */
    cpu(options?: Pick<ToOptions, 'memoryFormat'>): Tensor;
    /** The tensor on the current GPU, or on the given one. */
    cuda(device?: number | Device, options?: Pick<ToOptions, 'memoryFormat' | 'nonBlocking'>): Tensor;
  }
}

const convert = operator<(this: Tensor, options: ToOptions) => Tensor>('to', {
  label: 'Tensor.to',
  asMethod: true,
  overload: 'dtype_layout',
});

/** Reads the arguments of `Tensor.to`, which `Module.to` takes too. */
export function parseToArguments(call: string, args: readonly unknown[]): ToOptions {
  const options: ToOptions = {};
  for (const argument of args) {
    if (dtypeCodes.has(argument)) options.dtype = argument as DType;
    else if (isDevice(argument)) options.device = argument;
    else if (typeof argument === 'boolean')
      options['nonBlocking' in options ? 'copy' : 'nonBlocking'] = argument;
    else if (argument instanceof Tensor)
      Object.assign(options, { dtype: argument.dtype, device: argument.device });
    else if (isPlainObject(argument)) {
      checkOptions(call, argument, ['dtype', 'device', 'memoryFormat', 'nonBlocking', 'copy']);
      Object.assign(options, argument);
    } else if (argument !== undefined) {
      const advice = typeof argument === 'string' ? ` ${suggest(argument, [...dtypes, 'cpu', 'cuda'])}` : '';
      throw new TypeError(
        `${call}: expected a dtype, a device or a tensor, received ${describe(argument)}.${advice}`,
      );
    }
  }
  return options;
}

defineMethods({
  to(...args: unknown[]) {
    return convert.call(this, parseToArguments('Tensor.to', args));
  },
  cpu(options) {
    return this.to('cpu', options);
  },
  cuda(device = 'cuda', options) {
    return this.to(typeof device === 'number' ? `cuda:${device}` : device, options);
  },
});

for (const [name, dtype] of Object.entries(shorthands)) {
  defineMethods({
    [name](this: Tensor, options?: ToOptions) {
      return this.to(dtype, options);
    },
  });
}
