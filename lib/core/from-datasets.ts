// What `LightningDataModule.fromDatasets` adds to a data module. Its hooks are registered functions of `this`, and
// not closures, so that the module can travel to jobs and ranks.
import { nameArguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { mapChildren, type Container } from '../common/tree';
import { describe, isArray, isPlainObject } from '../common/values';
import { DataLoader, type DatasetLike } from '../data';
import { isLoader } from '../data/combined-loader';
import { asMapDataset } from '../data/datasets';
import { openerOf } from '../data/stream-reader';
import { registerBuiltIns } from '../serialization';
import { Tensor } from '../tensor';

/** A dataset, or an array or object of them, each of which gets a loader. */
export type Datasets =
  DatasetLike<unknown> | readonly DatasetLike<unknown>[] | Readonly<Record<string, DatasetLike<unknown>>>;

/** Options of `LightningDataModule.fromDatasets`. */
export interface FromDatasetsOptions {
  /** It is shuffled, unless it is a stream. */
  trainDataset?: Datasets | null;
  valDataset?: Datasets | null;
  testDataset?: Datasets | null;
  predictDataset?: Datasets | null;
  /** Default: 1. */
  batchSize?: number;
  /** Default: 0. */
  numWorkers?: number;
}

/** The fields that `fromDatasets` gives a data module. Its loaders read them each time that they are made. */
export interface LoaderSettings {
  batchSize: number;
  numWorkers: number;
}

/** The order of the positional arguments. */
export type FromDatasetsOrder = [
  'trainDataset',
  'valDataset',
  'testDataset',
  'predictDataset',
  'batchSize',
  'numWorkers',
];

const SPLITS = ['train', 'val', 'test', 'predict'] as const;

type Split = (typeof SPLITS)[number];
type Fields = Required<FromDatasetsOptions>;

const ORDER: FromDatasetsOrder = [
  'trainDataset',
  'valDataset',
  'testDataset',
  'predictDataset',
  'batchSize',
  'numWorkers',
];

const isDataset = (value: unknown): boolean =>
  Boolean(asMapDataset(value) ?? openerOf(value)) || isLoader(value);

/** Arrays, tensors and typed arrays in an array are its samples, and not datasets. */
function isSeveral(value: unknown): value is Container {
  const isSample = (item: unknown): boolean =>
    isArray(item) || item instanceof Tensor || ArrayBuffer.isView(item);
  if (isArray(value)) return value.length > 0 && value.every((item) => !isSample(item) && isDataset(item));
  if (!isPlainObject(value) || isDataset(value)) return false;
  return Object.keys(value).length > 0 && Object.values(value).every(isDataset);
}

function loadersOf(datasets: unknown, { batchSize, numWorkers }: LoaderSettings, shuffles = false): unknown {
  const loaderOf = (dataset: unknown): DataLoader =>
    new DataLoader(dataset as DatasetLike<unknown>, {
      batchSize,
      numWorkers,
      shuffle: shuffles && asMapDataset(dataset) !== null,
    });
  return isSeveral(datasets) ? mapChildren(datasets, loaderOf) : loaderOf(datasets);
}

const HOOKS: Record<`${Split}Dataloader`, (this: Fields) => unknown> = {
  trainDataloader() {
    return loadersOf(this.trainDataset, this, true);
  },
  valDataloader() {
    return loadersOf(this.valDataset, this);
  },
  testDataloader() {
    return loadersOf(this.testDataset, this);
  },
  predictDataloader() {
    return loadersOf(this.predictDataset, this);
  },
};

registerBuiltIns('fromDatasets', HOOKS);

/** Builds a `DataModule` from the arguments of `fromDatasets`. Names that are none of its options go to the constructor. */
export function fromDatasets<T extends object>(
  DataModule: new (hparams: never) => T,
  args: readonly unknown[],
): T & LoaderSettings {
  const call = `${DataModule.name}.fromDatasets`;
  const last = args.at(-1);
  const isNamed =
    isPlainObject(last) && (ORDER.some((name) => name in last) || !(isDataset(last) || isSeveral(last)));
  const rest = isNamed ? { ...last } : {};
  const named = Object.fromEntries(ORDER.map((name) => [name, rest[name]]));
  for (const name of ORDER) delete rest[name];
  const options = nameArguments<FromDatasetsOptions>(
    call,
    [...(isNamed ? args.slice(0, -1) : args), named],
    ORDER,
  );
  const settings: LoaderSettings = {
    batchSize: checkWhole(call, 'batchSize', options.batchSize ?? 1, 1),
    numWorkers: checkWhole(call, 'numWorkers', options.numWorkers ?? 0),
  };
  const [stray] = Object.keys(rest);
  // The base class has no use for another name, which is therefore a mistake.
  if (stray && Object.getPrototypeOf(DataModule) === Function.prototype)
    nameArguments(call, [{ [stray]: 0 }], ORDER);

  const datamodule = new DataModule({ ...rest, ...settings } as never);
  for (const [name, value] of Object.entries(settings)) Reflect.set(datamodule, name, value);
  for (const split of SPLITS) {
    const datasets = options[`${split}Dataset`];
    if (datasets == null) continue;
    if (datasets instanceof DataLoader || !(isDataset(datasets) || isSeveral(datasets)))
      throw new TypeError(
        `${call}: ${split}Dataset must be a dataset, or an array or object of them, received ${describe(datasets)}.`,
      );
    Object.assign(datamodule, {
      [`${split}Dataset`]: datasets,
      [`${split}Dataloader`]: HOOKS[`${split}Dataloader`],
    });
  }
  return datamodule as T & LoaderSettings;
}
