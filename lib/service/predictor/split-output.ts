// Divides what a model returns for a batch among the batch's samples.
import { types } from 'node:util';
import { map, type Path } from '../../common/tree';
import { describe, isArray } from '../../common/values';
import { formatPath } from '../../serialization/fields';
import { forEachTensor } from '../../tensor';
import { isPrimitive, toPlain } from './wire';

/** One field of the output, as the function that gives a sample's share of it. */
type Column = (sample: number) => unknown;

/** Whether there is a tensor anywhere in `value`. */
export function holdsTensor(value: unknown): boolean {
  let found = false;
  forEachTensor(value, () => (found = true));
  return found;
}

/**
 * Each sample's share of a batch's `output`. A tensor, or an array without tensors, has one row for each. An
 * object, or an array with tensors, is split field by field. No rule depends on `count`, so a result has the same
 * form in any company.
 */
export function splitOutput(output: unknown, count: number): unknown[] {
  const columnOf = (field: unknown, path: Path): Column => {
    if (isPrimitive(field)) return () => field;
    const name = formatPath('output', path);
    const rows = toPlain(field, name);
    if ((isArray(rows) || types.isTypedArray(rows)) && rows.length === count) return (sample) => rows[sample];
    throw new TypeError(
      `${name} is ${describe(field)} for a batch of ${count}. Return tensors whose first dimension is the batch, or an array with plain data for each sample.`,
    );
  };
  const columns = map(output, columnOf, (node) => types.isMap(node) || (isArray(node) && !holdsTensor(node)));
  return Array.from({ length: count }, (_, sample) => map(columns, (column) => (column as Column)(sample)));
}
