// Keeps an average of the weights during training, validates with it, and leaves it in the model.
import { bindArguments, type Arguments } from '../../common/arguments';
import { checkRange, checkWhole } from '../../common/ranges';
import { Callback, type Checkpoint, type LightningModule, type State } from '../../core';
import type { Awaitable, TrainerFn, TrainerView } from '../../core';
import { tensor, type Device, type Tensor } from '../../tensor';
import { loadScore } from '../monitoring';
import { AveragedWeights, type AvgFn, type MultiAvgFn } from './averaged-weights';

/** Options of {@link WeightAveraging}. */
export interface WeightAveragingOptions {
  /** Where the average is kept. Default: beside the model. */
  device?: Device | null;
  /** Average floating buffers too, rather than copy them. Default: true. */
  useBuffers?: boolean;
  /** Replaces the equal average, one tensor at a time. */
  avgFn?: AvgFn | null;
  /** Replaces it for all tensors at once. */
  multiAvgFn?: MultiAvgFn | null;
}

/** What has just ended: an optimizer step or an epoch, counted from 0. */
export interface UpdateMoment {
  stepIdx?: number;
  epochIdx?: number;
}

/**
 * An equal average of the weights after every optimizer step; override {@link shouldUpdate} for other moments.
 * A checkpoint's `state_dict` is the average, and its `current_model_state` the weights that were training.
 */
export class WeightAveraging extends Callback {
  private readonly options: Required<WeightAveragingOptions>;
  private readonly average: AveragedWeights;
  private latestUpdateStep = 0;
  private latestUpdateEpoch = -1;
  /** Whether the module holds the average, and `average` the weights that were training. */
  private isSwapped = false;

  constructor(...args: Arguments<WeightAveragingOptions, ['device', 'useBuffers']>) {
    super();
    const call = `new ${new.target.name}`;
    const defaults = { device: null, useBuffers: true, avgFn: null, multiAvgFn: null };
    this.options = bindArguments<WeightAveragingOptions>(call, args, defaults);
    if (this.options.avgFn && this.options.multiAvgFn)
      throw new TypeError(`${call}: give avgFn or multiAvgFn, not both.`);
    this.average = new AveragedWeights(this.options.device);
  }

  /** How many sets of weights are in the average. */
  get numAveraged(): number {
    return this.average.count;
  }

  /** Whether to add the weights to the average now. */
  shouldUpdate({ stepIdx }: UpdateMoment): boolean {
    return stepIdx !== undefined;
  }

  /** The share that new weights get in an average of `numAveraged` earlier ones. */
  protected shareOfUpdate(numAveraged: number): number {
    return 1 / (numAveraged + 1);
  }

  /** @internal The module's `stateDict`, with the average in place of the weights that are training. */
  averageOf(stateDict: Record<string, Tensor>): Record<string, Tensor> {
    return this.isSwapped ? stateDict : { ...stateDict, ...this.average.stateDict() };
  }

  override stateDict(): State {
    return { latest_update_step: this.latestUpdateStep, latest_update_epoch: this.latestUpdateEpoch };
  }

  override loadStateDict(state: State): void {
    this.latestUpdateStep = Number(state.latest_update_step);
    this.latestUpdateEpoch = Number(state.latest_update_epoch ?? -1);
  }

  override setup(trainer: TrainerView, module: LightningModule, stage: TrainerFn): void {
    if (stage !== 'fit') return;
    // A second `fit` goes on where the first ended.
    if (trainer.globalStep > 0) return this.useAverage(module, false);
    this.forget();
    this.loadStateDict({ latest_update_step: 0 });
  }

  override onTrainBatchEnd(trainer: TrainerView, module: LightningModule): void {
    const { globalStep } = trainer;
    if (globalStep <= this.latestUpdateStep || !this.shouldUpdate({ stepIdx: globalStep - 1 })) return;
    this.update(module);
    this.latestUpdateStep = globalStep;
  }

  override onTrainEpochEnd(trainer: TrainerView, module: LightningModule): void {
    const { currentEpoch: epochIdx, isLastBatch } = trainer;
    if (!isLastBatch || epochIdx <= this.latestUpdateEpoch || !this.shouldUpdate({ epochIdx })) return;
    this.update(module);
    this.latestUpdateEpoch = epochIdx;
  }

  override onValidationEpochStart(trainer: TrainerView, module: LightningModule): void {
    if (trainer.state.fn === 'fit') this.useAverage(module, true);
  }

  override onValidationEpochEnd(trainer: TrainerView, module: LightningModule): void {
    if (trainer.state.fn === 'fit') this.useAverage(module, false);
  }

  /** A run with nothing left to train calls no `onTrainEnd`, and must also end with the average. */
  override onFitEnd(_trainer: TrainerView, module: LightningModule): void {
    this.useAverage(module, true);
  }

  override onTrainEnd(_trainer: TrainerView, module: LightningModule): void {
    this.useAverage(module, true);
  }

  override teardown(): void {
    this.average.unshard();
    this.isSwapped &&= this.average.count > 0;
  }

  override onSaveCheckpoint(_trainer: TrainerView, _module: LightningModule, checkpoint: Checkpoint): void {
    const inModule = checkpoint.state_dict;
    const stored = { ...inModule, ...this.average.stateDict() };
    [checkpoint.state_dict, checkpoint.current_model_state] = this.isSwapped
      ? [inModule, stored]
      : [stored, inModule];
    checkpoint.averaging_state = { n_averaged: tensor(BigInt(this.average.count)) };
  }

  override onLoadCheckpoint(
    trainer: TrainerView,
    module: LightningModule,
    checkpoint: Checkpoint,
  ): Awaitable<void> {
    this.forget();
    const state = checkpoint.averaging_state as State | undefined;
    if (trainer.state.fn !== 'fit' || !state) return;
    this.average.load(loadScore(state.n_averaged), checkpoint.state_dict);
    const trained = checkpoint.current_model_state as Record<string, Tensor>;
    return trainer.strategy.loadModelState(trained, module.strictLoading);
  }

  private update(module: LightningModule): void {
    this.average.update(module, { ...this.options, share: this.shareOfUpdate(this.average.count) });
  }

  /** Puts the average into the module, or takes it out again. */
  private useAverage(module: LightningModule, averaged: boolean): void {
    if (this.isSwapped === averaged || this.average.count === 0) return;
    this.average.swap(module);
    this.isSwapped = averaged;
  }

  private forget(): void {
    this.average.load();
    this.isSwapped = false;
  }
}

/** Options of {@link EMAWeightAveraging}. */
export interface EMAWeightAveragingOptions extends Pick<WeightAveragingOptions, 'device' | 'useBuffers'> {
  /** The share of the old average in each update. Default: 0.999. */
  decay?: number;
  /** Update after every so many optimizer steps; 0 for never. Default: 1. */
  updateEveryNSteps?: number;
  /** From this step on. */
  updateStartingAtStep?: number | null;
  /** Also update at the end of each epoch from this one on. */
  updateStartingAtEpoch?: number | null;
}

/** An exponential moving average: `average = decay * average + (1 - decay) * weights`. */
export class EMAWeightAveraging extends WeightAveraging {
  private readonly schedule: Required<EMAWeightAveragingOptions>;

  constructor(
    ...args: Arguments<
      EMAWeightAveragingOptions,
      ['device', 'useBuffers', 'decay', 'updateEveryNSteps', 'updateStartingAtStep', 'updateStartingAtEpoch']
    >
  ) {
    const call = `new ${new.target.name}`;
    const options = bindArguments<EMAWeightAveragingOptions>(call, args, {
      device: null,
      useBuffers: true,
      decay: 0.999,
      updateEveryNSteps: 1,
      updateStartingAtStep: null,
      updateStartingAtEpoch: null,
    });
    super(options.device, options.useBuffers);
    checkRange(call, 'decay', options.decay, 0, 1);
    for (const name of ['updateEveryNSteps', 'updateStartingAtStep', 'updateStartingAtEpoch'] as const) {
      checkWhole(call, name, options[name] ?? 0);
    }
    this.schedule = options;
  }

  override shouldUpdate({ stepIdx, epochIdx = -1 }: UpdateMoment): boolean {
    const { updateEveryNSteps, updateStartingAtStep, updateStartingAtEpoch } = this.schedule;
    if (stepIdx === undefined) return epochIdx >= (updateStartingAtEpoch ?? Infinity);
    return (
      updateEveryNSteps > 0 && stepIdx >= (updateStartingAtStep ?? 0) && stepIdx % updateEveryNSteps === 0
    );
  }

  protected override shareOfUpdate(): number {
    return 1 - this.schedule.decay;
  }
}
