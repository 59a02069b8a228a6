// Reads the many shapes that `configureOptimizers` may return.
import { checkChoice, checkOptions } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { describe, isArray, isPlainObject } from '../../common/values';
import { warn } from '../../common/warn';
import type { LightningModule, LRSchedulerConfig } from '../../core';
import { Optimizer } from '../../optim';
import { ReduceLROnPlateau } from '../../optim/lr-scheduler/plateau';
import { AccumulationWindow } from './accumulation';

const SCHEDULER_KEYS = ['scheduler', 'interval', 'frequency', 'reduceOnPlateau', 'monitor', 'strict', 'name'];

/** A module's optimizers and schedulers, and what carries over from one of their steps to the next. */
export class OptimizerSet {
  /** Each optimizer's accumulation window. */
  readonly windows: readonly AccumulationWindow[];
  /** What the last split of truncated BPTT returned as `hiddens`, detached. */
  hiddens: unknown = null;

  constructor(
    readonly optimizers: readonly Optimizer[],
    readonly schedulers: LRSchedulerConfig[],
  ) {
    this.windows = optimizers.map(() => new AccumulationWindow());
  }
}

/** Checks what `module.configureOptimizers()` gave. */
export function readOptimizers(module: LightningModule, returned: unknown): OptimizerSet {
  const call = `${module.constructor.name}.configureOptimizers`;
  if (returned === null) {
    warn(`${call} returned null, so this fit has no optimizer and changes no weight.`);
    return new OptimizerSet([], []);
  }
  const isPair = isArray(returned) && returned.length <= 2 && isArray(returned[0]);
  const [items, separate = []] = isPair ? (returned as unknown[][]) : [[returned].flat()];
  const specs = items.map((item) => (isPlainObject(item) ? item : { optimizer: item }));
  for (const spec of specs) checkOptions(call, spec, ['optimizer', 'lrScheduler', 'monitor']);

  const optimizers = specs.map(({ optimizer }) => optimizer);
  if (
    optimizers.length === 0 ||
    !optimizers.every((optimizer): optimizer is Optimizer => optimizer instanceof Optimizer)
  ) {
    throw new MisconfigurationError(
      `${call} returned ${describe(returned)}. Return an optimizer, { optimizer, lrScheduler }, ` +
        'an array of either, or [optimizers, schedulers].',
    );
  }
  if (optimizers.length > 1 && module.automaticOptimization && (module.trainingStep?.length ?? 0) < 3) {
    throw new MisconfigurationError(
      `${call} returned ${optimizers.length} optimizers. Either set automaticOptimization = false and step them ` +
        'yourself, or declare trainingStep(batch, batchIdx, optimizerIdx) to be called once for each.',
    );
  }
  const schedulers = [
    ...[separate].flat().map((spec) => readScheduler(call, spec, undefined)),
    ...specs.flatMap(({ lrScheduler, monitor }) =>
      lrScheduler ? [readScheduler(call, lrScheduler, monitor)] : [],
    ),
  ];
  for (const { scheduler, reduceOnPlateau, monitor } of schedulers) {
    const name = scheduler.constructor.name;
    if (!optimizers.includes(scheduler.optimizer)) {
      throw new MisconfigurationError(
        `${call}: the ${name} belongs to an optimizer that was not returned. Return both.`,
      );
    }
    if (reduceOnPlateau && !monitor && module.automaticOptimization) {
      throw new MisconfigurationError(
        `${call}: ${name} needs a metric to follow. Return { optimizer, lrScheduler: { scheduler, monitor: 'val_loss' } }.`,
      );
    }
  }
  return new OptimizerSet(optimizers, schedulers);
}

function readScheduler(call: string, spec: unknown, monitor: unknown): LRSchedulerConfig {
  const options = isPlainObject(spec) ? spec : { scheduler: spec };
  checkOptions(call, options, SCHEDULER_KEYS);
  const { scheduler, frequency = 1, ...given } = options as Partial<LRSchedulerConfig>;
  if (typeof scheduler?.stateDict !== 'function' || scheduler instanceof Optimizer) {
    throw new MisconfigurationError(
      `${call}: expected a scheduler from optim.lrScheduler, received ${describe(scheduler)}.`,
    );
  }
  if (!Number.isInteger(frequency) || frequency < 1) {
    throw new MisconfigurationError(
      `${call}: frequency must be a whole number from 1 up, received ${describe(frequency)}.`,
    );
  }
  return {
    scheduler,
    frequency,
    interval: checkChoice(call, 'interval', given.interval ?? 'epoch', ['epoch', 'step']),
    reduceOnPlateau: given.reduceOnPlateau ?? scheduler instanceof ReduceLROnPlateau,
    monitor: given.monitor ?? (monitor as string | undefined),
    strict: given.strict ?? true,
    name: given.name,
  };
}
