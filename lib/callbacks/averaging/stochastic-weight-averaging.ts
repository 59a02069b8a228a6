// Stochastic weight averaging (Izmailov et al., 2018): a constant rate for the last epochs, and their mean weights.
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { checkRange, checkWhole } from '../../common/ranges';
import { Callback, type Checkpoint, type LightningModule, type State } from '../../core';
import type { Awaitable, TrainerFn, TrainerView } from '../../core';
import { perGroup, type PerGroup } from '../../optim/lr-scheduler/scheduler';
import type { Device, Tensor } from '../../tensor';
import { AveragedWeights, copyOf, type AvgFn } from './averaged-weights';
import { measureBatchNorms } from './batch-norm-statistics';
import { SWALR, type AnnealingStrategy } from './swa-lr';

/** Options of {@link StochasticWeightAveraging}. */
export interface StochasticWeightAveragingOptions {
  /** The constant rate, or one for each parameter group. */
  swaLrs: PerGroup<number>;
  /** The epoch in which averaging starts, counted from 1; below 1, a share of `maxEpochs`. Default: 0.8. */
  swaEpochStart?: number;
  /** How many epochs the rate takes to get there. Default: 10. */
  annealingEpochs?: number;
  /** Default: `'cos'`. */
  annealingStrategy?: AnnealingStrategy;
  /** Replaces the equal average. */
  avgFn?: AvgFn | null;
  /** Where the average is kept; `null` for beside the model. Default: `'cpu'`. */
  device?: Device | null;
}

/**
 * From `swaEpochStart` on, replaces the scheduler and adds the parameters to an average as each epoch starts.
 * When the last epoch has ended the model gets that average, and its batch norms are measured anew.
 */
export class StochasticWeightAveraging extends Callback {
  private readonly options: Required<StochasticWeightAveragingOptions>;
  private readonly average: AveragedWeights;
  private latestUpdateEpoch = -1;
  /** The scheduler, or after a resume its state until there is an optimizer. */
  private scheduler: SWALR | State | undefined;
  /** The weights as training left them, once the module holds the average. A resumed run goes on from these. */
  private trained: Record<string, Tensor> | undefined;

  constructor(
    ...args: Arguments<
      StochasticWeightAveragingOptions,
      ['swaLrs', 'swaEpochStart', 'annealingEpochs', 'annealingStrategy', 'avgFn', 'device']
    >
  ) {
    super();
    const call = `new ${new.target.name}`;
    const options = bindArguments<StochasticWeightAveragingOptions>(call, args, {
      swaLrs: required,
      swaEpochStart: 0.8,
      annealingEpochs: 10,
      annealingStrategy: 'cos',
      avgFn: null,
      device: 'cpu',
    });
    for (const lr of [options.swaLrs].flat()) checkRange(call, 'swaLrs', lr);
    if (checkRange(call, 'swaEpochStart', options.swaEpochStart) > 1)
      checkWhole(call, 'swaEpochStart', options.swaEpochStart);
    checkWhole(call, 'annealingEpochs', options.annealingEpochs);
    checkChoice(call, 'annealingStrategy', options.annealingStrategy, ['cos', 'linear']);
    this.options = options;
    this.average = new AveragedWeights(options.device);
  }

  /** How many epochs' weights are in the average. */
  get nAveraged(): number {
    return this.average.count;
  }

  override stateDict(): State {
    const { average, scheduler } = this;
    return {
      n_averaged: average.count,
      latest_update_epoch: this.latestUpdateEpoch,
      scheduler_state: scheduler instanceof SWALR ? scheduler.stateDict() : (scheduler ?? null),
      average_model_state: average.count > 0 ? average.stateDict() : null,
    };
  }

  override loadStateDict(state: State): void {
    this.average.load(Number(state.n_averaged), state.average_model_state as Record<string, Tensor>);
    this.latestUpdateEpoch = Number(state.latest_update_epoch);
    this.scheduler = (state.scheduler_state as State | null) ?? undefined;
  }

  override onSaveCheckpoint(_trainer: TrainerView, _module: LightningModule, checkpoint: Checkpoint): void {
    if (this.trained) checkpoint.current_model_state = this.trained;
  }

  override onLoadCheckpoint(
    trainer: TrainerView,
    module: LightningModule,
    checkpoint: Checkpoint,
  ): Awaitable<void> {
    this.trained = checkpoint.current_model_state as typeof this.trained;
    if (trainer.state.fn === 'fit') return this.restoreTrained(trainer, module);
  }

  override setup(trainer: TrainerView, module: LightningModule, stage: TrainerFn): Awaitable<void> {
    if (stage !== 'fit') return;
    if (trainer.globalStep > 0) return this.restoreTrained(trainer, module);
    this.loadStateDict({ n_averaged: 0, latest_update_epoch: -1 });
    this.trained = undefined;
  }

  override onPretrainRoutineStart(trainer: TrainerView): void {
    const { optimizers, lrSchedulerConfigs: schedulers } = trainer;
    const call = this.constructor.name;
    if (optimizers.length !== 1 || schedulers.length > 1) {
      throw new MisconfigurationError(
        `${call}: it needs one optimizer and at most one scheduler, but there are ${optimizers.length} and ` +
          `${schedulers.length}. WeightAveraging has no such limit.`,
      );
    }
    if (this.options.swaEpochStart < 1 && epochsOf(trainer) === Infinity) {
      throw new MisconfigurationError(
        `${call}: swaEpochStart is a share, but there is no maxEpochs. Give an epoch.`,
      );
    }
    // Before the Trainer loads the saved scheduler's state, which is this one's.
    if (this.scheduler) this.replaceScheduler(trainer);
  }

  override onTrainEpochStart(trainer: TrainerView, module: LightningModule): void {
    const { swaEpochStart, avgFn } = this.options;
    const start = swaEpochStart < 1 ? Math.floor(epochsOf(trainer) * swaEpochStart) : swaEpochStart;
    if (trainer.currentEpoch < start - 1 || trainer.currentEpoch <= this.latestUpdateEpoch) return;
    if (!this.scheduler) this.replaceScheduler(trainer);
    this.average.update(module, { share: 1 / (this.average.count + 1), avgFn, useBuffers: false });
    this.latestUpdateEpoch = trainer.currentEpoch;
  }

  /** Rather than `onTrainEnd`, so that a run resumed from its very last checkpoint also ends with the average. */
  override async onFitEnd(trainer: TrainerView, module: LightningModule): Promise<void> {
    const epochs = epochsOf(trainer);
    const isComplete = !trainer.interrupted && (epochs === Infinity || trainer.currentEpoch >= epochs);
    if (!isComplete || this.average.count === 0) return;
    this.trained = copyOf(await trainer.strategy.modelState());
    this.average.transferParameters(module);
    await measureBatchNorms(trainer, module);
  }

  override teardown(): void {
    this.average.unshard();
  }

  private restoreTrained({ strategy }: TrainerView, module: LightningModule): Awaitable<void> {
    const { trained } = this;
    this.trained = undefined;
    return trained && strategy.loadModelState(trained, module.strictLoading);
  }

  private replaceScheduler({ optimizers: [optimizer], lrSchedulerConfigs }: TrainerView): void {
    const { swaLrs, annealingEpochs, annealingStrategy } = this.options;
    const rates = perGroup(this.constructor.name, 'swaLrs', optimizer, swaLrs);
    const scheduler = (this.scheduler = new SWALR(optimizer, rates, annealingEpochs, annealingStrategy));
    const timing = { interval: 'epoch', frequency: 1, reduceOnPlateau: false } as const;
    lrSchedulerConfigs[0] = {
      scheduler,
      ...timing,
      monitor: undefined,
      strict: true,
      name: lrSchedulerConfigs.at(0)?.name,
    };
  }
}

function epochsOf({ maxEpochs = -1 }: TrainerView): number {
  return maxEpochs === -1 ? Infinity : maxEpochs;
}
