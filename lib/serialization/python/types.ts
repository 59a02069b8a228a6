// What Python tells apart and JavaScript does not, and the names that PyTorch's files give to dtypes.
import { isPlainObject } from '../../common/values';
import type { DType } from '../../tensor';

/** Arrays that are saved as tuples: those from {@link tuple}, and those that were loaded from one. */
export const tuples = new WeakSet<readonly unknown[]>();

/** Loaded objects whose keys were strings, and are saved as strings again even if they look like integers. */
export const stringKeyed = new WeakSet<object>();

/**
 * An ordinary array of `items` that `torch.save` writes as a Python tuple rather than a list.
 *
 * @example
 * await torch.save({ betas: torch.tuple(0.9, 0.999) }, 'settings.pt');
 */
export function tuple<Items extends unknown[]>(...items: Items): Items {
  tuples.add(items);
  return items;
}

/** What stands for a Python class, function or object. It is plain data, so it can be saved, sent and logged. */
export interface Placeholder {
  /** The class or function, as `module.name`. */
  $python: string;
  /** What Python would call it with. */
  args?: unknown[];
  /** The contents of a subclass of `list` or `dict`. */
  items?: unknown;
  /** Usually the object's attributes. */
  state?: unknown;
}

/** Whether `value` stands for a Python object. */
export function isPlaceholder(value: unknown): value is Placeholder {
  return isPlainObject(value) && typeof value.$python === 'string';
}

/** Whether the property name `key` is a non-negative integer as JavaScript would print it. */
export function isIndex(key: string): boolean {
  return /^(0|[1-9]\d{0,14})$/.test(key);
}

/** The dtypes that have a storage class. Newer ones are views of {@link UNTYPED_STORAGE}. */
export const storageClasses: ReadonlyMap<DType, string> = new Map([
  ['float64', 'torch.DoubleStorage'],
  ['float32', 'torch.FloatStorage'],
  ['float16', 'torch.HalfStorage'],
  ['bfloat16', 'torch.BFloat16Storage'],
  ['int64', 'torch.LongStorage'],
  ['int32', 'torch.IntStorage'],
  ['int16', 'torch.ShortStorage'],
  ['int8', 'torch.CharStorage'],
  ['uint8', 'torch.ByteStorage'],
  ['bool', 'torch.BoolStorage'],
  ['complex64', 'torch.ComplexFloatStorage'],
  ['complex128', 'torch.ComplexDoubleStorage'],
]);

/** The class of a storage of bare bytes. */
export const UNTYPED_STORAGE = 'torch.storage.UntypedStorage';

const storageDtypes = new Map<string, DType>([
  ...Array.from(storageClasses, ([dtype, name]) => [name, dtype] as const),
  [UNTYPED_STORAGE, 'uint8'],
]);

/** The dtype of the elements of the storage class `name`, if it is one. */
export function storageDtype(name: string): DType | undefined {
  return storageDtypes.get(name.replace('.cuda.', '.'));
}
