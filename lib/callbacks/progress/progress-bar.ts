// Shows how far a run has come. A batch costs it a count and a look at the clock: the metrics, for which a
// device must be waited for, are read only when a line is written.
import { format } from 'node:util';
import { bindArguments, checkPlaceholders, type Arguments } from '../../common/arguments';
import { checkRange, checkWhole } from '../../common/ranges';
import { Callback, type LightningModule, type ProgressBarCallback, type TrainerView } from '../../core';
import { defineTravel } from '../../serialization';
import { Meter, type ProgressMetrics } from './meter';

/** Where progress is written: `process.stdout`, `process.stderr`, or anything that looks like them. */
export interface ProgressStream {
  write(text: string): unknown;
  readonly isTTY?: boolean;
  readonly columns?: number;
}

/** Options of {@link ProgressBar}. */
export interface ProgressBarOptions {
  /** Write only when the count of batches is a multiple of this; 0 turns the bar off. Default: 1. */
  refreshRate?: number;
  /** Only 0: the bar is the terminal's last line. */
  processPosition?: 0;
  /** On a terminal, keep each epoch's last line. Default: false. */
  leave?: boolean;
  /** The least seconds between two updates within an epoch. Default: 0.1 on a terminal, 30 elsewhere. */
  interval?: number | null;
  /** Default: `process.stdout`. */
  stream?: ProgressStream | null;
}

const TO_LINE_START = '\r';
const CLEAR_REST = '\x1b[K';

/**
 * On a terminal, one line with a bar, the rate, the time left and the metrics logged with `progBar`. Elsewhere,
 * the same as a plain line after each epoch, and now and then within a long one.
 */
export class ProgressBar extends Callback implements ProgressBarCallback {
  override readonly role = 'progressBar';
  override rankZeroOnly = true;
  private readonly refreshRate: number;
  private readonly leave: boolean;
  private readonly interval: number | null;
  private enabled = true;

  readonly #stream: ProgressStream | null;
  #epoch: Meter | undefined;
  #evaluation: Meter | undefined;
  /** What stands on the terminal's last line. */
  #shown = '';
  #due = 0;

  static {
    defineTravel(this, { blank: (cls) => Reflect.construct(ProgressBar, [], cls) as ProgressBar });
  }

  constructor(...args: Arguments<ProgressBarOptions, ['refreshRate', 'processPosition', 'leave']>) {
    super();
    const call = `new ${new.target.name}`;
    const defaults = {
      refreshRate: 1,
      processPosition: 0,
      leave: false,
      interval: null,
      stream: null,
    } as const;
    const options = bindArguments<ProgressBarOptions>(call, args, defaults);
    checkPlaceholders(call, options, { processPosition: 0 });
    const { refreshRate, leave, interval, stream } = options;
    this.refreshRate = checkWhole(call, 'refreshRate', refreshRate);
    this.leave = leave;
    this.interval = interval === null ? null : checkRange(call, 'interval', interval);
    this.#stream = stream;
  }

  /** Whether it shows anything. */
  get isEnabled(): boolean {
    return this.enabled && this.refreshRate > 0;
  }

  /** Shows progress again. */
  enable(): void {
    this.enabled = true;
  }

  /** Shows no more progress. */
  disable(): void {
    this.#draw('');
    this.enabled = false;
  }

  /** What stands after the bar. Override it to add, drop or format values. */
  getMetrics(trainer: TrainerView, _module: LightningModule): ProgressMetrics {
    const version = trainer.logger?.version;
    return {
      ...(version === undefined ? {} : { v_num: String(version).slice(-4) }),
      ...trainer.progressBarMetrics,
    };
  }

  /** Prints a line above the bar. */
  print(...values: unknown[]): void {
    const shown = this.#shown;
    this.#draw('');
    if (this.#stream) this.#stream.write(`${format(...values)}\n`);
    else console.log(...values);
    this.#draw(shown);
  }

  override onTrainStart(): void {
    this.#schedule();
  }

  override onTrainBatchStart(
    trainer: TrainerView,
    _module: LightningModule,
    _batch: unknown,
    batchIdx: number,
  ): void {
    if (this.#epoch) return;
    // A run that resumes inside an epoch gets no `onTrainEpochStart`, so the meter starts here.
    const { currentEpoch, numTrainingBatches, maxSteps, globalStep, accumulateGradBatches, optimizers } =
      trainer;
    const batchesPerStep = accumulateGradBatches / Math.max(1, optimizers.length);
    const isCapped = maxSteps >= 0 && trainer.lightningModule.automaticOptimization;
    const cap = isCapped ? batchIdx + Math.ceil((maxSteps - globalStep) * batchesPerStep) : Infinity;
    this.#epoch = new Meter(`Epoch ${currentEpoch}`, Math.min(numTrainingBatches, cap), batchIdx);
    this.#refresh(trainer, this.#epoch);
  }

  override onTrainBatchEnd(trainer: TrainerView): void {
    this.#count(trainer, this.#epoch);
  }

  override onTrainEpochEnd(trainer: TrainerView): void {
    if (this.#epoch) this.#write(trainer, this.#epoch);
    if (this.leave) this.#keepLine();
    this.#epoch = undefined;
  }

  override onTrainEnd(trainer: TrainerView): void {
    this.onTrainEpochEnd(trainer);
    this.#keepLine();
  }

  override onValidationStart(trainer: TrainerView): void {
    if (trainer.sanityChecking) this.#startEvaluation(trainer, 'Sanity check', trainer.numSanityValBatches);
    else this.#startEvaluation(trainer, 'Validation', trainer.numValBatches);
  }

  override onValidationBatchEnd(trainer: TrainerView): void {
    this.#count(trainer, this.#evaluation);
  }

  override onValidationEnd(trainer: TrainerView): void {
    this.#endEvaluation(trainer);
  }

  override onTestStart(trainer: TrainerView): void {
    this.#startEvaluation(trainer, 'Testing', trainer.numTestBatches);
  }

  override onTestBatchEnd(trainer: TrainerView): void {
    this.#count(trainer, this.#evaluation);
  }

  override onTestEnd(trainer: TrainerView): void {
    this.#endEvaluation(trainer);
  }

  override onPredictStart(trainer: TrainerView): void {
    this.#startEvaluation(trainer, 'Predicting', trainer.numPredictBatches);
  }

  override onPredictBatchEnd(trainer: TrainerView): void {
    this.#count(trainer, this.#evaluation);
  }

  override onPredictEnd(trainer: TrainerView): void {
    this.#endEvaluation(trainer);
  }

  override teardown(): void {
    this.#keepLine();
    this.#epoch = this.#evaluation = undefined;
  }

  #startEvaluation(trainer: TrainerView, label: string, lengths: readonly number[]): void {
    const total = lengths.reduce((sum, length) => sum + length, 0);
    this.#evaluation = new Meter(
      trainer.state.fn === 'fit' && !trainer.sanityChecking
        ? `Epoch ${trainer.currentEpoch} validation`
        : label,
      total,
    );
    if (!this.#epoch) this.#schedule();
    this.#refresh(trainer, this.#evaluation);
  }

  #endEvaluation(trainer: TrainerView): void {
    const meter = this.#evaluation;
    this.#evaluation = undefined;
    if (!meter) return;
    this.#epoch?.exclude(meter);
    if (trainer.sanityChecking) this.#draw('');
    if (trainer.state.fn === 'fit') return;
    this.#write(trainer, meter);
    this.#keepLine();
  }

  #count(trainer: TrainerView, meter: Meter | undefined): void {
    if (meter && ++meter.done % this.refreshRate === 0 && performance.now() >= this.#due)
      this.#write(trainer, meter);
  }

  /** Shows a pass that has just started, unless the output is a log file, where it would add a line. */
  #refresh(trainer: TrainerView, meter: Meter): void {
    if (this.#isTerminal && !this.#shown) this.#write(trainer, meter);
  }

  #write(trainer: TrainerView, meter: Meter): void {
    this.#schedule();
    if (!this.isEnabled) return;
    const metrics = this.getMetrics(trainer, trainer.lightningModule);
    if (this.#isTerminal) this.#draw(meter.describe(metrics, this.#output.columns || 80));
    else this.#output.write(`${meter.describe(metrics)}\n`);
  }

  #schedule(): void {
    this.#due = performance.now() + 1000 * (this.interval ?? (this.#isTerminal ? 0.1 : 30));
  }

  #draw(line: string): void {
    if (line !== this.#shown) this.#output.write(TO_LINE_START + line + CLEAR_REST);
    this.#shown = line;
  }

  #keepLine(): void {
    if (this.#shown) this.#output.write('\n');
    this.#shown = '';
  }

  get #output(): ProgressStream {
    return this.#stream ?? process.stdout;
  }

  get #isTerminal(): boolean {
    return this.#output.isTTY === true && process.env.TERM !== 'dumb';
  }
}
