// A constructor's argument, kept as `hparams`, and the parts of it that go to checkpoints and loggers.
import { types } from 'node:util';
import { checkOptions } from '../common/arguments';
import { MAX_DEPTH } from '../common/tree';
import { describe, isArray, isPlainObject } from '../common/values';
import { isPlaceholder } from '../serialization';
import { MAX_INTEGER_BYTES } from '../serialization/limits';
import { unwritable } from '../serialization/storage';
import { Tensor } from '../tensor';
import type { State } from './types';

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

/** Options of `saveHyperparameters`. */
export interface SaveHyperparametersOptions {
  /** Hyperparameters to leave out of checkpoints and loggers. They stay in `hparams`. */
  ignore?: string | readonly string[] | null;
  /** Send the hyperparameters to the loggers. Default: true. */
  logger?: boolean;
}

/** What `saveHyperparameters` takes: hyperparameters to add or the names of those to save, and then options. */
export type SaveHyperparametersArguments<Hparams> =
  | [hparams?: Partial<Hparams>, options?: SaveHyperparametersOptions]
  | [...names: string[], options: SaveHyperparametersOptions]
  | string[];

interface Owner {
  hparams: object;
}

const OPTION_NAMES = ['ignore', 'logger'];

/** What each module or data module asked of `saveHyperparameters`. */
const wishes = new WeakMap<Owner, { ignored: ReadonlySet<string>; logger: boolean }>();

/** The method of this name, of a module or a data module. */
export function saveHyperparameters(owner: Owner, args: readonly unknown[]): void {
  const call = `${owner.constructor.name}.saveHyperparameters`;
  const given = args.filter((argument) => argument !== undefined);
  const { ignore, logger = true } = takeOptions(call, owner, given);
  const unwanted = [ignore ?? []].flat();
  if (!unwanted.every(isName)) {
    throw new TypeError(`${call}: ignore must be a name or an array of them, received ${describe(ignore)}.`);
  }
  const ignored = new Set(wishes.get(owner)?.ignored);
  if (given.length === 1 && isPlainObject(given[0])) {
    Object.assign(owner.hparams, given[0]);
  } else if (!given.every(isName)) {
    throw new TypeError(
      `${call}: expected one plain object of hyperparameters, or their names, received ${describe(given)}.`,
    );
  } else if (given.length > 0) {
    for (const name of Object.keys(owner.hparams)) ignored.add(name);
    for (const name of given) ignored.delete(name);
  }
  wishes.set(owner, { ignored: new Set([...ignored, ...unwanted]), logger });
}

/** Removes the options from the end of `given`. A lone object holds options only if it has one that is no hyperparameter. */
function takeOptions(call: string, { hparams }: Owner, given: unknown[]): SaveHyperparametersOptions {
  const last = given.at(-1);
  if (!isPlainObject(last)) return {};
  if (given.length === 1) {
    if (!OPTION_NAMES.some((name) => name in last && !(name in hparams))) return {};
    if (Object.keys(last).some((name) => !OPTION_NAMES.includes(name))) {
      throw new TypeError(
        `${call}: ${describe(last, 1)} mixes hyperparameters with the options ignore and logger. ` +
          'Pass two objects: the hyperparameters, then the options or {}.',
      );
    }
  }
  checkOptions(call, last, OPTION_NAMES);
  return given.pop() as SaveHyperparametersOptions;
}

function isName(value: unknown): value is string {
  return typeof value === 'string';
}

/** The hyperparameters of `owner` that are not ignored. */
export function keptHparams(owner: Owner): State {
  const ignored = wishes.get(owner)?.ignored;
  return Object.fromEntries(Object.entries(owner.hparams).filter(([name]) => !ignored?.has(name)));
}

/** Whether the loggers get them. */
export function logsHparams(owner: Owner): boolean {
  return wishes.get(owner)?.logger ?? true;
}

/** Splits `hparams` into the entries that are plain data and the names of the others. */
export function savableHparams(hparams: object): { saved: State; dropped: string[] } {
  const entries = Object.entries(hparams).filter(([, value]) => value !== undefined);
  return {
    saved: Object.fromEntries(entries.filter(([, value]) => isPlainData(value))),
    dropped: entries.filter(([, value]) => !isPlainData(value)).map(([name]) => name),
  };
}

/** Whether a checkpoint can hold `value`. */
export function isPlainData(value: unknown, depth = MAX_DEPTH): boolean {
  if (typeof value === 'bigint') return BigInt.asIntN(8 * MAX_INTEGER_BYTES, value) === value;
  if (typeof value !== 'object') return typeof value !== 'function' && typeof value !== 'symbol';
  if (value instanceof Tensor) return unwritable(value) === undefined;
  if (value === null || isPlaceholder(value)) return true;
  if (depth === 0) return false;
  if (types.isUint8Array(value)) return true;
  if (types.isSet(value)) return areKeys(value);
  if (isArray(value)) return value.every((item) => isPlainData(item, depth - 1));
  if (types.isMap(value)) return areKeys(value.keys()) && isPlainData([...value.values()], depth - 1);
  return isPlainObject(value) && isPlainData(Object.values(value), depth - 1);
}

/** Whether Python can hash each of `keys`. An array among them becomes a tuple. */
function areKeys(keys: Iterable<unknown>): boolean {
  return [...keys].flat().every((key) => key === null || (typeof key !== 'object' && isPlainData(key)));
}
