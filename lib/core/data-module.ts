// The data of an experiment in one object: how to fetch it, split it and load it.
import type { Arguments } from '../common/arguments';
import type { Loader } from '../data/combined-loader';
import { load } from '../serialization';
import type { Device } from '../tensor';
import type { Checkpoint } from './checkpoint';
import { fromDatasets } from './from-datasets';
import type { FromDatasetsOptions, FromDatasetsOrder, LoaderSettings } from './from-datasets';
import { saveHyperparameters, takeHparams } from './hyperparameters';
import type { HparamsArgument, SaveHyperparametersArguments } from './hyperparameters';
import { readLoadArguments, type LoadFromCheckpointOptions } from './load-arguments';
import type { TrainerView } from './trainer-view';
import type { Awaitable, State, TrainerFn } from './types';

export type { Loader };

/** One loader, or an array or object of them. Each batch then has that shape; shorter loaders repeat. A `CombinedLoader` has other modes. */
export type TrainingData = Loader | readonly Loader[] | Readonly<Record<string, Loader>>;

/** One loader, or an array or object of them, which are run one after another. */
export type EvaluationData = TrainingData;

const trainers = new WeakMap<object, TrainerView>();

/** Makes `trainer` the one that `datamodule.trainer` gives. */
export function attachDataModule(datamodule: LightningDataModule, trainer: TrainerView): void {
  trainers.set(datamodule, trainer);
}

/** Define the hooks that you need. The constructor's argument becomes `hparams` and is saved in checkpoints. */
export class LightningDataModule<Hparams extends object = object> {
  /** The constructor's argument. */
  hparams: Hparams;

  constructor(...[hparams]: HparamsArgument<Hparams>) {
    this.hparams = takeHparams(new.target.name, hparams);
  }

  /**
   * A data module with a loader for each dataset that is given. Its constructor gets `batchSize`, `numWorkers` and
   * any further named arguments.
   *
   * @example
   * const data = LightningDataModule.fromDatasets(trainSet, valSet, { batchSize: 64 });
   */
  static fromDatasets<T extends LightningDataModule>(
    this: new (hparams: never) => T,
    ...args: Arguments<FromDatasetsOptions, FromDatasetsOrder, Partial<T['hparams']>>
  ): T & LoaderSettings {
    return fromDatasets(this, args);
  }

  /** Rebuilds the data module that a checkpoint was trained with. Named arguments replace hyperparameters. */
  static async loadFromCheckpoint<T extends LightningDataModule>(
    this: new (hparams: never) => T,
    path: string,
    ...args: Arguments<
      Omit<LoadFromCheckpointOptions, 'strict'>,
      ['mapLocation', 'hparamsFile', 'weightsOnly'],
      Partial<T['hparams']>
    >
  ): Promise<T> {
    const order = ['mapLocation', 'hparamsFile', 'weightsOnly'] as const;
    const { mapLocation, overrides } = readLoadArguments(`${this.name}.loadFromCheckpoint`, args, order);
    const checkpoint = await load<Checkpoint>(path, { mapLocation: mapLocation ?? 'cpu' });
    const datamodule = new this({ ...checkpoint.datamodule_hyper_parameters, ...overrides } as never);
    const state = checkpoint[this.name] as State | undefined;
    if (state) await datamodule.loadStateDict?.(state);
    return datamodule;
  }

  /** The Trainer that last used this data module. */
  get trainer(): TrainerView | undefined {
    return trainers.get(this);
  }

  /**
   * Chooses the hyperparameters that checkpoints and loggers get, which by default is all of them, or adds to
   * `hparams`. Call it in the constructor.
   *
   * @example
   * this.saveHyperparameters({ ignore: ['backbone'] });
   */
  saveHyperparameters(...args: SaveHyperparametersArguments<Hparams>): void {
    saveHyperparameters(this, args);
  }

  /** Downloads or writes data, in one process of each machine. Set no state here. */
  prepareData?(): Awaitable<void>;
  /** Builds the datasets, in every process. */
  setup?(stage: TrainerFn): Awaitable<void>;
  /** Releases what `setup` opened. It also runs after an error. */
  teardown?(stage: TrainerFn): Awaitable<void>;
  /** A run is failing with `error`. */
  onException?(error: unknown): Awaitable<void>;

  /** The training data. */
  trainDataloader?(): Awaitable<TrainingData>;
  /** The validation data. */
  valDataloader?(): Awaitable<EvaluationData>;
  /** The test data. */
  testDataloader?(): Awaitable<EvaluationData>;
  /** The data to predict on. */
  predictDataloader?(): Awaitable<EvaluationData>;

  /** Returns the batch, changed before it moves to the device. It replaces the module's hook. */
  onBeforeBatchTransfer?(batch: unknown, dataloaderIdx: number): unknown;
  /** Returns the batch on `device`. It replaces the module's hook. */
  transferBatchToDevice?(batch: unknown, device: Device, dataloaderIdx: number): unknown;
  /** Returns the batch, changed on the device. It replaces the module's hook. */
  onAfterBatchTransfer?(batch: unknown, dataloaderIdx: number): unknown;

  /** The state to save in checkpoints, under the class's name. */
  stateDict?(): Awaitable<State>;
  /** Receives that state when a run starts from a checkpoint. */
  loadStateDict?(state: State): Awaitable<void>;
}
