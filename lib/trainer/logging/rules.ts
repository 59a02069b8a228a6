// Where `log` may be called, and what it records there by default.
import { checkChoice, checkOptions, checkPlaceholders } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import type { LogOptions } from '../../core';
import { HOOKS, type HookName } from '../../core/hook-table';
import { LOG_ORDER } from '../../core/log-arguments';

/** The options that hold for every value logged under one name. */
export type LogSettings = {
  [Name in 'progBar' | 'logger' | 'onStep' | 'onEpoch' | 'reduceFx' | 'syncDist']: NonNullable<
    LogOptions[Name]
  >;
};

/** Returns the option `batchSize` of `log(name)`, which may differ from call to call. */
export function checkBatchSize(name: string, size: unknown): number {
  if (typeof size === 'number' && size >= 0 && size < Infinity) return size;
  throw new TypeError(`log('${name}'): batchSize must be a number from 0 up, received ${describe(size)}.`);
}

/** Checks the options of `log(name)` in `hook` and fills in that hook's defaults. */
export function logSettings(name: string, hook: string, options: LogOptions): LogSettings {
  const call = `log('${name}')`;
  checkOptions(call, options, LOG_ORDER);
  checkPlaceholders(call, options, { enableGraph: false, syncDistGroup: null });
  const rule = HOOKS[hook as HookName]?.log;
  if (!rule) {
    throw new MisconfigurationError(
      `${call} cannot be called in ${hook}. Log from a step, batch or epoch hook, or call logger.logMetrics directly.`,
    );
  }
  const [onStep, onEpoch] = [options.onStep ?? rule === 'step', options.onEpoch ?? rule !== 'step'];
  if (rule === 'epochOnly' ? onStep || !onEpoch : !onStep && !onEpoch) {
    throw new MisconfigurationError(
      `${call}: onStep: ${onStep} with onEpoch: ${onEpoch} cannot be recorded in ${hook}. Leave both out.`,
    );
  }
  return {
    onStep,
    onEpoch,
    progBar: options.progBar ?? false,
    logger: options.logger ?? true,
    reduceFx: checkChoice(call, 'reduceFx', options.reduceFx ?? 'mean', ['mean', 'sum', 'max', 'min']),
    syncDist: Boolean(options.syncDist && !options.rankZeroOnly),
  };
}
