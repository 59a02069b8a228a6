// Turns JavaScript values into the Python values that `torch.save` pickles. docs/files.md has the table.
import { types } from 'node:util';
import { MAX_DEPTH } from '../../common/tree';
import { describe, isArray, isPlainObject } from '../../common/values';
import { Complex, dtypeSize, Float, Parameter, Tensor, type DType } from '../../tensor';
import { formatPath } from '../fields';
import { MAX_INTEGER_BYTES } from '../limits';
import {
  pickledCall,
  pickledTuple,
  type Pickled,
  type PickledDict,
  type PickledSequence,
} from '../pickle/values';
import { isIndex, storageClasses, stringKeyed, tuples, UNTYPED_STORAGE } from './types';
import { unwritable, type StorageSet } from '../storage';

/** `value` as Python will see it. The storages of its tensors are added to `storages`. */
export function toPython(value: unknown, storages: StorageSet): Pickled {
  return new Converter(storages).convert(value);
}

class Converter {
  /** `undefined` stands for a tuple or set that is still being converted. */
  private readonly converted = new Map<object, Pickled | undefined>();
  private readonly storageIds: { id: Pickled; dtype?: DType }[] = [];
  private readonly path: unknown[] = [];

  constructor(private readonly storages: StorageSet) {}

  convert(value: unknown): Pickled {
    if (value == null) return null;
    if (typeof value === 'string' || typeof value === 'boolean') return value;
    if (typeof value === 'number') {
      return Number.isSafeInteger(value) && !Object.is(value, -0) ? value : { kind: 'float', value };
    }
    if (typeof value === 'bigint') {
      if (BigInt.asIntN(8 * MAX_INTEGER_BYTES, value) === value) return value;
      throw this.refusal(`an integer of more than ${MAX_INTEGER_BYTES} bytes`);
    }
    if (typeof value !== 'object') throw this.refusal(`${describe(value)}. Only data can be saved`);
    if (this.converted.has(value)) {
      const known = this.converted.get(value);
      if (known === undefined) throw this.refusal('a tuple or set that contains itself');
      return known;
    }
    this.converted.set(value, undefined);
    const result = this.object(value);
    this.converted.set(value, result);
    return result;
  }

  private object(value: object): Pickled {
    if (value instanceof Tensor) return this.tensor(value);
    if (value instanceof Float) return { kind: 'float', value: value.value };
    if (value instanceof Complex) {
      return pickledCall(
        'builtins.complex',
        { kind: 'float', value: value.real },
        { kind: 'float', value: value.imag },
      );
    }
    if (types.isUint8Array(value)) return { kind: 'bytes', value };
    if (isArray(value)) return this.sequence(value, tuples.has(value) ? 'tuple' : 'list');
    if (types.isSet(value)) return { kind: 'set', items: Array.from(value, (item) => this.key(item)) };
    if (types.isMap(value)) return this.dict(value, value);
    if (isPlainObject(value)) {
      const entries = Object.entries(value).filter(([, item]) => item !== undefined);
      const numbered = !stringKeyed.has(value) && entries.every(([key]) => isIndex(key));
      return this.dict(value, numbered ? entries.map(([key, item]) => [Number(key), item]) : entries);
    }
    throw this.refusal(`${describe(value)}. ${advice(value)}`);
  }

  private sequence(array: readonly unknown[], kind: 'list' | 'tuple'): Pickled {
    const sequence: PickledSequence = { kind, items: [] };
    if (kind === 'list') this.converted.set(array, sequence);
    for (const [index, item] of array.entries())
      sequence.items.push(this.at(index, () => this.convert(item)));
    return sequence;
  }

  private dict(source: object, entries: Iterable<readonly [unknown, unknown]>): Pickled {
    const dict: PickledDict = { kind: 'dict', items: [] };
    this.converted.set(source, dict);
    for (const [key, item] of entries)
      dict.items.push(
        this.key(key),
        this.at(key, () => this.convert(item)),
      );
    return dict;
  }

  /** A key of a dict or a member of a set, which Python must be able to hash. */
  private key(key: unknown): Pickled {
    if (isArray(key))
      return pickledTuple(Array.from(key, (item, index) => this.at(index, () => this.key(item))));
    if (isPlainObject(key) || types.isMap(key) || types.isSet(key)) {
      throw this.refusal(`keyed by ${describe(key)}, which Python cannot hash. Use a string or an array`);
    }
    return this.convert(key);
  }

  private tensor(tensor: Tensor): Pickled {
    const fault = unwritable(tensor);
    if (fault) throw this.refusal(fault);
    const { index, view } = this.storages.add(tensor);
    const storage = (this.storageIds[index] ??= this.storageId(index, view.dtype));
    const hooks = (): Pickled => pickledCall('collections.OrderedDict');
    const isParameter = tensor instanceof Parameter;
    const { offset, shape, stride, dtype } = view;
    const args = [
      storage.id,
      offset,
      pickledTuple(shape),
      pickledTuple(stride),
      tensor.requiresGrad && !isParameter,
      hooks(),
    ];
    const data =
      storage.dtype === dtype
        ? pickledCall('torch._utils._rebuild_tensor_v2', ...args)
        : pickledCall('torch._utils._rebuild_tensor_v3', ...args, { kind: 'global', name: `torch.${dtype}` });
    return isParameter
      ? pickledCall('torch._utils._rebuild_parameter', data, tensor.requiresGrad, hooks())
      : data;
  }

  /** A storage takes the class of the first tensor that views it, where there is one that fits. */
  private storageId(index: number, dtype: DType): { id: Pickled; dtype?: DType } {
    const bytes = this.storages.all[index];
    const count = bytes.numel() / dtypeSize(dtype);
    const typed = Number.isInteger(count) ? storageClasses.get(dtype) : undefined;
    const cls: Pickled = { kind: 'global', name: typed ?? UNTYPED_STORAGE };
    const id = pickledTuple(['storage', cls, String(index), bytes.device, typed ? count : bytes.numel()]);
    return { id: { kind: 'persistent', id }, dtype: typed ? dtype : undefined };
  }

  private at(key: unknown, convert: () => Pickled): Pickled {
    if (this.path.push(key) > MAX_DEPTH) throw this.refusal(`nested past the limit of ${MAX_DEPTH} levels`);
    const result = convert();
    this.path.pop();
    return result;
  }

  private refusal(what: string): TypeError {
    return new TypeError(`torch.save: ${formatPath('value', this.path)} is ${what}.`);
  }
}

function advice(value: object): string {
  if ('stateDict' in value) return 'Save its stateDict() instead';
  if (types.isTypedArray(value)) return 'Pass it through torch.tensor first';
  if (types.isPromise(value)) return 'Await it first';
  if (types.isDate(value)) return 'Save its toISOString() instead';
  return 'Save tensors, numbers, strings, booleans, arrays, plain objects, Maps and Sets';
}
