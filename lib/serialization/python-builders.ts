// The Python names that `torch.load` understands, each with the JavaScript that builds its value. No other
// name has any effect.
import path from 'node:path';
import { types } from 'node:util';
import { describe } from '../common/values';
import {
  Complex,
  dtypes,
  dtypeSize,
  fromBytes,
  ops,
  Parameter,
  scope,
  type Tensor,
  type Device,
  type DType,
} from '../tensor';
import type { Archive } from './from-python';
import { corrupt, FileFormatError } from './input-file';
import { MAX_DIMENSIONS } from './limits';
import { isKind, pickledCall, type Pickled, type PickledCall } from './pickle/values';
import { storageClasses, tuple, UNTYPED_STORAGE } from './python-types';
import { isCount, tensorOver } from './storage';

/** The conversion that a builder is part of. */
export interface Loader {
  readonly archive: Archive;
  convert(value: Pickled): unknown;
  /** Counts work whose input may be shared, and throws once a small file has asked for too much. */
  spend(work: number): void;
}

type Builder = (call: PickledCall, loader: Loader) => unknown;

/** Classes that load as a `dict` does. */
export const dictClasses: ReadonlySet<string> = new Set([
  'collections.OrderedDict',
  'collections.Counter',
  'collections.defaultdict',
  'argparse.Namespace',
  'lightning.fabric.utilities.data.AttributeDict',
  'lightning.pytorch.utilities.parsing.AttributeDict',
  'lightning_fabric.utilities.data.AttributeDict',
  'pytorch_lightning.utilities.parsing.AttributeDict',
]);

/** The dtype that the Python constant `name` is, if it is one. */
export function dtypeNamed(name: string): DType | undefined {
  return dtypes.find((dtype) => name === `torch.${dtype}`);
}

const storageDtypes = new Map<string, DType>([
  ...Array.from(storageClasses, ([dtype, name]) => [name, dtype] as const),
  [UNTYPED_STORAGE, 'uint8'],
]);

const NUMPY_DTYPES = new Map(
  Object.entries<DType>({
    b1: 'bool', i1: 'int8', i2: 'int16', i4: 'int32', i8: 'int64', u1: 'uint8', u2: 'uint16', u4: 'uint32', u8: 'uint64',
    f2: 'float16', f4: 'float32', f8: 'float64', c8: 'complex64', c16: 'complex128',
  }),
); // prettier-ignore

function malformed({ callee }: PickledCall): FileFormatError {
  return corrupt(`${callee} has arguments that it cannot have`);
}

function counts(call: PickledCall, value: Pickled | undefined, loader: Loader): number[] {
  const items = value === undefined ? undefined : loader.convert(value);
  if (!Array.isArray(items) || items.length > MAX_DIMENSIONS || !items.every(isCount)) throw malformed(call);
  return items;
}

function withGrad(tensor: Tensor, requiresGrad: Pickled | undefined): boolean {
  return requiresGrad === true && (tensor.isFloatingPoint() || tensor.isComplex());
}

/** `_rebuild_tensor` and its later versions, of which only the third names a dtype of its own. */
function buildTensor(call: PickledCall, loader: Loader): Tensor {
  const [storage, offset, shape, stride, requiresGrad, , ...rest] = call.args;
  if (!isKind(storage, 'persistent') || !isKind(storage.id, 'tuple') || !isCount(offset))
    throw malformed(call);
  const [tag, cls, key, device, count] = storage.id.items;
  const stored = isKind(cls, 'global') && storageDtypes.get(cls.name.replace('.cuda.', '.'));
  if (
    tag !== 'storage' ||
    !stored ||
    typeof key !== 'string' ||
    typeof device !== 'string' ||
    !isCount(count)
  ) {
    throw malformed(call);
  }
  const named = call.callee.endsWith('v3') ? rest.shift() : undefined;
  const dtype = isKind(named, 'global') ? dtypeNamed(named.name) : stored;
  if (!dtype)
    throw new FileFormatError(`it holds a tensor of a dtype that Fulmen lacks: ${describe(named)}.`);
  const view = { dtype, offset, shape: counts(call, shape, loader), stride: counts(call, stride, loader) };
  const flags = isKind(rest[0], 'dict') ? rest[0].items.slice(0, 4) : [];
  const bytes = loader.archive.storage(key, count * dtypeSize(stored), device as Device);
  const tensor = scope(() => {
    let result = tensorOver(bytes, view);
    if (flags.includes('conj')) result = result.conj().detach();
    if (flags.includes('neg')) result = ops.aten._neg_view.default(result).detach();
    return result.requiresGrad_(withGrad(result, requiresGrad));
  });
  return loader.archive.made(tensor);
}

function buildParameter(call: PickledCall, loader: Loader): Tensor {
  const [source, requiresGrad] = call.args;
  if (!isKind(source, 'call') || builders.get(source.callee) !== buildTensor) {
    // Converting names the data's own kind, if that is one which cannot be loaded.
    loader.convert(source ?? null);
    throw malformed(call);
  }
  const data = buildTensor(source, loader);
  const parameter = new Parameter(data, withGrad(data, requiresGrad));
  data.dispose();
  return loader.archive.made(parameter);
}

/** A tensor with Python attributes, which are dropped. */
function buildTensorWithState(call: PickledCall, loader: Loader): unknown {
  const [rebuild, cls, args] = call.args;
  if (!isKind(rebuild, 'global') || !isKind(cls, 'global') || !isKind(args, 'tuple')) throw malformed(call);
  const callee = cls.name === 'torch.Tensor' ? rebuild.name : cls.name;
  return loader.convert(pickledCall(callee, ...args.items.slice(0, 8)));
}

function buildDevice(call: PickledCall): string {
  const [type, index] = call.args;
  if (typeof type !== 'string') throw malformed(call);
  return isCount(index) ? `${type}:${index}` : type;
}

function buildSet(call: PickledCall, loader: Loader): Set<unknown> {
  const items = call.args.length === 0 ? [] : loader.convert(call.args[0]);
  if (!Array.isArray(items)) throw malformed(call);
  loader.spend(items.length);
  return new Set(items);
}

/** Protocol 2 writes bytes as text in Latin-1, and a bytearray as a copy of those. */
function buildBytes(call: PickledCall, loader: Loader): Uint8Array {
  const source = loader.convert(call.args[0] ?? '');
  if (typeof source !== 'string' && !types.isUint8Array(source)) throw malformed(call);
  loader.spend(source.length);
  return new Uint8Array(typeof source === 'string' ? Buffer.from(source, 'latin1') : source);
}

function buildPath(call: PickledCall, loader: Loader): string {
  const parts = call.args.map((part) => {
    if (typeof part !== 'string') throw malformed(call);
    loader.spend(part.length + 1);
    return part;
  });
  return path.posix.normalize(parts.join('/'));
}

function buildComplex(call: PickledCall): Complex {
  const [re, im] = call.args;
  if (!isKind(re, 'float') || !isKind(im, 'float')) throw malformed(call);
  return new Complex(re.value, im.value);
}

function numpyTensor(call: PickledCall, [type, data]: Pickled[], shape: number[], loader: Loader): Tensor {
  if (!isKind(type, 'call') || !isKind(type.state, 'tuple') || data === undefined) throw malformed(call);
  const [code] = type.args;
  const dtype = typeof code === 'string' && type.state.items[1] !== '>' && NUMPY_DTYPES.get(code);
  if (!dtype)
    throw new FileFormatError(`it holds NumPy data of the type ${describe(code)}, which no tensor has.`);
  const bytes = loader.convert(data);
  const length = shape.reduce((product, size) => product * size, dtypeSize(dtype));
  if (!types.isUint8Array(bytes) || bytes.length !== length) throw malformed(call);
  loader.spend(length);
  return fromBytes(bytes, dtype, shape);
}

function buildNumpyScalar(call: PickledCall, loader: Loader): unknown {
  return scope(() => {
    const scalar = numpyTensor(call, call.args, [], loader);
    if (!scalar.dtype.endsWith('int64')) return scalar.item();
    const whole = scalar.item({ bigint: true });
    return Number.isSafeInteger(Number(whole)) ? Number(whole) : whole;
  });
}

function buildNumpyArray(call: PickledCall, loader: Loader): Tensor {
  if (!isKind(call.state, 'tuple')) throw malformed(call);
  const [, sizes, type, fortranOrder, data] = call.state.items;
  const shape = counts(call, sizes, loader);
  const tensor = scope(() => {
    if (!fortranOrder) return numpyTensor(call, [type, data], shape, loader);
    return numpyTensor(call, [type, data], shape.toReversed(), loader).permute([...shape.keys()].reverse());
  });
  return loader.archive.made(tensor);
}

/** What each call in a pickle gives. */
export const builders: ReadonlyMap<string, Builder> = new Map(
  Object.entries<Builder>({
    'torch._utils._rebuild_tensor': buildTensor,
    'torch._utils._rebuild_tensor_v2': buildTensor,
    'torch._utils._rebuild_tensor_v3': buildTensor,
    'torch._utils._rebuild_parameter': buildParameter,
    'torch._utils._rebuild_parameter_with_state': buildParameter,
    'torch._tensor._rebuild_from_type_v2': buildTensorWithState,
    'torch.Size': (call, loader) => tuple(...counts(call, call.args[0], loader)),
    'torch.device': buildDevice,
    'builtins.set': buildSet,
    'builtins.frozenset': buildSet,
    'builtins.bytes': buildBytes,
    'builtins.bytearray': buildBytes,
    '_codecs.encode': buildBytes,
    'builtins.complex': buildComplex,
    'pathlib.PosixPath': buildPath,
    'pathlib._local.PosixPath': buildPath,
    'numpy.core.multiarray.scalar': buildNumpyScalar,
    'numpy._core.multiarray.scalar': buildNumpyScalar,
    'numpy.core.multiarray._reconstruct': buildNumpyArray,
    'numpy._core.multiarray._reconstruct': buildNumpyArray,
  }),
);
