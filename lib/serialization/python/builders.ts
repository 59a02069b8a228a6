// The Python names that `torch.load` understands, each with the JavaScript that builds its value. No other
// name has any effect.
import path from 'node:path';
import { types } from 'node:util';
import { describe } from '../../common/values';
import { Complex, dtypes, ops, Parameter, scope, Tensor, type DType } from '../../tensor';
import { isKind, pickledCall, pickledTuple, type Pickled, type PickledCall } from '../pickle/values';
import { isCount, tensorOver } from '../storage';
import { counts, malformed, storageOf, type Builder, type Loader } from './loader';
import { numpyBuilders } from './numpy';
import { omegaConfBuilders } from './omegaconf';
import { isPlaceholder, tuple } from './types';

/** Classes that load as a `dict` does. */
export const dictClasses: ReadonlySet<string> = new Set([
  'collections.OrderedDict',
  'collections.Counter',
  'collections.defaultdict',
  'argparse.Namespace',
  'types.SimpleNamespace',
  'lightning.fabric.utilities.data.AttributeDict',
  'lightning.pytorch.utilities.parsing.AttributeDict',
  'lightning_fabric.utilities.data.AttributeDict',
  'pytorch_lightning.utilities.parsing.AttributeDict',
]);

/** The dtype that the Python constant `name` is, if it is one. */
export function dtypeNamed(name: string): DType | undefined {
  return dtypes.find((dtype) => name === `torch.${dtype}`);
}

function withGrad(tensor: Tensor, requiresGrad: Pickled | undefined): boolean {
  return requiresGrad === true && (tensor.isFloatingPoint() || tensor.isComplex());
}

/** `_rebuild_tensor` and its later versions, of which only the third names a dtype of its own. */
function buildTensor(call: PickledCall, loader: Loader): unknown {
  const [storage, offset, shape, stride, requiresGrad, , ...rest] = call.args;
  const stored = isKind(storage, 'persistent') && storageOf(storage.id);
  if (!stored || !isCount(offset)) throw malformed(call);
  const named = call.callee.endsWith('v3') ? rest.shift() : undefined;
  const dtype = isKind(named, 'global') ? dtypeNamed(named.name) : stored.dtype;
  if (!dtype) return loader.placeholder(call, `a tensor of a dtype that Fulmen lacks: ${describe(named)}`);
  const view = {
    dtype,
    offset: stored.offset + offset,
    shape: counts(call, shape, loader),
    stride: counts(call, stride, loader),
  };
  const flags = isKind(rest[0], 'dict') ? rest[0].items.slice(0, 4) : [];
  const bytes = loader.archive.storage(stored.key, stored.length, stored.device);
  const tensor = scope(() => {
    let result = tensorOver(bytes, view);
    if (flags.includes('conj')) result = result.conj().detach();
    if (flags.includes('neg')) result = ops.aten._neg_view.default(result).detach();
    return result.requiresGrad_(withGrad(result, requiresGrad));
  });
  return loader.archive.made(tensor);
}

function buildParameter(call: PickledCall, loader: Loader): unknown {
  const [source, requiresGrad] = call.args;
  if (!isKind(source, 'call')) throw malformed(call);
  // The placeholder of data that cannot be loaded stands for the parameter too.
  const data = loader.convert(source);
  if (isPlaceholder(data)) return data;
  if (!(data instanceof Tensor)) throw malformed(call);
  const parameter = new Parameter(data, withGrad(data, requiresGrad));
  return loader.archive.made(parameter);
}

/** A tensor with Python attributes, which are dropped. */
function buildTensorWithState(call: PickledCall, loader: Loader): unknown {
  const [rebuild, cls, args] = call.args;
  if (!isKind(rebuild, 'global') || !isKind(cls, 'global') || !isKind(args, 'tuple')) throw malformed(call);
  if (cls.name !== 'torch.Tensor') {
    return loader.placeholder(pickledCall(cls.name), `a tensor of the Python class ${describe(cls.name)}`);
  }
  return loader.convert(pickledCall(rebuild.name, ...args.items.slice(0, 8)));
}

function buildDevice(call: PickledCall): string {
  const [type, index] = call.args;
  if (typeof type !== 'string') throw malformed(call);
  return isCount(index) ? `${type}:${index}` : type;
}

function buildSet(call: PickledCall, loader: Loader): unknown {
  const [members = pickledTuple([])] = call.args;
  if (!isKind(members, 'list', 'tuple')) throw malformed(call);
  loader.spend(members.items.length);
  return loader.convert({ kind: 'set', items: members.items });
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

/** A `deque`, whose items Python 2 passes as an argument. */
function buildDeque({ args: [given], items }: PickledCall, loader: Loader): unknown {
  return loader.convert(isKind(given, 'list') && items.length === 0 ? given : { kind: 'list', items });
}

const firstArgument: Builder = ({ args }, loader) => loader.convert(args[0] ?? null);

/** What each call in a pickle gives. */
const builders: ReadonlyMap<string, Builder> = new Map(
  Object.entries<Builder>({
    'torch._utils._rebuild_tensor': buildTensor,
    'torch._utils._rebuild_tensor_v2': buildTensor,
    'torch._utils._rebuild_tensor_v3': buildTensor,
    'torch._utils._rebuild_parameter': buildParameter,
    'torch._utils._rebuild_parameter_with_state': buildParameter,
    'torch.nn.parameter.Parameter': buildParameter,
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
    'pathlib.WindowsPath': buildPath,
    'pathlib._local.WindowsPath': buildPath,
    'collections.deque': buildDeque,
    'torch.torch_version.TorchVersion': firstArgument,
    ...numpyBuilders,
    ...omegaConfBuilders,
  }),
);

/** The builder of the call `name`, if it has one. */
export function builderOf(name: string): Builder | undefined {
  // The named tuples that operators such as `topk` return.
  return name.startsWith('torch.return_types.') ? firstArgument : builders.get(name);
}
