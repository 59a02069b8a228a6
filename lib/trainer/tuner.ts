// Searches for a learning rate as a call of its own, before `fit`.
import {
  BaseFinetuning,
  LearningRateFinder,
  type LearningRateFinderOptions,
  type LRFinderResult,
} from '../callbacks';
import { bindArguments, checkPlaceholders, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import type {
  EvaluationData,
  LightningDataModule,
  LightningModule,
  TrainerView,
  TrainingData,
} from '../core';
import { registerBuiltIns } from '../serialization/built-ins';
import { Trainer } from './trainer';

/** What {@link Tuner.lrFind} takes after the model. */
export interface LrFindOptions extends Omit<LearningRateFinderOptions, 'numTrainingSteps'> {
  /** The data, as `fit` takes it. */
  trainDataloaders?: TrainingData | LightningDataModule | null;
  /** Not read: the search does not validate. */
  valDataloaders?: EvaluationData | null;
  /** Only `null`: the search trains. */
  dataloaders?: null;
  /** In place of `trainDataloaders`. */
  datamodule?: LightningDataModule | null;
  /** Only `'fit'`. */
  method?: 'fit';
  /** The number of optimizer steps. Default: 100. */
  numTraining?: number;
}

type Order = [
  'trainDataloaders',
  'valDataloaders',
  'dataloaders',
  'datamodule',
  'method',
  'minLr',
  'maxLr',
  'numTraining',
  'mode',
  'earlyStopThreshold',
  'updateAttr',
  'attrName',
];

const DEFAULTS: Required<LrFindOptions> = {
  trainDataloaders: null,
  valDataloaders: null,
  dataloaders: null,
  datamodule: null,
  method: 'fit',
  minLr: 1e-8,
  maxLr: 1,
  numTraining: 100,
  mode: 'exponential',
  earlyStopThreshold: 4,
  updateAttr: true,
  attrName: '',
};

/** Ends `fit` after the search. */
class LearningRateSearch extends LearningRateFinder {
  override async onPretrainRoutineStart(trainer: TrainerView, module: LightningModule): Promise<void> {
    await super.onPretrainRoutineStart(trainer, module);
    trainer.shouldStop = true;
  }
}

registerBuiltIns('tuner', { LearningRateSearch });

/**
 * Tunes a model on a Trainer's hardware and with its settings. The Trainer itself is left as it was.
 *
 * @example
 * const found = await new Tuner(trainer).lrFind(model, loader);
 * await trainer.fit(model, loader);
 */
export class Tuner {
  readonly #trainer: Trainer;

  constructor(trainer: Trainer) {
    if (!(trainer instanceof Trainer)) {
      throw new TypeError(`new Tuner: expected a Trainer, received ${describe(trainer)}.`);
    }
    this.#trainer = trainer;
  }

  /**
   * Runs the search of {@link LearningRateFinder} and puts the weights back. Unless `updateAttr` is false, the
   * suggested rate is stored in the model. A fast development run finds nothing.
   */
  async lrFind(
    model: LightningModule,
    ...args: Arguments<LrFindOptions, Order>
  ): Promise<LRFinderResult | undefined> {
    const call = 'Tuner.lrFind';
    const options = bindArguments<LrFindOptions>(call, args, DEFAULTS);
    checkPlaceholders(call, options, { dataloaders: null, method: 'fit' });
    const { minLr, maxLr, numTraining, mode, earlyStopThreshold, updateAttr, attrName } = options;
    const search = new LearningRateSearch(
      minLr,
      maxLr,
      numTraining,
      mode,
      earlyStopThreshold,
      updateAttr,
      attrName,
    );
    // What is frozen decides which parameters the optimizer gets.
    const freezers = this.#trainer.callbacks.filter((callback) => callback instanceof BaseFinetuning);
    const trainer = this.#trainer.withOptions({
      callbacks: [...freezers, search],
      logger: false,
      profiler: null,
      enableCheckpointing: false,
      enableProgressBar: false,
      enableModelSummary: false,
      limitValBatches: 0,
      minEpochs: null,
      minSteps: null,
    });
    await trainer.fit(model, options.trainDataloaders, null, options.datamodule);
    return search.optimalLr;
  }
}
