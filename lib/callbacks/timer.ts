// Times the loops, and ends training when its time is up.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { checkDuration, formatClock, type Duration } from '../common/duration';
import { Callback, type LightningModule, type RunningStage, type State, type TrainerView } from '../core';
import { isAnotherModel } from './model-change';

/** Options of {@link Timer}. */
export interface TimerOptions {
  /** The limit on training. With none, the timer only measures. */
  duration?: Duration | null;
  /** Check the limit after every batch or every epoch. Default: `'step'`. */
  interval?: 'step' | 'epoch';
  /** Say when the limit is reached. Default: true. */
  verbose?: boolean;
}

const STAGES = ['train', 'sanity_check', 'validate', 'test', 'predict'] as const;

const now = (): number => performance.now() / 1000;

/** Measures each loop in seconds, and stops `fit` at a limit. Training time carries over a resume. */
export class Timer extends Callback {
  private readonly limit: number | undefined;
  private readonly interval: 'step' | 'epoch';
  private readonly verbose: boolean;
  private spans: Partial<Record<RunningStage, { start: number; end?: number }>> = {};
  /** The training time of the runs that this one resumes. */
  private offset = 0;

  constructor(...args: Arguments<TimerOptions, ['duration', 'interval', 'verbose']> | [duration: Duration]) {
    super();
    const call = `new ${new.target.name}`;
    const defaults = { duration: null, interval: 'step', verbose: true } as const;
    // A lone `{ hours: 2 }` is the duration, not the options.
    const isDuration = args.length === 1 && Object.keys(args[0] ?? {}).some((key) => key.endsWith('s'));
    const { duration, interval, verbose } = bindArguments<TimerOptions>(
      call,
      isDuration ? [args[0], {}] : args,
      defaults,
    );
    this.limit = duration === null ? undefined : checkDuration(call, 'duration', duration);
    this.interval = checkChoice(call, 'interval', interval, ['step', 'epoch']);
    this.verbose = verbose;
  }

  /** When the stage last started, on a monotonic clock. */
  startTime(stage: RunningStage = 'train'): number | undefined {
    return this.spans[checkChoice('Timer', 'stage', stage, STAGES)]?.start;
  }

  /** When it ended, if it has. */
  endTime(stage: RunningStage = 'train'): number | undefined {
    return this.spans[checkChoice('Timer', 'stage', stage, STAGES)]?.end;
  }

  /** How long the stage has run, or last ran. Training includes the validation inside it. */
  timeElapsed(stage: RunningStage = 'train'): number {
    const start = this.startTime(stage);
    const offset = stage === 'train' ? this.offset : 0;
    return start === undefined ? offset : offset + (this.endTime(stage) ?? now()) - start;
  }

  /** How much of the limit is left, if there is one. */
  timeRemaining(stage: RunningStage = 'train'): number | undefined {
    return this.limit === undefined ? undefined : this.limit - this.timeElapsed(stage);
  }

  override stateDict(): State {
    return { time_elapsed: Object.fromEntries(STAGES.map((stage) => [stage, this.timeElapsed(stage)])) };
  }

  override loadStateDict(state: State): void {
    this.offset = (state.time_elapsed as { train?: number } | undefined)?.train ?? 0;
    const isRunning = this.spans.train && this.spans.train.end === undefined;
    this.spans.train = isRunning ? { start: now() } : undefined;
  }

  override onFitStart(trainer: TrainerView, module: LightningModule): void {
    if (isAnotherModel(this, trainer, module)) this.offset = 0;
  }

  override onPretrainRoutineStart(trainer: TrainerView): void {
    this.spans.train = undefined;
    this.check(trainer);
  }

  override onTrainStart(): void {
    this.spans.train = { start: now() };
  }

  override onTrainBatchEnd(trainer: TrainerView): void {
    if (this.interval === 'step') this.check(trainer);
  }

  override onTrainEpochEnd(trainer: TrainerView): void {
    if (this.interval === 'epoch') this.check(trainer);
  }

  override onTrainEnd(): void {
    this.end('train');
  }

  override onValidationStart(): void {
    this.spans.validate = { start: now() };
  }

  override onValidationEnd(): void {
    this.end('validate');
  }

  override onTestStart(): void {
    this.spans.test = { start: now() };
  }

  override onTestEnd(): void {
    this.end('test');
  }

  override onPredictStart(): void {
    this.spans.predict = { start: now() };
  }

  override onPredictEnd(): void {
    this.end('predict');
  }

  private end(stage: RunningStage): void {
    const span = this.spans[stage];
    if (span) span.end = now();
  }

  /** Rank 0's clock decides. The Trainer tells the other ranks. */
  private check(trainer: TrainerView): void {
    if (this.limit === undefined || trainer.shouldStop || !trainer.isGlobalZero) return;
    const elapsed = this.timeElapsed();
    if (elapsed < this.limit) return;
    trainer.shouldStop = true;
    if (this.verbose) trainer.print(`Time limit reached after ${formatClock(elapsed)}. Training stops.`);
  }
}

/** What `maxTime` gives beside a user's own Timer, whose state it must not share. */
export class TimeLimit extends Timer {}
