// Turns what users log into what files and servers take: numbers for metrics, plain data for hyperparameters.
import { types } from 'node:util';
import { readLater } from '../capture';
import { isContainer, mapChildren, MAX_DEPTH } from '../common/tree';
import { describe, isPlainObject } from '../common/values';
import { isPlaceholder } from '../serialization';
import { Float, Tensor } from '../tensor';

/** A metric's value, as a logger's own methods take it. */
export type MetricValue = number | Tensor;

function checkValue(call: string, name: string, value: unknown): MetricValue {
  if (typeof value === 'number' || (value instanceof Tensor && value.numel() === 1)) return value;
  throw new TypeError(
    `${call}: ${describe(name)} must be a number or a tensor of one element, received ${describe(value)}.`,
  );
}

/** The number in `value`. `call` and `name` word the error for anything else. */
export function toNumber(call: string, name: string, value: unknown): number {
  const checked = checkValue(call, name, value);
  return typeof checked === 'number' ? checked : Number(checked.item());
}

/** Checks that `step` is a whole number. */
export function checkStep(call: string, step: number): number {
  if (Number.isSafeInteger(step)) return step;
  throw new TypeError(`${call}: the step must be a whole number, received ${describe(step)}.`);
}

function checkedEntries(call: string, metrics: unknown): [string, MetricValue][] {
  if (!isPlainObject(metrics))
    throw new TypeError(`${call}: expected an object of metrics, received ${describe(metrics)}.`);
  return Object.entries(metrics).map(([name, value]) => [name, checkValue(call, name, value)]);
}

/** Gives `use` the metrics as numbers: at once, or in a compiled step when it has computed them. */
export function readMetrics(
  call: string,
  metrics: unknown,
  use: (numbers: Record<string, number>) => void,
): void {
  const numbers: [string, number][] = [];
  for (const [name, value] of checkedEntries(call, metrics))
    readLater(value, (number) => numbers.push([name, number]));
  readLater(0, () => use(Object.fromEntries(numbers)));
}

/** The metrics as numbers, each name behind `prefix` and a hyphen if there is a prefix. */
export function metricEntries(call: string, metrics: unknown, prefix: string): [string, number][] {
  return checkedEntries(call, metrics).map(([name, value]) => [
    prefix ? `${prefix}-${name}` : name,
    toNumber(call, name, value),
  ]);
}

/** The hyperparameters as JSON could hold them. A module, a function or a cycle becomes a description. */
export function plainHyperparams(call: string, params: unknown): Record<string, unknown> {
  if (isPlainObject(params)) return plain(params, []) as Record<string, unknown>;
  throw new TypeError(`${call}: expected an object of hyperparameters, received ${describe(params)}.`);
}

function plain(value: unknown, parents: readonly object[]): unknown {
  if (typeof value === 'function' || typeof value === 'symbol') return describe(value);
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (typeof value !== 'object' || value === null) return value ?? null;
  if (value instanceof Float) return value.value;
  if (value instanceof Tensor && value.numel() === 1) return value.item();
  if (isPlaceholder(value)) return `<${value.$python}>`;
  if (types.isDate(value)) return value.toJSON();
  if (parents.includes(value) || parents.length >= MAX_DEPTH) return describe(value, 0);
  const node = asJsonContainer(value);
  return isContainer(node)
    ? mapChildren(node, (child) => plain(child, [...parents, value]))
    : describe(value);
}

/** A Set as an array, and a Map as an object. */
function asJsonContainer(value: object): object {
  if (types.isSet(value)) return [...value];
  return types.isMap(value)
    ? Object.fromEntries([...value].map(([key, item]) => [String(key), item]))
    : value;
}

/** `{ a: { b: 1 }, c: [2] }` as `a/b` = 1 and `c` = '[2]', for back ends that take only a flat list. */
export function flatten(params: Record<string, unknown>, prefix = ''): [string, number | boolean | string][] {
  return Object.entries(params).flatMap(([key, value]): [string, number | boolean | string][] => {
    if (isPlainObject(value)) return flatten(value, `${prefix}${key}/`);
    const isScalar = typeof value === 'number' || typeof value === 'boolean' || typeof value === 'string';
    return [[prefix + key, isScalar ? value : JSON.stringify(value)]];
  });
}
