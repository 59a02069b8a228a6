// Logs learning rates, under Lightning's names.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { Callback, type Awaitable, type LRSchedulerConfig, type Metrics, type TrainerView } from '../core';
import type { Optimizer, ParamGroup } from '../optim';
import { isLoggingStep, requireLogger, sendMetrics } from './logging';

type Interval = LRSchedulerConfig['interval'];

/** Options of {@link LearningRateMonitor}. */
export interface LearningRateMonitorOptions {
  /** Log all rates at this interval. Default: each at its scheduler's, and one with no scheduler at both. */
  loggingInterval?: Interval | null;
  /** Also log the momentum, or the first beta. Default: false. */
  logMomentum?: boolean;
  /** Also log the weight decay. Default: false. */
  logWeightDecay?: boolean;
}

/**
 * Logs each parameter group's rate as `lr-Adam`, `lr-Adam-1` for a second Adam, and `lr-Adam/pg1` with several
 * groups. A scheduler's or a group's `name` takes the place of those parts.
 */
export class LearningRateMonitor extends Callback {
  /** The rates that this run has logged, by name. */
  lrs: Record<string, number[]> = {};
  private readonly options: Required<LearningRateMonitorOptions>;

  constructor(
    ...args: Arguments<LearningRateMonitorOptions, ['loggingInterval', 'logMomentum', 'logWeightDecay']>
  ) {
    super();
    const call = `new ${new.target.name}`;
    const defaults = { loggingInterval: null, logMomentum: false, logWeightDecay: false };
    this.options = bindArguments<LearningRateMonitorOptions>(call, args, defaults);
    checkChoice(call, 'loggingInterval', this.options.loggingInterval ?? 'step', ['step', 'epoch']);
  }

  override onTrainStart(trainer: TrainerView): void {
    requireLogger(this, trainer);
    this.lrs = {};
  }

  override onTrainEpochStart(trainer: TrainerView): Awaitable<void> {
    if (this.options.loggingInterval !== 'step') return this.record(trainer, 'epoch');
  }

  override onTrainBatchStart(trainer: TrainerView): Awaitable<void> {
    if (this.options.loggingInterval !== 'epoch' && isLoggingStep(trainer))
      return this.record(trainer, 'step');
  }

  private record(trainer: TrainerView, now: Interval): Promise<void> {
    const { loggingInterval, logMomentum, logWeightDecay } = this.options;
    const metrics: Metrics = {};
    for (const { name: prefix, optimizer, interval = now } of namedOptimizers(trainer)) {
      if (!loggingInterval && interval !== now) continue;
      for (const [name, group] of namedGroups(prefix, optimizer.paramGroups)) {
        metrics[name] = group.lr;
        this.historyOf(name, prefix).push(group.lr);
        const [beta] = (group.betas ?? []) as number[];
        if (logMomentum) metrics[`${name}-momentum`] = Number(beta ?? group.momentum ?? 0);
        if (logWeightDecay) metrics[`${name}-weight_decay`] = Number(group.weightDecay ?? 0);
      }
    }
    Object.assign(trainer.callbackMetrics, metrics);
    return sendMetrics(trainer, metrics);
  }

  /** When an optimizer gains a second group, the history of its first moves to that one's new name. */
  private historyOf(name: string, prefix: string): number[] {
    if (Object.hasOwn(this.lrs, name)) return this.lrs[name];
    const { [prefix]: earlier = [], ...others } = this.lrs;
    const history = name === `${prefix}/pg1` ? earlier : [];
    this.lrs = { ...(history === earlier ? others : this.lrs), [name]: history };
    return history;
  }
}

/** Each scheduler's optimizer, and then those that have none. */
function namedOptimizers(
  trainer: TrainerView,
): { name: string; optimizer: Optimizer; interval?: Interval }[] {
  const scheduled = trainer.lrSchedulerConfigs.map(({ scheduler: { optimizer }, name, interval }) => {
    return { optimizer, name, interval };
  });
  const others = trainer.optimizers
    .filter((optimizer) => !scheduled.some((entry) => entry.optimizer === optimizer))
    .map((optimizer) => ({ optimizer, name: undefined }));
  const seen = new Map<string, number>();
  return [...scheduled, ...others].map((entry) => {
    if (entry.name !== undefined) return { ...entry, name: entry.name };
    const kind = entry.optimizer.constructor.name;
    const count = seen.get(kind) ?? 0;
    seen.set(kind, count + 1);
    return { ...entry, name: count > 0 ? `lr-${kind}-${count}` : `lr-${kind}` };
  });
}

function namedGroups(prefix: string, groups: readonly ParamGroup[]): Map<string, ParamGroup> {
  const named = new Map<string, ParamGroup>();
  for (const [i, group] of groups.entries()) {
    const label = typeof group.name === 'string' ? group.name : groups.length > 1 ? `pg${i + 1}` : '';
    const name = label ? `${prefix}/${label}` : prefix;
    if (named.has(name)) {
      throw new MisconfigurationError(
        `LearningRateMonitor: two parameter groups of ${prefix} are named '${label}'. Give each its own name.`,
      );
    }
    named.set(name, group);
  }
  return named;
}
