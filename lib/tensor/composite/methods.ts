// The methods and properties of Tensor that are not one operator each.
import { checkChoice, checkOptions, type Arguments } from '../../common/arguments';
import { describe, isPlainObject } from '../../common/values';
import { checkTensor } from '../check-tensor';
import { tensor, type TensorData, type TensorOptions } from '../creation';
import { deviceTypeOf, dtypes, type DType } from '../dtype';
import { scope } from '../memory';
import { defineMethods, type Tensor } from '../tensor';
import { norm, type NormOptions } from './contractions';
import { lu, type LuOptions } from './decompositions';
import { stft, type StftArguments } from './stft';
import { nonzero, unique, uniqueConsecutive } from './unique';
import type {
  ConsecutiveOrder,
  UniqueConsecutiveOptions,
  UniqueOptions,
  UniqueOrder,
  ValuesOnly,
} from './unique';

declare module '../tensor' {
  interface Tensor {
    /** See `torch.norm`. */
    norm(...args: Arguments<NormOptions, ['p', 'dim', 'keepdim', 'dtype']>): Tensor;
    /** See `torch.nonzero`. */
    nonzero(options?: { asTuple?: false }): Tensor;
    nonzero(options: { asTuple: true }): Tensor[];
    /** See `torch.unique`. */
    unique(...args: Arguments<ValuesOnly<UniqueOptions>, UniqueOrder>): Tensor;
    unique(...args: Arguments<UniqueOptions, UniqueOrder>): Tensor[];
    /** See `torch.uniqueConsecutive`. */
    uniqueConsecutive(...args: Arguments<ValuesOnly<UniqueConsecutiveOptions>, ConsecutiveOrder>): Tensor;
    uniqueConsecutive(...args: Arguments<UniqueConsecutiveOptions, ConsecutiveOrder>): Tensor[];
    /** See `torch.stft`. */
    stft(...args: StftArguments): Tensor;
    /** @deprecated Use `torch.linalg.luFactor`. */
    lu(...args: Arguments<LuOptions, ['pivot', 'getInfos']>): Tensor[];

    /** `torch.tensor(data)`, by default with this tensor's dtype and device. */
    newTensor(data: TensorData, options?: TensorOptions): Tensor;
    /** PyTorch's name for the tensor's class, such as `'torch.FloatTensor'`. */
    type(): string;
    /** The tensor converted to `dtype`. */
    type(dtype: DType): Tensor;
    /** Replaces each element by what `callable` makes of it. It is slow, and autograd does not see it. */
    apply_(callable: (value: number) => number): this;
    /** {@link apply_} with the elements of `other`, which is broadcast, beside this tensor's. */
    map_(other: Tensor, callable: (value: number, other: number) => number): this;
    /** {@link map_} with two other tensors. */
    map2_(x: Tensor, y: Tensor, callable: (value: number, x: number, y: number) => number): this;

    /** The same as `dim()`. */
    ndimension(): number;
    /** The same as `numel()`. */
    nelement(): number;
    /** The dimensions from the outermost in memory to the innermost. */
    dimOrder(): number[];
    /** The bytes in one element. */
    readonly itemsize: number;
    /** The bytes in all elements. */
    readonly nbytes: number;
    /** `'strided'`, but for the gradient of a sparse embedding. */
    readonly layout: 'strided' | 'sparse_coo';
    /** Whether the elements are in host memory. */
    readonly isCpu: boolean;
    /** Whether the tensor has a shape and no data. */
    readonly isMeta: boolean;
  }
}

const CLASS_NAMES: Partial<Record<DType, string>> = {
  uint8: 'Byte',
  int8: 'Char',
  int16: 'Short',
  int32: 'Int',
  int64: 'Long',
  float16: 'Half',
  bfloat16: 'BFloat16',
  float32: 'Float',
  float64: 'Double',
  complex32: 'ComplexHalf',
  complex64: 'ComplexFloat',
  complex128: 'ComplexDouble',
  bool: 'Bool',
  uint16: 'UInt16',
  uint32: 'UInt32',
  uint64: 'UInt64',
  float8_e5m2: 'Float8_e5m2',
  float8_e4m3fn: 'Float8_e4m3fn',
};

function type(this: Tensor, dtype?: DType): string | Tensor {
  if (dtype !== undefined) return this.to(checkChoice('Tensor.type', 'dtype', dtype, dtypes));
  return `torch.${this.isCpu ? '' : `${deviceTypeOf(this.device)}.`}${CLASS_NAMES[this.dtype]}Tensor`;
}

function mapInPlace(
  call: string,
  target: Tensor,
  others: Tensor[],
  callable: (...values: number[]) => number,
): Tensor {
  for (const other of others) checkTensor(call, 'other', other);
  if (typeof callable !== 'function')
    throw new TypeError(`${call}: expected a function, received ${describe(callable)}.`);
  if (target.requiresGrad)
    throw new TypeError(`${call}: autograd cannot follow a function. Call it on tensor.detach().`);
  const columns = scope(() =>
    [target, ...others].map((operand) => operand.expandAs(target).reshape(-1).tolist<number[]>()),
  );
  const results = columns[0].map((_, i) => callable(...columns.map((column) => column[i])));
  scope(() => void target.copy_(tensor(results, { dtype: target.dtype }).view(target.shape)));
  return target;
}

/** Passes the receiver of a method as the first argument of the function of the same name. */
function asMethod<Method>(call: (input: Tensor, ...args: never) => unknown): Method {
  return function (this: Tensor, ...args: unknown[]) {
    return Reflect.apply(call, undefined, [this, ...args]) as unknown;
  } as Method;
}

defineMethods({
  norm(...args) {
    // The function has `out` before `dtype`.
    const positions: unknown[] =
      args.length > 3 && !isPlainObject(args[3]) ? args.toSpliced(3, 0, null) : args;
    return norm(this, ...(positions as []));
  },
  nonzero: asMethod(nonzero),
  unique: asMethod(unique),
  uniqueConsecutive: asMethod(uniqueConsecutive),
  stft: asMethod(stft),
  lu: asMethod(lu),

  newTensor(data, options = {}) {
    checkOptions('Tensor.newTensor', options, ['dtype', 'device', 'requiresGrad', 'pinMemory']);
    return tensor(data, {
      ...options,
      dtype: options.dtype ?? this.dtype,
      device: options.device ?? this.device,
    });
  },
  type: type as Tensor['type'],
  apply_(callable) {
    return mapInPlace('Tensor.apply_', this, [], callable);
  },
  map_(other, callable) {
    return mapInPlace('Tensor.map_', this, [other], callable);
  },
  map2_(x, y, callable) {
    return mapInPlace('Tensor.map2_', this, [x, y], callable);
  },

  ndimension() {
    return this.dim();
  },
  nelement() {
    return this.numel();
  },
  dimOrder() {
    const { shape } = this;
    const strides = this.stride();
    return [...shape.keys()].sort((a, b) => strides[b] - strides[a] || shape[b] - shape[a]);
  },
});

const properties: Record<string, (tensor: Tensor) => unknown> = {
  itemsize: (self) => self.elementSize(),
  nbytes: (self) => self.numel() * self.elementSize(),
  layout: (self) => (self.isSparse ? 'sparse_coo' : 'strided'),
  isCpu: (self) => deviceTypeOf(self.device) === 'cpu',
  isMeta: (self) => deviceTypeOf(self.device) === 'meta',
};
for (const [name, read] of Object.entries(properties)) {
  defineMethods({
    get [name]() {
      return read(this);
    },
  });
}
