// The default collation: a list of samples becomes one sample's structure, with a tensor for each numeric field.
import { bindArguments, type Arguments } from '../common/arguments';
import { suggest } from '../common/names';
import { product } from '../common/shapes';
import { MAX_DEPTH } from '../common/tree';
import { describe, isArray, isPlainObject } from '../common/values';
import {
  backendOf,
  dtypeOfScalar,
  empty,
  kernels,
  MAX_DIMENSIONS,
  scope,
  stack,
  Tensor,
  tensor,
  type DType,
} from '../tensor';
import { firstElement, firstMisfit, isElement, isPacked, misfitMessage, vectorOf } from './numbers';
import type { Element } from './numbers';

/** A setting for each field, shaped like a sample. One value covers everything below it; `null` sets nothing. */
export type PerField<T> =
  T | null | undefined | readonly PerField<T>[] | { readonly [field: string]: PerField<T> };

/** The options of {@link defaultCollate}. */
export interface CollateOptions {
  /** The dtype of each field, as in `{ label: 'int64' }` or `[null, 'int64']`. */
  dtypes?: PerField<DType>;
  /** The value with which each field of sequences is padded to the batch's longest, as in `{ tokens: 0 }`. */
  padding?: PerField<number>;
}

type Numbers = Element | Tensor | NodeJS.TypedArray | readonly Numbers[];

type CollatedField<Field> = [Field] extends [Element | Tensor | NodeJS.TypedArray]
  ? Tensor
  : [Field] extends [readonly Exclude<Numbers, Tensor | NodeJS.TypedArray>[]]
    ? [Field] extends [readonly (Tensor | NodeJS.TypedArray)[]]
      ? Collated<Field>
      : Tensor
    : Collated<Field>;

/** The batch that {@link defaultCollate} makes of samples of type `Sample`. */
export type Collated<Sample> = unknown extends Sample
  ? Sample
  : [Sample] extends [Element | Tensor | NodeJS.TypedArray]
    ? Tensor
    : [Sample] extends [string | Date]
      ? Sample[]
      : { -readonly [Key in keyof Sample]: CollatedField<Sample[Key]> };

/** What errors call the collation and its samples. */
export interface Naming {
  call: string;
  /** The number by which each sample is known, if not by its place in the batch. */
  indices?: readonly number[] | null;
}

/** A field of the samples, with its settings. */
interface Field extends CollateOptions {
  naming: Naming;
  path: string;
  depth: number;
  /** Whether tensors are stacked straight into pinned memory. */
  pins?: boolean;
}

function fail({ naming, path }: Field, position: number, problem: string): never {
  const sample = `sample ${naming.indices?.[position] ?? position}`;
  throw new TypeError(`${naming.call}: ${path ? `field '${path}' of ${sample}` : sample} ${problem}`);
}

function mismatch(field: Field, position: number, value: unknown, first: unknown): never {
  if (value == null)
    fail(field, position, `is ${String(value)}. Fill it in, leave the sample out, or pass a collateFn.`);
  fail(
    field,
    position,
    `is ${describe(value)}, unlike the batch's first: ${describe(first)}. Make the samples alike, or pass a collateFn.`,
  );
}

function ragged(
  field: Field,
  position: number,
  shape: readonly number[],
  expected: readonly number[],
): never {
  fail(
    field,
    position,
    `has shape [${shape.join(', ')}], where the batch has [${expected.join(', ')}]. Pad it with the padding option, or pass a collateFn.`,
  );
}

const isNested = (setting: unknown): setting is Record<string, never> =>
  typeof setting === 'object' && setting !== null;

/** The field `key` of `parent`, whose fields are `keys`. */
function childOf(parent: Field, key: string, keys: readonly string[], path: string): Field {
  const setting = <Name extends keyof CollateOptions>(name: Name): Field[Name] => {
    const value = parent[name];
    if (!isNested(value)) return value;
    const unknown = key === keys[0] && Object.keys(value).find((known) => !keys.includes(known));
    if (unknown) fail(parent, 0, `has no field '${unknown}', which ${name} names. ${suggest(unknown, keys)}`);
    return Object.hasOwn(value, key) ? value[key] : undefined;
  };
  return {
    naming: parent.naming,
    path,
    depth: parent.depth + 1,
    pins: parent.pins,
    dtypes: setting('dtypes'),
    padding: setting('padding'),
  };
}

/** The settings of a field that becomes one tensor. */
function leafSettings(field: Field): { dtype: DType | undefined; padding: number | undefined } {
  for (const name of ['dtypes', 'padding'] as const) {
    if (isNested(field[name]))
      fail(field, 0, `becomes one tensor, but ${name} gives it ${describe(field[name])}.`);
  }
  return { dtype: (field.dtypes ?? undefined) as DType, padding: (field.padding ?? undefined) as number };
}

/** Numbers, or equally deep arrays of them. `example` is one of the numbers. */
function collateNumbers(values: readonly unknown[], example: Element, field: Field): Tensor {
  const { dtype = dtypeOfScalar(example), padding } = leafSettings(field);
  const lengthOf = (value: unknown): number => (isArray(value) ? value.length : 0);
  const shapeOf = (value: unknown, room = MAX_DIMENSIONS): number[] =>
    isArray(value) && room > 0 ? [value.length, ...shapeOf(value[0], room - 1)] : [];
  const model =
    padding === undefined ? values[0] : values.reduce((a, b) => (lengthOf(b) > lengthOf(a) ? b : a));
  const shape = shapeOf(model);
  const size = product(shape);

  const flat: Element[] = [];
  values.forEach((value, position) => {
    const visit = (item: unknown, depth: number): void => {
      if (depth === shape.length) {
        const alike = field.dtypes ? isElement(item) : typeof item === typeof example;
        return alike ? void flat.push(item as Element) : mismatch(field, position, item, example);
      }
      if (!isArray(item)) mismatch(field, position, item, model);
      if (item.length !== shape[depth] && (depth > 0 || padding === undefined)) {
        ragged(field, position, [...shape.slice(0, depth), ...shapeOf(item)], shape);
      }
      for (const inner of item) visit(inner, depth + 1);
    };
    visit(value, 0);
    while (flat.length < (position + 1) * size) flat.push(padding ?? 0);
  });

  const misfit = firstMisfit(flat, dtype, field.dtypes != null);
  if (misfit >= 0) fail(field, Math.floor(misfit / size), misfitMessage(flat[misfit], dtype));
  return scope(() => vectorOf(flat, dtype).view([values.length, ...shape]));
}

/** A batch of one field in the dtype that was asked for, unless that would change a whole number. */
function convert(batch: Tensor, field: Field): Tensor {
  const { dtype } = leafSettings(field);
  if (dtype === undefined || dtype === batch.dtype) return batch;
  const converted = batch.to(dtype);
  const inexact = (value: Tensor): boolean => value.isFloatingPoint() || value.isComplex();
  if (inexact(batch) && inexact(converted)) return converted;

  // Unsigned and signed values can wrap there and back, so the sign is compared too.
  const changed = converted
    .to(batch.dtype)
    .ne(batch)
    .logicalOr(converted.lt(0).ne(batch.lt(0)))
    .reshape(-1);
  if (!changed.any().item()) return converted;
  const misfit = changed.to('uint8').argmax().item();
  const value = batch
    .reshape(-1)
    .select(0, misfit)
    .item({ bigint: !inexact(batch) });
  fail(field, Math.floor((misfit * batch.shape[0]) / batch.numel()), misfitMessage(value, dtype));
}

/** Whether a copy of `tensor` can be made in pinned memory. */
export function isPinnable(tensor: Tensor): boolean {
  return backendOf(tensor.device).isHost && !tensor.isSparse && !tensor.requiresGrad;
}

/** Tensors or typed arrays. */
function collatePacked(values: readonly unknown[], field: Field): Tensor {
  const tensors = values.map((value, position) => {
    if (!isPacked(value)) mismatch(field, position, value, values[0]);
    return value instanceof Tensor ? value : tensor(value);
  });
  const { shape, dtype } = tensors[0];
  const padding = shape.length > 0 ? leafSettings(field).padding : undefined;
  tensors.forEach((item, position) => {
    const own = item.shape;
    if (item.dtype !== dtype) mismatch(field, position, item, tensors[0]);
    if (
      own.length !== shape.length ||
      own.some((size, d) => size !== shape[d] && (d > 0 || padding === undefined))
    ) {
      ragged(field, position, own, shape);
    }
  });
  if (padding === undefined) {
    const pins = field.pins && tensors.every(isPinnable);
    const out = pins ? empty([tensors.length, ...shape], { dtype, pinMemory: true }) : undefined;
    return convert(stack(tensors, { out }), field);
  }
  const converted = tensors.map((item) => convert(item.unsqueeze(0), field).squeeze(0));
  if (firstMisfit([padding], converted[0].dtype) >= 0) {
    fail(field, 0, `has padding that ${misfitMessage(padding, converted[0].dtype)}`);
  }
  return kernels.padSequence(converted, true, padding);
}

function collateRecords(values: readonly unknown[], field: Field): unknown {
  const first = values[0] as Record<string, unknown>;
  const keys = Object.keys(first);
  values.forEach((value, position) => {
    const alike = typeof value === 'object' && value !== null && isArray(value) === isArray(first);
    if (!alike || Object.keys(value).length > keys.length) mismatch(field, position, value, first);
  });
  const columns = keys.map((key) => {
    const path = isArray(first) ? `${field.path}[${key}]` : field.path ? `${field.path}.${key}` : key;
    const column = values.map((value) => (value as typeof first)[key]);
    return collateField(column, childOf(field, key, keys, path));
  });
  return isArray(first) ? columns : Object.fromEntries(keys.map((key, i) => [key, columns[i]]));
}

/** One of the numbers in a field of arrays, if that is what the field holds. */
function exampleIn(values: readonly unknown[]): Element | undefined {
  for (const value of values) {
    const element = firstElement(value, MAX_DIMENSIONS);
    if (element !== null) return element;
  }
  return 0;
}

function collateField(values: readonly unknown[], field: Field): unknown {
  const [first] = values;
  if (field.depth > MAX_DEPTH)
    fail({ ...field, path: '' }, 0, `is nested more than ${MAX_DEPTH} deep, or holds itself.`);
  if (isElement(first)) return collateNumbers(values, first, field);
  if (isPacked(first)) return scope(() => collatePacked(values, field));
  if (isArray(first)) {
    // A sample that is an array is a tuple of fields, as in `[x, y]`, unless it is a sequence to pad.
    const isTuple = isArray(field.dtypes) || (field.depth === 0 && typeof field.padding !== 'number');
    const example = isTuple ? undefined : exampleIn(values);
    if (example !== undefined) return collateNumbers(values, example, field);
    if (isTuple || !first.every((item) => typeof item === 'string')) return collateRecords(values, field);
  } else if (isPlainObject(first) || (typeof first === 'object' && first && Object.keys(first).length > 0)) {
    return collateRecords(values, field);
  }
  // Text, lists of words, dates and the like have no tensor form, and pass through as an array.
  values.forEach((value, position) => {
    if (value == null || typeof value !== typeof first) mismatch(field, position, value, first);
  });
  return [...values];
}

/** {@link defaultCollate}, for a caller that has its own name in errors. */
export function collate(
  samples: readonly unknown[],
  { dtypes, padding, pins }: CollateOptions & Pick<Field, 'pins'>,
  naming: Naming,
): unknown {
  return collateField(samples, { naming, path: '', depth: 0, dtypes, padding, pins });
}

/** Applies `dtypes` to a batch that was gathered whole, as {@link collate} would have. */
export function convertRows(batch: Tensor | Tensor[], dtypes: PerField<DType>, naming: Naming): unknown {
  const root: Field = { naming, path: '', depth: 0, dtypes };
  if (batch instanceof Tensor) return convert(batch, root);
  const keys = Object.keys(batch);
  return batch.map((column, i) => convert(column, childOf(root, keys[i], keys, `[${i}]`)));
}

/**
 * Joins `samples` into a batch. Tensors and typed arrays are stacked; numbers, and arrays of them inside a
 * sample, become tensors; objects and tuples are collated field by field; strings pass through as an array.
 */
export function defaultCollate<Sample>(
  samples: readonly Sample[],
  ...args: Arguments<CollateOptions, []>
): Collated<Sample> {
  const call = 'defaultCollate';
  const options = bindArguments<CollateOptions>(call, args, { dtypes: null, padding: null });
  if (!isArray(samples) || samples.length === 0) {
    throw new TypeError(`${call}: expected an array of one or more samples, received ${describe(samples)}.`);
  }
  return collate(samples, options, { call }) as Collated<Sample>;
}
