// What `loadFromCheckpoint` takes after the path: options by position or by name, and hyperparameters.
import { checkOptions, checkPlaceholders, nameArguments } from '../common/arguments';
import { snakeCase } from '../common/names';
import { describe, isPlainObject } from '../common/values';
import type { Device } from '../tensor';
import type { State } from './types';

/** Options of `loadFromCheckpoint`. Any other key replaces the saved hyperparameter of that name. */
export interface LoadFromCheckpointOptions {
  /** The device to put the model on. Default: the CPU. */
  mapLocation?: Device | null;
  /** Only `null`: pass hyperparameters by name instead. */
  hparamsFile?: null;
  /** Refuse missing and unexpected weights. Default: the model's `strictLoading`. */
  strict?: boolean | null;
  /** Changes nothing: loading never runs code. */
  weightsOnly?: boolean | null;
}

/** The options that `order` lists, and the hyperparameters that replace the saved ones. */
export function readLoadArguments(
  call: string,
  args: readonly unknown[],
  order: readonly (keyof LoadFromCheckpointOptions)[],
): LoadFromCheckpointOptions & { overrides: State } {
  const last = args.at(-1);
  const [positional, overrides]: [readonly unknown[], State] = isPlainObject(last)
    ? [args.slice(0, -1), { ...last }]
    : [args, {}];
  const named: State = {};
  for (const name of order) {
    const python = snakeCase(name);
    if (python !== name && python in overrides) checkOptions(call, { [python]: 0 }, order);
    named[name] = overrides[name];
    delete overrides[name];
  }
  const options = nameArguments<LoadFromCheckpointOptions>(call, [...positional, named], order);
  checkPlaceholders(call, options, { hparamsFile: null });
  if (typeof (options.mapLocation ?? '') !== 'string') {
    throw new TypeError(
      `${call}: expected an object of options and hyperparameters, received ${describe(options.mapLocation)}.`,
    );
  }
  return { ...options, overrides };
}
