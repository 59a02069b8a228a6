// Reads the options of `new Fabric`.
import { checkOptions } from '../common/arguments';
import { describe } from '../common/values';
import { Logger, type Nullable } from '../core';
import type { Strategy } from '../strategies';
import { choose, type HardwareOptions } from '../strategies/connector';
import { warnOfLauncherMismatch } from '../strategies/launcher-mismatch';

const CALL = 'new Fabric';
const NAMES = [
  'accelerator',
  'strategy',
  'devices',
  'numNodes',
  'precision',
  'plugins',
  'callbacks',
  'loggers',
];

/** Options of {@link Fabric}. Those that concern hardware mean what they mean for a Trainer. */
export interface FabricOptions extends Nullable<HardwareOptions> {
  /** Objects of any class, whose methods `call` runs by name. */
  callbacks?: object | readonly object[] | null | undefined;
  /** Where `log` and `logDict` send their values. Default: nowhere. */
  loggers?: Logger | readonly Logger[] | null | undefined;
}

/** Accelerators and strategies, a user's too, open their errors with `new Trainer`, which is replaced here. */
function chooseStrategy(options: FabricOptions): Strategy {
  try {
    const { strategy, setup } = choose(options, process.env);
    strategy.configure(setup);
    return strategy;
  } catch (error) {
    if (error instanceof Error) {
      error.message = error.message.replace('new Trainer:', `${CALL}:`);
      error.stack = error.stack?.replace('new Trainer:', `${CALL}:`);
    }
    throw error;
  }
}

function listOf<T>(name: string, kind: string, given: unknown, fits: (item: unknown) => boolean): T[] {
  const items = [given ?? []].flat();
  const wrong = items.findIndex((item) => !fits(item));
  if (wrong < 0) return items as T[];
  throw new TypeError(`${CALL}: ${name} takes ${kind}, received ${describe(items[wrong])}.`);
}

/** What the options select. It touches no hardware and starts nothing. */
export function readOptions(options: FabricOptions): {
  strategy: Strategy;
  callbacks: object[];
  loggers: Logger[];
} {
  checkOptions(CALL, options, NAMES);
  const callbacks = listOf<object>(
    'callbacks',
    'objects',
    options.callbacks,
    (item) => typeof item === 'object' && item !== null,
  );
  const loggers = listOf<Logger>(
    'loggers',
    'instances of Logger',
    options.loggers,
    (item) => item instanceof Logger,
  );
  const strategy = chooseStrategy(options);
  warnOfLauncherMismatch(strategy, options, CALL);
  return { strategy, callbacks, loggers };
}
