// Work and messages for one process of a job, in code that has no Trainer or Fabric at hand.
import { debuglog } from 'node:util';
import { checkFunction } from '../common/arguments';
import { isPlainObject } from '../common/values';
import { warn } from '../common/warn';
import { currentWorld } from '../distributed';
import { isRankZero } from '../loggers/rank';

/** Before the ranks have joined, the launcher's variables tell. */
function isGlobalZero(): boolean {
  const world = currentWorld();
  return world && world.group.size() > 1 ? world.group.rank() === 0 : isRankZero();
}

/** A function that calls `fn` on rank 0, and gives `otherwise` on the other ranks. It also decorates a method. */
export function rankZeroOnly<This, Args extends unknown[], Result>(
  fn: (this: This, ...args: Args) => Result,
  context?: ClassMethodDecoratorContext,
): (this: This, ...args: Args) => Result | undefined;
export function rankZeroOnly<This, Args extends unknown[], Result>(
  fn: (this: This, ...args: Args) => Result,
  otherwise: Result,
): (this: This, ...args: Args) => Result;
export function rankZeroOnly(
  fn: (...args: unknown[]) => unknown,
  otherwise?: unknown,
): (...args: unknown[]) => unknown {
  checkFunction('rankZeroOnly', 'fn', fn);
  const isDecorator = isPlainObject(otherwise) && typeof otherwise.addInitializer === 'function';
  return function (this: unknown, ...args): unknown {
    if (isGlobalZero()) return fn.apply(this, args);
    return isDecorator ? undefined : otherwise;
  };
}

/** Prints on rank 0. */
export function rankZeroInfo(...values: unknown[]): void {
  if (isGlobalZero()) console.log(...values);
}

/** Writes to standard error on rank 0, if `NODE_DEBUG` names `fulmen`. */
export function rankZeroDebug(message: string, ...values: unknown[]): void {
  if (isGlobalZero()) debuglog('fulmen')(message, ...values);
}

/** Emits a process warning on rank 0. */
export function rankZeroWarn(message: string): void {
  if (isGlobalZero()) warn(message);
}

/** Emits a `DeprecationWarning` on rank 0. */
export function rankZeroDeprecation(message: string): void {
  if (isGlobalZero()) process.emitWarning(message, 'DeprecationWarning');
}

/** `message` behind `[rank: n]`, if there is a rank. */
export function rankPrefixedMessage(message: string, rank?: number | null): string {
  return rank == null ? message : `[rank: ${rank}] ${message}`;
}
