// Searches for a learning rate or a batch size as a call of its own, before `fit`.
import {
  BaseFinetuning,
  BatchSizeFinder,
  type BatchSizeFinderOptions,
  LearningRateFinder,
  type LearningRateFinderOptions,
  type LRFinderResult,
} from '../callbacks';
import { BATCH_SIZE_DEFAULTS, type BatchSizeFinderOrder } from '../callbacks/batch-size-finder';
import { bindArguments, checkChoice, checkPlaceholders, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import type {
  Callback,
  EvaluationData,
  LightningDataModule,
  LightningModule,
  TrainerFn,
  TrainerView,
  TrainingData,
} from '../core';
import { registerBuiltIns } from '../serialization/built-ins';
import type { TrainerOptions } from './options/old-options';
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

/** What {@link Tuner.scaleBatchSize} takes after the model. */
export interface ScaleBatchSizeOptions extends BatchSizeFinderOptions {
  /** Only a data module: loaders that are given cannot be made again at another size. */
  trainDataloaders?: LightningDataModule | null;
  /** The validation data of `fit`, whose batch size then stays as it is. */
  valDataloaders?: EvaluationData | null;
  /** Only a data module, for the other methods. */
  dataloaders?: LightningDataModule | null;
  /** Without one, the module's own hooks make the loaders. */
  datamodule?: LightningDataModule | null;
  /** The call to find a size for. Default: `'fit'`. */
  method?: TrainerFn;
}

type DataOrder = ['trainDataloaders', 'valDataloaders', 'dataloaders', 'datamodule', 'method'];

type Order = [
  ...DataOrder,
  'minLr',
  'maxLr',
  'numTraining',
  'mode',
  'earlyStopThreshold',
  'updateAttr',
  'attrName',
];

const NO_DATA = {
  trainDataloaders: null,
  valDataloaders: null,
  dataloaders: null,
  datamodule: null,
  method: 'fit',
} as const;

const DEFAULTS: Required<LrFindOptions> = {
  ...NO_DATA,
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

/** Ends `fit` after the search. */
class BatchSizeSearch extends BatchSizeFinder {
  override async onPretrainRoutineStart(trainer: TrainerView, module: LightningModule): Promise<void> {
    await this.scaleBatchSize(trainer, module);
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
    const trainer = this.#trainerFor(search, { limitValBatches: 0 });
    await trainer.fit(model, options.trainDataloaders, null, options.datamodule);
    return search.optimalLr;
  }

  /**
   * Runs the search of {@link BatchSizeFinder}, stores the size in the model or the data module, and gives it.
   * The weights are put back. A fast development run finds nothing.
   */
  async scaleBatchSize(
    model: LightningModule,
    ...args: Arguments<ScaleBatchSizeOptions, [...DataOrder, ...BatchSizeFinderOrder]>
  ): Promise<number | undefined> {
    const call = 'Tuner.scaleBatchSize';
    const options = bindArguments<ScaleBatchSizeOptions>(call, args, { ...NO_DATA, ...BATCH_SIZE_DEFAULTS });
    const { trainDataloaders, valDataloaders, dataloaders, datamodule, method, ...finder } = options;
    checkChoice(call, 'method', method, ['fit', 'validate', 'test', 'predict']);
    const search = new BatchSizeSearch(finder);
    if (method === 'fit') {
      checkPlaceholders(`${call} for fit`, options, { dataloaders: null });
      await this.#trainerFor(search, {}).fit(model, trainDataloaders, valDataloaders, datamodule);
    } else {
      checkPlaceholders(`${call} for ${method}`, options, { valDataloaders: null });
      // An evaluation cannot be ended by a hook, so it is cut to one batch.
      const trainer = this.#trainerFor(search, {
        limitValBatches: 1,
        limitTestBatches: 1,
        limitPredictBatches: 1,
      });
      await trainer[method](model, dataloaders ?? trainDataloaders, { datamodule });
    }
    return search.optimalBatchSize;
  }

  /** A Trainer like the user's that only runs `search`, and neither prints nor writes. */
  #trainerFor(search: Callback, limits: TrainerOptions): Trainer {
    // What is frozen decides which parameters the optimizer gets.
    const freezers = this.#trainer.callbacks.filter((callback) => callback instanceof BaseFinetuning);
    return this.#trainer.withOptions({
      callbacks: [...freezers, search],
      logger: false,
      profiler: null,
      enableCheckpointing: false,
      enableProgressBar: false,
      enableModelSummary: false,
      minEpochs: null,
      minSteps: null,
      ...limits,
    });
  }
}
