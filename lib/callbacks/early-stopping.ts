// Ends training when a metric has stopped improving.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { checkRange } from '../common/ranges';
import { warn } from '../common/warn';
import { Callback, type Awaitable, type LightningModule, type State, type TrainerView } from '../core';
import { isAnotherModel } from './model-change';
import {
  checkMonitor,
  isBetter,
  loadScore,
  notLogged,
  saveScore,
  stateKeyOf,
  worstScore,
} from './monitoring';
import type { MonitorMode } from './monitoring';

/** Why {@link EarlyStopping} ended training. */
export enum EarlyStoppingReason {
  NOT_STOPPED,
  STOPPING_THRESHOLD,
  DIVERGENCE_THRESHOLD,
  PATIENCE_EXHAUSTED,
  NON_FINITE_METRIC,
}

/** Options of {@link EarlyStopping}. */
export interface EarlyStoppingOptions {
  /** The logged metric to follow. */
  monitor: string;
  /** A change must be larger than this to count as an improvement. Default: 0. */
  minDelta?: number;
  /** Stop after this many checks in a row without one. Default: 3. */
  patience?: number;
  /** Print each improvement, and the reason for stopping. Default: false. */
  verbose?: boolean;
  /** Default: `'min'`. */
  mode?: MonitorMode;
  /** Fail if the metric has not been logged. Default: true. */
  strict?: boolean;
  /** Stop when the metric is NaN or infinite. Default: true. */
  checkFinite?: boolean;
  /** Stop as soon as the metric is better than this. */
  stoppingThreshold?: number | null;
  /** Stop as soon as it is worse than this. */
  divergenceThreshold?: number | null;
  /** Check at an epoch's end, and not after each validation. Default: true, unless you changed how often that runs. */
  checkOnTrainEpochEnd?: boolean | null;
  /** Print on rank 0 only, rather than once on each machine. Default: false. */
  logRankZeroOnly?: boolean;
}

type Verdict = readonly [reason: EarlyStoppingReason, message: string];

/**
 * Stops `fit` once a logged metric has not improved for `patience` checks. Any rank can stop all of them.
 * Until `minEpochs` and `minSteps` are met it only counts, and the first check after that decides.
 *
 * @example
 * new EarlyStopping({ monitor: 'val_loss', patience: 5 });
 */
export class EarlyStopping extends Callback {
  override readonly role = 'monitor';
  /** The metric that it follows. */
  readonly monitor: string;
  /** Whether smaller or larger values are better. */
  readonly mode: MonitorMode;
  /** How many checks without an improvement end training. */
  patience: number;
  /** The best value so far. */
  bestScore: number;
  /** Checks since then. */
  waitCount = 0;
  /** The epoch in which it asked to stop, or 0. */
  stoppedEpoch = 0;
  /** Why it asked. */
  stoppingReason = EarlyStoppingReason.NOT_STOPPED;
  /** The same in words. */
  stoppingReasonMessage: string | undefined;
  private readonly options: Required<EarlyStoppingOptions>;

  constructor(
    ...args: Arguments<
      EarlyStoppingOptions,
      [
        'monitor',
        'minDelta',
        'patience',
        'verbose',
        'mode',
        'strict',
        'checkFinite',
        'stoppingThreshold',
        'divergenceThreshold',
        'checkOnTrainEpochEnd',
        'logRankZeroOnly',
      ]
    >
  ) {
    super();
    const call = `new ${new.target.name}`;
    const options = bindArguments<EarlyStoppingOptions>(call, args, {
      monitor: required,
      minDelta: 0,
      patience: 3,
      verbose: false,
      mode: 'min',
      strict: true,
      checkFinite: true,
      stoppingThreshold: null,
      divergenceThreshold: null,
      checkOnTrainEpochEnd: null,
      logRankZeroOnly: false,
    });
    checkMonitor(call, options.monitor, options.mode);
    for (const name of ['minDelta', 'stoppingThreshold', 'divergenceThreshold'] as const) {
      checkRange(call, name, options[name] ?? 0, -Infinity);
    }
    this.options = options;
    this.monitor = options.monitor;
    this.mode = options.mode;
    this.patience = checkRange(call, 'patience', options.patience);
    this.bestScore = worstScore(this.mode);
  }

  override get stateKey(): string {
    return stateKeyOf(this, { monitor: `'${this.monitor}'`, mode: `'${this.mode}'` });
  }

  override stateDict(): State {
    return {
      wait_count: this.waitCount,
      stopped_epoch: this.stoppedEpoch,
      best_score: saveScore(this.bestScore),
      patience: this.patience,
      stopping_reason: this.stoppingReason,
      stopping_reason_message: this.stoppingReasonMessage ?? null,
    };
  }

  override loadStateDict(state: State): void {
    this.waitCount = Number(state.wait_count);
    this.stoppedEpoch = Number(state.stopped_epoch);
    this.bestScore = loadScore(state.best_score) ?? worstScore(this.mode);
    this.patience = Number(state.patience);
    this.stoppingReason = Number(state.stopping_reason ?? EarlyStoppingReason.NOT_STOPPED);
    this.stoppingReasonMessage = (state.stopping_reason_message as string | null) ?? undefined;
  }

  override onFitStart(trainer: TrainerView, module: LightningModule): void {
    if (!isAnotherModel(this, trainer, module)) return;
    this.bestScore = worstScore(this.mode);
    this.waitCount = 0;
    this.forgetVerdict();
  }

  /** A resumed run stops where the one that it continues did. A second `fit` with no checkpoint goes on. */
  override onTrainStart(trainer: TrainerView): void {
    const { PATIENCE_EXHAUSTED, NOT_STOPPED } = EarlyStoppingReason;
    const reason = this.stoppingReason;
    const stands = reason === PATIENCE_EXHAUSTED ? this.waitCount >= this.patience : reason !== NOT_STOPPED;
    if (stands && trainer.ckptPath !== undefined && mayStop(trainer)) trainer.shouldStop = true;
    else this.forgetVerdict();
  }

  override onValidationEnd(trainer: TrainerView): Awaitable<void> {
    if (!this.checksAtEpochEnd(trainer)) return this.check(trainer);
  }

  override onTrainEpochEnd(trainer: TrainerView): Awaitable<void> {
    if (this.checksAtEpochEnd(trainer)) return this.check(trainer);
  }

  private forgetVerdict(): void {
    this.stoppedEpoch = 0;
    this.stoppingReason = EarlyStoppingReason.NOT_STOPPED;
    this.stoppingReasonMessage = undefined;
  }

  private checksAtEpochEnd(trainer: TrainerView): boolean {
    return this.options.checkOnTrainEpochEnd ?? (trainer.validatesOncePerEpoch || !trainer.enableValidation);
  }

  /** Judges the metric. With several ranks, the first that wants to stop gives the reason for all. */
  private async check(trainer: TrainerView): Promise<void> {
    if (trainer.state.fn !== 'fit' || trainer.sanityChecking || trainer.fastDevRun) return;
    // A check that only a stopping run has would count against the run that continues it.
    if (trainer.isWindingDown) return;
    const { strict, verbose, logRankZeroOnly } = this.options;
    const metrics = trainer.callbackMetrics;
    const own = Object.hasOwn(metrics, this.monitor) ? this.judge(trainer, metrics[this.monitor]) : null;
    const verdicts = (await trainer.strategy.allGatherObject(own)).filter((verdict) => verdict !== null);
    if (verdicts.length === 0) {
      const problem = notLogged(this.constructor.name, this.monitor, metrics);
      if (strict) throw new MisconfigurationError(problem);
      if (verbose) warn(problem);
      return;
    }
    const stop = verdicts.find(([reason]) => reason !== EarlyStoppingReason.NOT_STOPPED);
    if (stop && !mayStop(trainer)) return;
    if (stop) {
      [this.stoppingReason, this.stoppingReasonMessage] = stop;
      this.stoppedEpoch = trainer.currentEpoch;
      trainer.shouldStop = true;
    }
    const message = (stop ?? own)?.[1];
    if (verbose && message && (trainer.isGlobalZero || !logRankZeroOnly)) trainer.print(message);
  }

  private judge(trainer: TrainerView, score: number): Verdict {
    // A stop waits for the accumulation window to close, and a better score meanwhile does not take it back.
    if (trainer.shouldStop && this.stoppingReason !== EarlyStoppingReason.NOT_STOPPED)
      return [this.stoppingReason, this.stoppingReasonMessage ?? ''];
    const { checkFinite, stoppingThreshold, divergenceThreshold, minDelta } = this.options;
    const { monitor, mode } = this;
    const short = (value: number): number => Number(value.toPrecision(4));
    const stop = (reason: EarlyStoppingReason, why: string): Verdict => [
      reason,
      `${monitor} ${why}. Training stops.`,
    ];
    if (checkFinite && !Number.isFinite(score))
      return stop(EarlyStoppingReason.NON_FINITE_METRIC, `is ${score}`);
    if (stoppingThreshold !== null && isBetter(mode, score, stoppingThreshold)) {
      return stop(
        EarlyStoppingReason.STOPPING_THRESHOLD,
        `is ${short(score)}, better than ${stoppingThreshold}`,
      );
    }
    if (divergenceThreshold !== null && isBetter(mode, divergenceThreshold, score)) {
      return stop(
        EarlyStoppingReason.DIVERGENCE_THRESHOLD,
        `is ${short(score)}, worse than ${divergenceThreshold}`,
      );
    }
    if (isBetter(mode, mode === 'min' ? score + minDelta : score - minDelta, this.bestScore)) {
      this.bestScore = score;
      this.waitCount = 0;
      return [EarlyStoppingReason.NOT_STOPPED, `${monitor} improved to ${short(score)}.`];
    }
    if (++this.waitCount < this.patience) return [EarlyStoppingReason.NOT_STOPPED, ''];
    const why = `did not improve on ${short(this.bestScore)} in ${this.waitCount} checks`;
    return stop(EarlyStoppingReason.PATIENCE_EXHAUSTED, why);
  }
}

/** Whether `minEpochs` and `minSteps` are met, counting an epoch whose last batch is done. */
function mayStop({
  currentEpoch,
  isLastBatch,
  globalStep,
  minEpochs = 0,
  minSteps = 0,
}: TrainerView): boolean {
  return currentEpoch + Number(isLastBatch) >= minEpochs && globalStep >= minSteps;
}
