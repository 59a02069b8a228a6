// Datasets made of tensors and of other datasets.
import { types } from 'node:util';
import { bindArguments, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe, isArray } from '../common/values';
import {
  copyRows,
  empty,
  fromBytes,
  indexSelect,
  randperm,
  scope,
  Tensor,
  type Device,
  type Generator,
} from '../tensor';
import { isPinnable } from './collate';
import { Dataset, methodOf, type MapDataset } from './dataset';
import type { SampleContext } from './randomness';

/** A dataset with indices, or an array of samples. */
export type Indexable<Sample = unknown> = MapDataset<Sample> | readonly Sample[];

/** `value` as a dataset with indices, if it is one or is an array or a tensor. */
export function asMapDataset(value: unknown): MapDataset | null {
  if (value instanceof Tensor) return { length: value.shape[0] ?? 0, get: (index) => value.select(0, index) };
  if (isArray(value) || types.isTypedArray(value))
    return { length: value.length, get: (index) => value[index] };
  return methodOf(value, 'get') && typeof (value as MapDataset).length === 'number'
    ? (value as MapDataset)
    : null;
}

/** {@link asMapDataset}, with an error that opens with `call`. */
export function checkMapDataset<Sample>(call: string, value: Indexable<Sample>): MapDataset<Sample> {
  const dataset = asMapDataset(value);
  if (dataset) return dataset as MapDataset<Sample>;
  throw new TypeError(
    `${call}: expected a dataset { length, get(index) } or an array, received ${describe(value)}.`,
  );
}

/** `index` counted from the start, where a negative one counts from the end. */
function positionOf(call: string, index: number, length: number): number {
  return (checkWhole(call, 'the index', index, -length, length - 1) + length) % length;
}

/** Rows of tensors that have the same first dimension. A loader gathers a whole batch with one operation each. */
export class TensorDataset<const Tensors extends readonly Tensor[] = Tensor[]> extends Dataset<{
  -readonly [I in keyof Tensors]: Tensor;
}> {
  readonly tensors: Tensor[];
  readonly length: number;

  constructor(...tensors: Tensors) {
    super();
    if (tensors.length === 0 || !tensors.every((tensor) => tensor instanceof Tensor && tensor.dim() > 0)) {
      throw new TypeError(
        `TensorDataset: expected tensors with a row for each sample, received ${describe(tensors)}.`,
      );
    }
    const lengths = tensors.map((tensor) => tensor.shape[0]);
    if (lengths.some((length) => length !== lengths[0])) {
      throw new RangeError(
        `TensorDataset: the tensors have ${lengths.join(', ')} rows. Give each one row per sample.`,
      );
    }
    this.tensors = tensors.map((tensor) => tensor.keep());
    this.length = lengths[0];
  }

  get(index: number): { -readonly [I in keyof Tensors]: Tensor } {
    const row = positionOf('TensorDataset.get', index, this.length);
    return this.tensors.map((tensor) => tensor.select(0, row)) as { -readonly [I in keyof Tensors]: Tensor };
  }
}

/** The samples of `dataset` at `indices`. */
export class Subset<Sample = unknown> extends Dataset<Sample> {
  readonly dataset: Indexable<Sample>;
  readonly indices: number[];

  constructor(dataset: Indexable<Sample>, indices: Iterable<number> | Tensor) {
    super();
    const { length } = checkMapDataset('Subset', dataset);
    this.dataset = dataset;
    this.indices = listNumbers('Subset', 'indices', indices).map((index) =>
      positionOf('Subset', index, length),
    );
  }

  get length(): number {
    return this.indices.length;
  }

  get(index: number, context?: SampleContext): Sample | PromiseLike<Sample> {
    const inner = this.indices[positionOf('Subset.get', index, this.length)];
    return checkMapDataset('Subset', this.dataset).get(inner, context);
  }
}

/** The samples of each of `datasets` in turn. */
export class ConcatDataset<Sample = unknown> extends Dataset<Sample> {
  readonly datasets: Indexable<Sample>[];
  /** The number of samples up to the end of each dataset. */
  readonly cumulativeSizes: number[];
  readonly length: number;

  constructor(datasets: readonly Indexable<Sample>[]) {
    super();
    if (!isArray(datasets)) {
      throw new TypeError(`ConcatDataset: expected an array of datasets, received ${describe(datasets)}.`);
    }
    let total = 0;
    this.datasets = [...datasets];
    this.cumulativeSizes = datasets.map(
      (dataset) => (total += checkMapDataset('ConcatDataset', dataset).length),
    );
    this.length = total;
  }

  get(index: number, context?: SampleContext): Sample | PromiseLike<Sample> {
    const position = positionOf('ConcatDataset.get', index, this.length);
    const part = this.cumulativeSizes.findIndex((end) => position < end);
    const dataset = checkMapDataset('ConcatDataset', this.datasets[part]);
    return dataset.get(position - (this.cumulativeSizes[part - 1] ?? 0), context);
  }
}

/** The numbers in an iterable or a tensor, as an array. */
export function listNumbers(call: string, name: string, values: Iterable<number> | Tensor): number[] {
  if (values instanceof Tensor && values.dim() === 1) return values.tolist<number[]>();
  if (!(values instanceof Tensor) && typeof values === 'object' && methodOf(values, Symbol.iterator))
    return [...values];
  throw new TypeError(
    `${call}: ${name} must be an array of numbers or a vector, received ${describe(values)}.`,
  );
}

/** The numbers below `length` in the order of `torch.randperm`. */
export function permutation(length: number, generator: Generator | null): Int32Array {
  return scope(() => randperm(length, { generator, dtype: 'int32' }).toTypedArray()) as Int32Array;
}

/** Splits `dataset` at random into parts of the given `lengths`, which are counts or fractions that add up to 1. */
export function randomSplit<Sample>(
  dataset: Indexable<Sample>,
  lengths: readonly number[],
  ...args: Arguments<{ generator?: Generator | null }, ['generator']>
): Subset<Sample>[] {
  const call = 'randomSplit';
  const { generator } = bindArguments<{ generator?: Generator | null }>(call, args, { generator: null });
  const total = checkMapDataset(call, dataset).length;
  const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);

  let counts = listNumbers(call, 'lengths', lengths).map((length) => checkRange(call, 'a length', length));
  if (Math.abs(sum(counts) - 1) < 1e-9) {
    counts = counts.map((fraction) => Math.floor(fraction * total));
    for (let i = 0, left = total - sum(counts); i < left; i++) counts[i % counts.length]++;
  }
  if (sum(counts) !== total || !counts.every(Number.isInteger)) {
    throw new RangeError(
      `${call}: lengths must be counts that add up to ${total}, or fractions that add up to 1, received ${describe(lengths)}.`,
    );
  }
  const order = permutation(total, generator);
  let end = 0;
  return counts.map((count) => new Subset(dataset, order.subarray(end, (end += count))));
}

/** The dataset behind any plain `Subset`s around `dataset`, and what `indices` are in it. */
export function unwrap(dataset: unknown, indices: number[]): [unknown, number[]] {
  if (!(dataset instanceof Subset) || dataset.get !== Subset.prototype.get) return [dataset, indices];
  return unwrap(
    dataset.dataset,
    indices.map((index) => dataset.indices[index]),
  );
}

/** Whether the samples of `dataset` are just rows of tensors, so that a batch needs no call of `get`. */
export function isRows(dataset: unknown): dataset is TensorDataset | Tensor {
  return (
    dataset instanceof Tensor ||
    (dataset instanceof TensorDataset && dataset.get === TensorDataset.prototype.get)
  );
}

/** Gives a copy of the rows at `indices`: the batch that collating them one by one would give. */
export type RowGatherer = (rows: TensorDataset | Tensor, indices: readonly number[]) => Tensor | Tensor[];

/** Gathers one loader's batches. With `pins`, rows on the CPU go into pinned memory. */
export function rowGatherer(pins: boolean): RowGatherer {
  // Reused, because making a typed array costs more than gathering a small batch.
  let staging = new Int32Array();
  return (rows, indices) => {
    if (staging.length !== indices.length) staging = new Int32Array(indices.length);
    staging.set(indices);
    const tensors = rows instanceof Tensor ? [rows] : rows.tensors;
    const copies = tensors.map((tensor) => (pins ? null : copyRows(tensor, staging)));
    const batch = copies.every((copy) => copy instanceof Tensor)
      ? copies
      : scope(() => {
          const select = rowSelector(fromBytes(staging, 'int32', [indices.length]), pins);
          return copies.map((copy, i) => copy ?? select(tensors[i]));
        });
    return rows instanceof Tensor ? batch[0] : batch;
  };
}

/** Selects the rows at `index` of any tensor. The index is copied once to each device. */
function rowSelector(index: Tensor, pins: boolean): (tensor: Tensor) => Tensor {
  const indexOn: Partial<Record<Device, Tensor>> = { cpu: index };
  return (tensor) => {
    const { device } = tensor;
    if (!pins || !isPinnable(tensor)) return tensor.indexSelect(0, (indexOn[device] ??= index.to(device)));
    const out = empty(tensor.shape.with(0, index.numel()), { dtype: tensor.dtype, pinMemory: true });
    return indexSelect(tensor, 0, index, { out });
  };
}
