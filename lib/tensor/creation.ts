// Tensors from JavaScript data.
import { bindArguments, checkOptions, required, type Arguments } from '../common/arguments';
import { product } from '../common/shapes';
import { describe, isArray } from '../common/values';
import { getDefaultDtype } from './default-dtype';
import { functionsOf } from './dispatch/operator';
import { dtypeCode, isComplexDType, isFloatDType, type Device, type DType, type Layout } from './dtype';
import { native } from './native';
import { Complex, Float, fromNativeScalar, type Scalar } from './scalar';
import { adopt, adoptOrNull, Tensor } from './tensor';
import { allocate, bytesOf, dtypeOfArray, widened, type TypedArray } from './typed-arrays';

/** The most dimensions that a shape or an index can ask for. The addon holds operators to the same. */
export const MAX_DIMENSIONS = 128;
const MAX_ELEMENTS = 2 ** 27;

/** Scalars, typed arrays or one-element tensors, nested in arrays of equal lengths. */
export type TensorData = Scalar | TypedArray | Tensor | readonly TensorData[];

/** The kind of tensor to make. */
export interface TensorOptions {
  /** The type of the elements. By default it follows from the data. */
  dtype?: DType | null;
  /** Where the tensor is made. Default: the CPU. */
  device?: Device | null;
  /** Whether autograd records operations on it. Default: false. */
  requiresGrad?: boolean;
  /** Use page-locked memory, from which a copy to a GPU can be asynchronous. */
  pinMemory?: boolean;
}

/** A tensor with a copy of `bytes` as its elements, in row-major order. */
export function fromBytes(bytes: ArrayBufferView, dtype: DType, shape: readonly number[]): Tensor {
  if (!ArrayBuffer.isView(bytes))
    throw new TypeError(`torch.fromBytes: expected a typed array, received ${describe(bytes)}.`);
  if (!isArray(shape) || shape.length > MAX_DIMENSIONS) {
    throw new RangeError(
      `torch.fromBytes: expected a shape of at most ${MAX_DIMENSIONS} dimensions, received ${describe(shape)}.`,
    );
  }
  return adopt(native.fromBytes(dtypeCode('torch.fromBytes', dtype), shape, bytesOf(bytes)));
}

/** `source.indexSelect(0, indices)` as a plain copy. It is `null` unless that is possible, and the quicker way. */
export function copyRows(source: Tensor, indices: Int32Array): Tensor | null {
  return adoptOrNull(native.copyRows(source.handle, bytesOf(indices)));
}

function isSequence(value: unknown): value is ArrayLike<unknown> {
  return isArray(value) || dtypeOfArray(value) !== undefined;
}

/** The shape that the first entry at each depth implies. */
function shapeOf(data: unknown): number[] {
  const shape: number[] = [];
  for (let level = data; isSequence(level); level = level[0]) {
    if (shape.push(level.length) > MAX_DIMENSIONS) {
      throw new RangeError(`torch.tensor: the data is nested more than ${MAX_DIMENSIONS} deep.`);
    }
  }
  if (shape.reduce((count, size) => count * (size || 1), 1) > MAX_ELEMENTS) {
    throw new RangeError(
      `torch.tensor: nested arrays may hold ${MAX_ELEMENTS} elements. Pass one typed array and reshape.`,
    );
  }
  return shape;
}

/** Calls `visit` for each element in row-major order, with the dtype of the typed array or tensor it is in. */
function forEachElement(data: unknown, shape: number[], visit: (value: Scalar, dtype?: DType) => void): void {
  const path: number[] = [];
  const refuse = (expected: string, value: unknown): never => {
    const place = path.length > 0 ? ` at [${path.join(', ')}]` : '';
    throw new TypeError(`torch.tensor: expected ${expected}${place}, received ${describe(value)}.`);
  };
  const walk = (value: unknown, dtype?: DType): void => {
    const depth = path.length;
    if (depth < shape.length) {
      if (!isSequence(value) || value.length !== shape[depth])
        return refuse(`an array of length ${shape[depth]}`, value);
      const inner = dtypeOfArray(value);
      for (let i = 0; i < shape[depth]; i++) {
        path[depth] = i;
        walk(value[i], inner);
      }
      path.length = depth;
    } else if (typeof value === 'number' || typeof value === 'bigint' || typeof value === 'boolean') {
      visit(value, dtype);
    } else if (value instanceof Float || value instanceof Complex) {
      visit(value);
    } else if (value instanceof Tensor && value.numel() === 1) {
      visit(fromNativeScalar(native.item(value.handle)), value.dtype);
    } else {
      refuse(
        value instanceof Tensor ? 'a number (torch.stack joins tensors)' : 'a number, bigint or boolean',
        value,
      );
    }
  };
  walk(data);
}

/** The dtype that a JavaScript scalar becomes. */
export function dtypeOfScalar(value: Scalar): DType {
  if (typeof value === 'bigint') return 'int64';
  if (typeof value === 'boolean') return 'bool';
  if (value instanceof Complex) return getDefaultDtype() === 'float64' ? 'complex128' : 'complex64';
  return getDefaultDtype();
}

const promoteTypes = functionsOf('torch.')<(a: DType, b: DType) => DType>('promote_types');

function inferDtype(data: unknown, shape: number[]): DType {
  const found = new Set<DType>();
  forEachElement(data, shape, (value, dtype) => found.add(dtype ?? dtypeOfScalar(value)));
  return found.size === 0 ? getDefaultDtype() : [...found].reduce((a, b) => promoteTypes(a, b));
}

/** Returns a function that stores one element. As in PyTorch, fractions are cut off and overflow is refused. */
function writer(array: TypedArray, dtype: DType): (value: Scalar, index: number) => void {
  const refuse = (value: Scalar): never => {
    throw new RangeError(`torch.tensor: ${describe(value)} does not fit the dtype ${dtype}.`);
  };
  const real = (value: Scalar): number => (value instanceof Complex ? refuse(value) : Number(value));
  if (isComplexDType(dtype)) {
    return (value, index) => {
      array[2 * index] = value instanceof Complex ? value.real : Number(value);
      array[2 * index + 1] = value instanceof Complex ? value.imag : 0;
    };
  }
  if (isFloatDType(dtype)) return (value, index) => (array[index] = real(value));
  if (dtype === 'bool') return (value, index) => (array[index] = Number(real(value) !== 0));

  const wide = dtype.endsWith('64');
  return (value, index) => {
    const whole = typeof value === 'bigint' ? value : Math.trunc(real(value));
    if (typeof whole === 'number' && !Number.isFinite(whole)) refuse(value);
    const stored = wide ? BigInt(whole) : Number(whole);
    array[index] = stored;
    if (array[index] !== stored) refuse(value);
  };
}

function fromNested(data: unknown, requested: DType | undefined): Tensor {
  const shape = shapeOf(data);
  const dtype = requested ?? inferDtype(data, shape);
  const held = widened(dtype);
  const array = allocate(held, product(shape));
  const write = writer(array, held);
  let index = 0;
  forEachElement(data, shape, (value) => write(value, index++));
  return replace(fromBytes(array, held, shape), held !== dtype, (made) => made.to(dtype));
}

/** Gives `change(made)` in place of `made`, if `needed`. */
function replace(made: Tensor, needed: boolean, change: (made: Tensor) => Tensor): Tensor {
  if (!needed) return made;
  try {
    return change(made);
  } finally {
    made.dispose();
  }
}

/**
 * A new tensor with a copy of `data`. Unless `dtype` says otherwise, a number becomes the default float dtype,
 * a bigint int64 and a boolean bool, and a typed array or tensor keeps its type.
 */
export function tensor(data: TensorData, options: TensorOptions = {}): Tensor {
  checkOptions('torch.tensor', options, ['dtype', 'device', 'requiresGrad', 'pinMemory']);
  const dtype = options.dtype ?? undefined;
  const device = options.device ?? undefined;
  if (dtype !== undefined) dtypeCode('torch.tensor', dtype);

  let made: Tensor;
  const arrayDtype = dtypeOfArray(data);
  if (data instanceof Tensor)
    made = replace(data.detach(), true, (view) => view.to({ dtype, device, copy: true }));
  else if (arrayDtype) made = fromBytes(data as TypedArray, arrayDtype, [(data as TypedArray).length]);
  else made = fromNested(data, dtype);

  const differs =
    (dtype !== undefined && dtype !== made.dtype) || (device !== undefined && device !== made.device);
  made = replace(made, differs, (source) => source.to({ dtype, device }));
  made = replace(made, options.pinMemory === true, (source) => source.pinMemory());
  return options.requiresGrad ? made.requiresGrad_() : made;
}

/** The arguments of {@link full}. */
export interface FullOptions extends TensorOptions {
  size: readonly number[];
  fillValue: Scalar | Tensor;
  layout?: Layout | null;
  out?: Tensor | null;
}

const fill = functionsOf('torch.')<(options: object) => Tensor>('full');

/** A tensor of one repeated value, whose dtype follows from the value as in {@link tensor}. */
export function full(...args: Arguments<FullOptions, ['size', 'fillValue']>): Tensor {
  const defaults = {
    dtype: null,
    layout: null,
    device: null,
    requiresGrad: false,
    pinMemory: false,
    out: null,
  };
  const { out, ...options } = bindArguments<FullOptions>('torch.full', args, {
    size: required,
    fillValue: required,
    ...defaults,
  });
  const { size, fillValue } = options;
  if (out) return fill({ size, fillValue, out });
  options.dtype ??= fillValue instanceof Tensor ? fillValue.dtype : dtypeOfScalar(fillValue);
  return fill(options);
}
