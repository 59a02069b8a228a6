// The parameters of `log` and `logDict` after their values, in Lightning's order.
import { nameArguments, type Arguments } from '../common/arguments';
import type { LogOptions } from './step-output';

const SHARED = [
  'progBar',
  'logger',
  'onStep',
  'onEpoch',
  'reduceFx',
  'enableGraph',
  'syncDist',
  'syncDistGroup',
  'addDataloaderIdx',
  'batchSize',
] as const;

/** Those of `log`. */
export const LOG_ORDER = [...SHARED, 'metricAttribute', 'rankZeroOnly'] as const;

/** Those of `logDict`. */
export const LOG_DICT_ORDER = [...SHARED, 'rankZeroOnly'] as const;

/** What follows the value in `log`. */
export type LogArguments = Arguments<LogOptions, typeof LOG_ORDER>;

/** What follows the values in `logDict`. */
export type LogDictArguments = Arguments<LogOptions, typeof LOG_DICT_ORDER>;

/** The options that `args` give. A lone object is passed on as it is, and checked once for each name. */
export function logOptions(
  call: string,
  args: readonly unknown[],
  order: readonly (keyof LogOptions)[],
): LogOptions | undefined {
  if (args.length < 2 && typeof args[0] !== 'boolean') return args[0] ?? undefined;
  return nameArguments<LogOptions>(call, args, order);
}
