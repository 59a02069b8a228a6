// Which samples may share a batch.
import { types } from 'node:util';
import { isArray, isPlainObject } from '../../common/values';
import { isPrimitive, partsOf } from './wire';

/**
 * A name for the structure, types and shapes of a packed sample: those with different names cannot be collated
 * together. It reads only the start of an array, so the converse may fail. With `pads`, lengths do not count.
 */
export function batchKeyOf(value: unknown, pads: boolean): string {
  const length = (size: number | undefined): string => (pads ? '' : String(size));
  if (isArray(value)) {
    const items = isPrimitive(value[0]) || isArray(value[0]) ? value.slice(0, 1) : value.slice(0, 8);
    return `[${length(value.length)} ${items.map((item) => batchKeyOf(item, pads)).join()}]`;
  }
  if (types.isTypedArray(value)) return `${value[Symbol.toStringTag]}(${length(value.length)})`;
  if (types.isMap(value)) {
    const [, dtype, shape] = partsOf(value);
    return `${dtype}(${length(shape[0])} ${shape.slice(1).join()})`;
  }
  if (!isPlainObject(value)) return typeof value;
  const fields = Object.keys(value).map((key) => `${key}:${batchKeyOf(value[key], pads)}`);
  return `{${fields.sort().join()}}`;
}
