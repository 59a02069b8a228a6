// What spawned ranks have in place of the loggers of rank 0.
import { Logger } from '../core';
import { builtInName, registerBuiltIns } from '../serialization/built-ins';

/** Stands for a user's logger on the ranks where it is never called, so that the logger itself need not travel. */
class AbsentLogger extends Logger {
  readonly version = 0;

  constructor(readonly name: string) {
    super();
  }

  logMetrics(): void {}

  logHyperparams(): void {}
}

registerBuiltIns('loggers', { AbsentLogger });

/** A built-in logger goes itself, because a step may use its own members, which write nothing there. */
export function loggerForOtherRanks(logger: Logger): Logger {
  return builtInName(logger.constructor) ? logger : new AbsentLogger(logger.name);
}
