// Steps the learning-rate schedulers that are due.
import { MisconfigurationError } from '../../common/errors';
import { warn } from '../../common/warn';
import type { LRSchedulerConfig } from '../../core';
import type { Context } from '../context';
import { wait, type Task } from '../task';

type Interval = LRSchedulerConfig['interval'];

function isDue({ progress, module }: Context, config: LRSchedulerConfig, interval: Interval): boolean {
  if (config.interval !== interval || !module.automaticOptimization) return false;
  if (interval === 'epoch') return (progress.epoch + 1) % config.frequency === 0;
  return !progress.isAccumulating && progress.batches % config.frequency === 0;
}

/** Steps those that follow a fixed schedule. It comes right after the optimizer's step. */
export function stepSchedulers(context: Context, interval: Interval): void {
  for (const config of context.schedulers) {
    if (config.reduceOnPlateau || !isDue(context, config, interval)) continue;
    context.hooks.callModuleSync('lrSchedulerStep', config.scheduler, undefined);
  }
}

/** Steps those that follow a metric. It comes after validation. */
export function* stepPlateauSchedulers(context: Context, interval: Interval): Task {
  for (const config of context.schedulers) {
    if (!config.reduceOnPlateau || !isDue(context, config, interval)) continue;
    const metrics = context.logbook.published.callback;
    const monitor = config.monitor ?? '';
    // Rank 0's value, or the ranks' learning rates could part.
    const value = yield* wait(
      context.strategy.broadcast(Object.hasOwn(metrics, monitor) ? metrics[monitor] : null),
    );
    if (value !== null) {
      context.hooks.callModuleSync('lrSchedulerStep', config.scheduler, value);
      continue;
    }
    const problem =
      `${config.scheduler.constructor.name} monitors '${monitor}', which has not been logged. Call ` +
      `this.log('${monitor}', value) in a step, or monitor one of: ${Object.keys(metrics).join(', ') || '(none)'}.`;
    if (config.strict) throw new MisconfigurationError(problem);
    warn(problem);
  }
}
