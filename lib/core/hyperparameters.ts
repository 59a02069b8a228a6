// A constructor's argument, kept as `hparams`, and the part of it that a checkpoint can hold.
import { types } from 'node:util';
import { describe, isArray, isPlainObject } from '../common/values';
import { Tensor } from '../tensor';
import type { State } from './types';

const MAX_DEPTH = 32;

/** A constructor's parameters: the hyperparameters, which may be left out when none is required. */
export type HparamsArgument<Hparams> = object extends Hparams ? [hparams?: Hparams] : [hparams: Hparams];

/** A copy of a constructor's argument, so that tuning one model leaves the caller's object alone. */
export function takeHparams<Hparams extends object>(owner: string, hparams: Hparams | undefined): Hparams {
  if (hparams === undefined || isPlainObject(hparams)) return { ...hparams } as Hparams;
  throw new TypeError(
    `new ${owner}: expected one plain object of hyperparameters, received ${describe(hparams)}. ` +
      'Wrap it, as in { size: 3 }, or give the class a constructor of its own.',
  );
}

/** Returns what `loadFromCheckpoint` got after the path. Anything but an object would spread into stray names. */
export function checkOverrides<T>(call: string, overrides: T): T {
  if (isPlainObject(overrides)) return overrides;
  throw new TypeError(
    `${call}: expected an object of options and hyperparameters, received ${describe(overrides)}.`,
  );
}

/** Splits `hparams` into the entries that are plain data and the names of the others. */
export function savableHparams(hparams: object): { saved: State; dropped: string[] } {
  const entries = Object.entries(hparams).filter(([, value]) => value !== undefined);
  return {
    saved: Object.fromEntries(entries.filter(([, value]) => isData(value, MAX_DEPTH))),
    dropped: entries.filter(([, value]) => !isData(value, MAX_DEPTH)).map(([name]) => name),
  };
}

function isData(value: unknown, depth: number): boolean {
  if (typeof value !== 'object') return typeof value !== 'function' && typeof value !== 'symbol';
  if (value === null || value instanceof Tensor) return true;
  if (depth === 0) return false;
  if (isArray(value)) return value.every((item) => isData(item, depth - 1));
  if (types.isMap(value)) return isData([...value], depth - 1);
  return isPlainObject(value) && isData(Object.values(value), depth - 1);
}
