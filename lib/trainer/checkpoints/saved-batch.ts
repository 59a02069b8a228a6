// A batch or a step's output in a checkpoint. Either may hold anything, and must never make the save fail.
import { types } from 'node:util';
import { childOf, isContainer, mapChildren } from '../../common/tree';
import { isPlainObject } from '../../common/values';
import { isPlainData } from '../../core/hyperparameters';
import { snapshot } from '../../serialization/snapshot';
import { Tensor, type Device } from '../../tensor';

/** How far to look for parts that can be saved. A value that holds itself has no end. */
const SEARCH_DEPTH = 4;

/** A copy of `value` on the CPU, with `null` for each part that a checkpoint cannot hold. */
export function savableCopy(value: unknown): unknown {
  return snapshot(savableParts(value, SEARCH_DEPTH)).copy;
}

function savableParts(value: unknown, depth: number): unknown {
  if (isPlainData(value)) return value;
  if (depth === 0 || !isContainer(value) || types.isMap(value)) return null;
  return mapChildren(value, (child) => savableParts(child, depth - 1));
}

/**
 * The batch that was `saved`. The same batch, `read` again, fills in what could not be saved, and shows the types
 * that a file does not keep, such as a Map or a bigint. A tensor that it lacks goes to `device`.
 */
export function restoreBatch(saved: unknown, read: unknown, device: Device): unknown {
  if (saved instanceof Tensor) return saved.to(read instanceof Tensor ? read.device : device);
  if (saved === null && (read === undefined || !isPlainData(read))) return read;
  if (typeof read === 'bigint' && Number.isInteger(saved)) return BigInt(saved as number);
  if (Buffer.isBuffer(read) && types.isUint8Array(saved)) return Buffer.from(saved);
  if (!isContainer(saved)) return saved;
  const container = types.isMap(read) && isPlainObject(saved) ? asMap(saved, read) : saved;
  return mapChildren(container, (child, key) => restoreBatch(child, childOf(read, key), device));
}

/** The entries of `object`, with the keys that `like` has, in its order, and then any others. */
function asMap(object: Record<string, unknown>, like: ReadonlyMap<unknown, unknown>): Map<unknown, unknown> {
  const keys = new Map([...like.keys()].map((key) => [String(key), key]));
  const names = [...new Set([...keys.keys(), ...Object.keys(object)])];
  return new Map(
    names.filter((name) => Object.hasOwn(object, name)).map((name) => [keys.get(name) ?? name, object[name]]),
  );
}
