// Sorts out the arguments of `fit`, `start`, `validate`, `test` and `predict`: a model, its data, and options.
import { checkSignal, nameArguments } from '../../common/arguments';
import { describe, isPlainObject } from '../../common/values';
import { LightningDataModule, LightningModule, type TrainerFn, type TrainerView } from '../../core';
import { isLoader } from '../../data/combined-loader';
import { JOB_OPTIONS } from '../job/options';
import type { StartOptions } from '../job/types';
import type { Split } from '../loops/feeds';
import type { EvaluateOptions, PredictOptions } from './options';

/** For each method, the data that it takes by position, and the names under which it takes the same. */
const DATA: Record<TrainerFn, [split: Split, name: string][]> = {
  fit: [
    ['train', 'trainDataloaders'],
    ['val', 'valDataloaders'],
  ],
  validate: [['val', 'dataloaders']],
  test: [['test', 'dataloaders']],
  predict: [['predict', 'dataloaders']],
};

/** The parameters that follow the data, in Lightning's order. */
const OPTIONS: Record<TrainerFn, string[]> = {
  fit: ['datamodule', 'ckptPath', 'weightsOnly'],
  validate: ['ckptPath', 'verbose', 'datamodule', 'weightsOnly'],
  test: ['ckptPath', 'verbose', 'datamodule', 'weightsOnly'],
  predict: ['datamodule', 'returnPredictions', 'ckptPath', 'weightsOnly'],
};

/** The arguments of one call. */
export interface Call {
  fn: TrainerFn;
  model: LightningModule;
  datamodule: LightningDataModule | undefined;
  data: Partial<Record<Split, unknown>>;
  options: EvaluateOptions & PredictOptions & StartOptions;
  /** The arguments after the model with which another process makes the same call. */
  args: unknown[];
}

const isJobOption = (name: string): boolean => JOB_OPTIONS.some((option) => option === name);

/** Checks the arguments of `method`. A last plain object holds options, unless it holds only loaders. */
export function readCall(method: TrainerFn | 'start', model: unknown, rest: readonly unknown[]): Call {
  const call = `Trainer.${method}`;
  const fn = method === 'start' ? 'fit' : method;
  if (!(model instanceof LightningModule)) {
    throw new TypeError(`${call}: expected an instance of a LightningModule, received ${describe(model)}.`);
  }
  const names = [
    ...DATA[fn].map(([, name]) => name),
    ...OPTIONS[fn],
    'signal',
    ...(method === 'start' ? JOB_OPTIONS : []),
  ];
  const positional = rest.slice(0, rest.findLastIndex((argument) => argument != null) + 1);
  const last = positional.at(-1);
  const isOptions =
    isPlainObject(last) &&
    !isLoader(last) &&
    (Object.keys(last).some((key) => names.includes(key) && !(isJobOption(key) && isLoader(last[key]))) ||
      !Object.values(last).some(isLoader));
  const byName = isOptions ? (positional.pop() as Record<string, unknown>) : {};
  const afterData = positional.splice(DATA[fn].length).map((argument) => argument ?? undefined);
  const skipped = DATA[fn].map(() => undefined);
  const named = nameArguments<Record<string, unknown>>(call, [...skipped, ...afterData, byName], names);
  // By name, null asks for the model's own weights where the best checkpoint's are the default.
  if (byName.ckptPath === null) named.ckptPath ??= null;
  if (named.ckptPath != null && (typeof named.ckptPath !== 'string' || named.ckptPath === '')) {
    throw new TypeError(
      `${call}: ckptPath must be a path, 'last' or 'best', received ${describe(named.ckptPath)}.`,
    );
  }

  checkSignal(call, named.signal);
  const travelling = Object.fromEntries(
    Object.entries(named).filter(([name]) => name !== 'signal' && !isJobOption(name)),
  );
  const args = [...positional, travelling];
  const datamodule =
    positional[0] instanceof LightningDataModule ? positional.splice(0, 1, null)[0] : named.datamodule;
  const data = Object.fromEntries(DATA[fn].map(([split, name], i) => [split, positional[i] ?? named[name]]));
  if (datamodule != null && !(datamodule instanceof LightningDataModule)) {
    throw new TypeError(
      `${call}: datamodule must be a LightningDataModule, received ${describe(datamodule)}.`,
    );
  }
  if (datamodule && Object.values(data).some((loaders) => loaders != null)) {
    throw new TypeError(`${call}: both a data module and loaders were given. Pass one or the other.`);
  }
  return {
    fn,
    model: model as LightningModule,
    datamodule: datamodule ?? undefined,
    data,
    options: named,
    args,
  };
}

/** {@link readCall} where the model may be left out. It is then the last one, at its best checkpoint if it has one. */
export function readEvaluation(
  method: Exclude<TrainerFn, 'fit'>,
  trainer: TrainerView,
  first: unknown,
  rest: readonly unknown[],
): Call {
  const isOptions = isPlainObject(first) && rest.length === 0;
  if (first != null && !isOptions) return readCall(method, first, rest);
  const call = readCall(method, trainer.lightningModule, isOptions ? [first] : rest);
  // With no monitor the best is only the newest, and the model's own weights are at least as new.
  const isRanked = trainer.checkpointCallback?.bestModelScore !== undefined;
  if (call.options.ckptPath !== undefined || !isRanked) return call;
  return { ...call, options: { ...call.options, ckptPath: 'best' } };
}
