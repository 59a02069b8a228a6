// Steps the learning-rate schedulers that are due.
import { MisconfigurationError } from '../../common/errors';
import { wait, type Task } from '../../common/task';
import { warn } from '../../common/warn';
import type { Collectives, LRSchedulerConfig } from '../../core';
import type { Hooks } from '../hooks';
import type { Logbook } from '../logging/logbook';
import type { Progress } from '../state/progress';

type Interval = LRSchedulerConfig['interval'];

/** The schedulers of one `fit`. Callbacks may replace the items of `configs`. */
export class Schedulers {
  constructor(
    private readonly configs: readonly LRSchedulerConfig[],
    private readonly parts: {
      hooks: Hooks;
      progress: Readonly<Progress>;
      logbook: Logbook;
      strategy: Collectives;
    },
  ) {}

  /** Steps those that follow a fixed schedule. It comes right after the optimizer's step. */
  step(interval: Interval): void {
    for (const config of this.configs) {
      if (config.reduceOnPlateau || !this.#isDue(config, interval)) continue;
      this.parts.hooks.callModuleSync('lrSchedulerStep', config.scheduler, undefined);
    }
  }

  /** Steps those that follow a metric. It comes after validation. */
  *stepOnPlateau(interval: Interval): Task {
    const { hooks, logbook, strategy } = this.parts;
    for (const config of this.configs) {
      if (!config.reduceOnPlateau || !this.#isDue(config, interval)) continue;
      const metrics = logbook.published.callback;
      const monitor = config.monitor ?? '';
      // Every rank takes rank 0's value, so that their learning rates stay equal.
      const value = yield* wait(
        strategy.broadcast(Object.hasOwn(metrics, monitor) ? metrics[monitor] : null),
      );
      if (value !== null) {
        hooks.callModuleSync('lrSchedulerStep', config.scheduler, value);
        continue;
      }
      const problem =
        `${config.scheduler.constructor.name} monitors '${monitor}', which has not been logged. Call ` +
        `this.log('${monitor}', value) in a step, or monitor one of: ${Object.keys(metrics).join(', ') || '(none)'}.`;
      if (config.strict) throw new MisconfigurationError(problem);
      warn(problem);
    }
  }

  #isDue(config: LRSchedulerConfig, interval: Interval): boolean {
    const { hooks, progress } = this.parts;
    if (config.interval !== interval || !hooks.module.automaticOptimization) return false;
    if (interval === 'epoch') return (progress.epoch + 1) % config.frequency === 0;
    // `loggerStep` counts the run's earlier windows, however many optimizers each has stepped.
    return progress.hasStepped && (progress.loggerStep + 1) % config.frequency === 0;
  }
}
