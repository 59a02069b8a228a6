// What Python tells apart and JavaScript does not, and the names that PyTorch's files give to dtypes.
import type { DType } from '../tensor';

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
