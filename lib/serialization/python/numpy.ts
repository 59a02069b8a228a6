// NumPy's arrays and scalars. Numbers become tensors and numbers, and strings become arrays and strings.
import { types } from 'node:util';
import { dtypeSize, fromBytes, scope, Tensor, type DType } from '../../tensor';
import { isKind, type Pickled, type PickledCall } from '../pickle/values';
import { isCountable } from '../storage';
import { counts, malformed, type Builder, type Loader } from './loader';

const DTYPES = new Map(
  Object.entries<DType>({
    b1: 'bool', i1: 'int8', i2: 'int16', i4: 'int32', i8: 'int64', u1: 'uint8', u2: 'uint16', u4: 'uint32', u8: 'uint64',
    f2: 'float16', f4: 'float32', f8: 'float64', c8: 'complex64', c16: 'complex128',
  }),
); // prettier-ignore

/** An array as any of NumPy's calls describes it. */
interface NumpyArray {
  type?: Pickled;
  data?: Pickled;
  shape: number[];
  isFortranOrder?: boolean;
}

/** The code of a little-endian dtype, such as `f4` or `U12`. */
function typeCode(call: PickledCall, type: Pickled | undefined): string {
  if (!isKind(type, 'call')) throw malformed(call);
  const [code] = type.args;
  return typeof code === 'string' && isKind(type.state, 'tuple') && type.state.items[1] !== '>' ? code : '';
}

function bytesOf(call: PickledCall, { data, shape }: NumpyArray, itemSize: number, loader: Loader): Buffer {
  // Python 2 writes bytes as a string.
  const bytes = typeof data === 'string' ? Buffer.from(data) : loader.convert(data ?? null);
  const length = shape.reduce((product, size) => product * size, itemSize);
  if (!types.isUint8Array(bytes) || bytes.length !== length) throw malformed(call);
  loader.spend(length);
  return Buffer.from(bytes.buffer, bytes.byteOffset, length);
}

/** Nested arrays of the strings in `array`, each of which is `width` code points padded with zeros. */
function stringsOf(call: PickledCall, array: NumpyArray, width: number, loader: Loader): unknown {
  const bytes = bytesOf(call, array, 4 * width, loader);
  const stringAt = (index: number): string => {
    const points = Array.from({ length: width }, (_, i) => bytes.readUInt32LE(4 * (index * width + i)));
    if (points.some((point) => point > 0x10ffff)) throw malformed(call);
    while (points.at(-1) === 0) points.pop();
    return points.map((point) => String.fromCodePoint(point)).join('');
  };
  const nest = (dim: number, index: number): unknown => {
    if (dim === array.shape.length) return stringAt(index);
    const length = array.shape[dim];
    loader.spend(length);
    return Array.from({ length }, (_, i) => nest(dim + 1, index * length + i));
  };
  return nest(0, 0);
}

function convertArray(call: PickledCall, array: NumpyArray, loader: Loader): unknown {
  const { shape, isFortranOrder } = array;
  const code = typeCode(call, array.type);
  if (/^U\d{1,6}$/.test(code) && !isFortranOrder)
    return stringsOf(call, array, Number(code.slice(1)), loader);
  if (/^O\d$/.test(code) && shape.length === 1) return loader.convert(array.data ?? null);
  const dtype = DTYPES.get(code);
  if (!dtype) return undefined;
  const bytes = bytesOf(call, array, dtypeSize(dtype), loader);
  if (!isCountable(shape)) throw malformed(call);
  const tensor = scope(() => {
    if (!isFortranOrder) return fromBytes(bytes, dtype, shape);
    return fromBytes(bytes, dtype, shape.toReversed()).permute([...shape.keys()].reverse());
  });
  return loader.archive.made(tensor);
}

function buildScalar(call: PickledCall, loader: Loader): unknown {
  const array = { type: call.args[0], data: call.args[1], shape: [] };
  const code = typeCode(call, array.type);
  const dtype = DTYPES.get(code);
  if (!dtype) return convertArray(call, array, loader);
  const bytes = bytesOf(call, array, dtypeSize(dtype), loader);
  return scope(() => {
    const scalar = fromBytes(bytes, dtype, []);
    if (!dtype.endsWith('int64')) return scalar.item();
    const whole = scalar.item({ bigint: true });
    return Number.isSafeInteger(Number(whole)) ? Number(whole) : whole;
  });
}

function buildArray(call: PickledCall, loader: Loader): unknown {
  if (!isKind(call.state, 'tuple')) throw malformed(call);
  const [, sizes, type, order, data] = call.state.items;
  return convertArray(
    call,
    { type, data, shape: counts(call, sizes, loader), isFortranOrder: Boolean(order) },
    loader,
  );
}

/** An array as pickle's protocol 5 writes it. */
function buildBufferArray(call: PickledCall, loader: Loader): unknown {
  const [data, type, sizes, order, axes] = call.args;
  const array = { type, data, shape: counts(call, sizes, loader), isFortranOrder: order === 'F' };
  if (order !== 'K' || axes === undefined) return convertArray(call, array, loader);
  // The data is that of a contiguous array, whose dimensions are then permuted.
  const dims = counts(call, axes, loader);
  if (String(dims.toSorted((a, b) => a - b)) !== String([...array.shape.keys()])) throw malformed(call);
  const contiguous = convertArray(call, array, loader);
  return contiguous instanceof Tensor ? loader.archive.made(contiguous.permute(dims)) : undefined;
}

/** By the names of NumPy 1 and NumPy 2. */
export const numpyBuilders: Record<string, Builder> = Object.fromEntries(
  ['numpy.core', 'numpy._core'].flatMap((core) => [
    [`${core}.multiarray.scalar`, buildScalar],
    [`${core}.multiarray._reconstruct`, buildArray],
    [`${core}.numeric._frombuffer`, buildBufferArray],
  ]),
);
