// What the builders of Python's values are given, and the readings of arguments that they share.
import { dtypeSize, type Device, type DType, type Tensor } from '../../tensor';
import { corrupt, type FileFormatError } from '../input-file';
import { MAX_DIMENSIONS } from '../limits';
import { isKind, type Pickled, type PickledCall } from '../pickle/values';
import { isCount } from '../storage';
import { storageDtype, type Placeholder } from './types';

/** What the conversion needs from the file around the pickle. */
export interface Archive {
  /** The length of the pickle, which bounds the work that it may ask for. */
  pickleSize: number;
  /** The storage `key`, which must have `length` bytes. Its contents arrive later. */
  storage(key: string, length: number, device: Device): Tensor;
  /** Hears of each tensor that is made, to free it if loading fails. */
  made(tensor: Tensor): Tensor;
}

/** The conversion that a builder is part of. */
export interface Loader {
  readonly archive: Archive;
  /** The names for the warning that the file holds Python objects. */
  readonly foreignNames: Set<string>;
  convert(value: Pickled): unknown;
  /** The placeholder for `call`. If that is a tensor, `tensor` says which kind. */
  placeholder(call: PickledCall, tensor?: string): Placeholder;
  /** Counts work whose input may be shared, and throws once a small file has asked for too much. */
  spend(work: number): void;
}

/** Gives the value of a call, or `undefined` to leave a placeholder. */
export type Builder = (call: PickledCall, loader: Loader) => unknown;

/** The error for a call that Python would not have written. */
export function malformed({ callee }: PickledCall): FileFormatError {
  return corrupt(`${callee} has arguments that it cannot have`);
}

/** The argument `value` of `call`, which must be a shape or strides. */
export function counts(call: PickledCall, value: Pickled | undefined, loader: Loader): number[] {
  const items = value === undefined ? undefined : loader.convert(value);
  if (!Array.isArray(items) || items.length > MAX_DIMENSIONS || !items.every(isCount)) throw malformed(call);
  return items;
}

/** A storage, as a pickle refers to it. */
export interface StorageReference {
  key: string;
  dtype: DType;
  device: Device;
  /** In bytes. */
  length: number;
  /** In elements. Before PyTorch 1.0, one storage could be a part of another. */
  offset: number;
}

/** The storage that the persistent id `id` names, if it names one. */
export function storageOf(id: Pickled): StorageReference | undefined {
  if (!isKind(id, 'tuple')) return undefined;
  const [tag, cls, key, device, count, part] = id.items;
  const dtype = isKind(cls, 'global') && storageDtype(cls.name);
  const offset = isKind(part, 'tuple') ? part.items[1] : 0;
  if (tag !== 'storage' || !dtype || typeof key !== 'string' || typeof device !== 'string') return undefined;
  if (!isCount(count) || !isCount(offset)) return undefined;
  return { key, dtype, device: device as Device, length: count * dtypeSize(dtype), offset };
}
