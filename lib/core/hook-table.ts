// Every hook: which classes have it, whether it must be synchronous, and what `log` records in it. The compiler
// checks the table against the classes, so a hook that is declared there needs a row here, with the right owners.
import type { Module } from '../nn/module';
import type { Callback } from './callback';
import type { LightningDataModule } from './data-module';
import type { LightningModule } from './lightning-module';

/** `'step'` and `'epoch'` name what `log` records by default. Under `'epochOnly'` there is no step to record. */
export type LogRule = 'step' | 'epoch' | 'epochOnly';

/** The kinds of object that have hooks, with their members. A module's `stateDict` is `nn.Module`'s, and no hook. */
interface Owners {
  callback: Callback;
  module: Omit<LightningModule, keyof Module>;
  data: LightningDataModule;
}

/** A kind of object that has hooks. */
export type OwnerKind = keyof Owners;

const CALLBACK = { callback: true } as const;
const MODULE = { module: true } as const;
const CALLBACK_AND_MODULE = { ...CALLBACK, ...MODULE };
const CALLBACK_AND_DATA = { ...CALLBACK, data: true } as const;
const MODULE_AND_DATA = { ...MODULE, data: true } as const;
const ALL = { ...CALLBACK, ...MODULE_AND_DATA };

const TABLE = {
  configureCallbacks: MODULE,
  onFitStart: CALLBACK_AND_MODULE,
  prepareData: MODULE_AND_DATA,
  setup: ALL,
  configureModel: MODULE,
  configureOptimizers: MODULE,
  onPretrainRoutineStart: CALLBACK_AND_MODULE,
  onSanityCheckStart: CALLBACK,
  onSanityCheckEnd: CALLBACK,
  onFitEnd: CALLBACK_AND_MODULE,
  onException: CALLBACK_AND_DATA,
  teardown: ALL,

  stateDict: CALLBACK_AND_DATA,
  loadStateDict: CALLBACK_AND_DATA,
  onSaveCheckpoint: CALLBACK_AND_MODULE,
  onLoadCheckpoint: CALLBACK_AND_MODULE,

  trainDataloader: MODULE_AND_DATA,
  valDataloader: MODULE_AND_DATA,
  testDataloader: MODULE_AND_DATA,
  predictDataloader: MODULE_AND_DATA,
  onBeforeBatchTransfer: MODULE_AND_DATA,
  transferBatchToDevice: MODULE_AND_DATA,
  onAfterBatchTransfer: MODULE_AND_DATA,

  onTrainStart: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onTrainEpochStart: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onTrainBatchStart: { ...CALLBACK_AND_MODULE, log: 'step' },
  tbpttSplitBatch: { ...MODULE, sync: true },
  trainingStep: { ...MODULE, sync: true, log: 'step' },
  trainingStepEnd: { ...MODULE, sync: true, log: 'step' },
  onBeforeZeroGrad: { ...CALLBACK_AND_MODULE, sync: true, log: 'step' },
  optimizerZeroGrad: { ...MODULE, sync: true, log: 'step' },
  onBeforeBackward: { ...CALLBACK_AND_MODULE, sync: true, log: 'step' },
  backward: { ...MODULE, sync: true, log: 'step' },
  onAfterBackward: { ...CALLBACK_AND_MODULE, sync: true, log: 'step' },
  onBeforeOptimizerStep: { ...CALLBACK_AND_MODULE, sync: true, log: 'step' },
  configureGradientClipping: { ...MODULE, sync: true, log: 'step' },
  optimizerStep: { ...MODULE, sync: true, log: 'step' },
  lrSchedulerStep: { ...MODULE, sync: true },
  onTrainBatchEnd: { ...CALLBACK_AND_MODULE, log: 'step' },
  trainingEpochEnd: { ...MODULE, log: 'epochOnly' },
  onTrainEpochEnd: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onTrainEnd: CALLBACK_AND_MODULE,

  onValidationModelZeroGrad: MODULE,
  onValidationModelEval: MODULE,
  onValidationStart: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onValidationEpochStart: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onValidationBatchStart: { ...CALLBACK_AND_MODULE, log: 'epoch' },
  validationStep: { ...MODULE, sync: true, log: 'epoch' },
  validationStepEnd: { ...MODULE, sync: true, log: 'epoch' },
  onValidationBatchEnd: { ...CALLBACK_AND_MODULE, log: 'epoch' },
  validationEpochEnd: { ...MODULE, log: 'epochOnly' },
  onValidationEpochEnd: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onValidationEnd: CALLBACK_AND_MODULE,
  onValidationModelTrain: MODULE,

  onTestModelEval: MODULE,
  onTestStart: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onTestEpochStart: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onTestBatchStart: { ...CALLBACK_AND_MODULE, log: 'epoch' },
  testStep: { ...MODULE, sync: true, log: 'epoch' },
  testStepEnd: { ...MODULE, sync: true, log: 'epoch' },
  onTestBatchEnd: { ...CALLBACK_AND_MODULE, log: 'epoch' },
  testEpochEnd: { ...MODULE, log: 'epochOnly' },
  onTestEpochEnd: { ...CALLBACK_AND_MODULE, log: 'epochOnly' },
  onTestEnd: CALLBACK_AND_MODULE,
  onTestModelTrain: MODULE,

  onPredictModelEval: MODULE,
  onPredictStart: CALLBACK_AND_MODULE,
  onPredictEpochStart: CALLBACK_AND_MODULE,
  onPredictBatchStart: CALLBACK_AND_MODULE,
  predictStep: { ...MODULE, sync: true },
  onPredictBatchEnd: CALLBACK_AND_MODULE,
  onPredictEpochEnd: CALLBACK_AND_MODULE,
  onPredictEnd: CALLBACK_AND_MODULE,
} as const;

/** The name of a hook. */
export type HookName = keyof typeof TABLE;

/** The name of a hook that must not return a promise. */
export type SyncHookName = {
  [N in HookName]: (typeof TABLE)[N] extends { sync: true } ? N : never;
}[HookName];

/** What `T` declares as an optional method, or names `on…`. */
type HooksOf<T> = {
  [N in keyof T]-?: T[N] extends (...args: never) => unknown
    ? Extract<N, `on${string}`>
    : NonNullable<T[N]> extends (...args: never) => unknown
      ? N
      : never;
}[keyof T];

type Result<N> = {
  [K in OwnerKind]: N extends keyof Owners[K]
    ? ReturnType<Extract<Owners[K][N], (...args: never) => unknown>>
    : never;
}[OwnerKind];

/** The row that the declarations of `N` call for. One that is declared to return `unknown` may be of either kind. */
type Row<N> = { [K in OwnerKind as N extends keyof Owners[K] ? K : never]: true } & {
  [K in OwnerKind as N extends keyof Owners[K] ? never : K]?: undefined;
} & { log?: LogRule } & (unknown extends Result<N>
    ? { sync?: true }
    : [Extract<Result<N>, PromiseLike<unknown>>] extends [never]
      ? { sync: true }
      : { sync?: undefined });

/** Each hook's row. One with no log rule cannot log. */
export const HOOKS: Readonly<Record<HookName, { [K in OwnerKind | 'sync']?: true } & { log?: LogRule }>> =
  TABLE satisfies { [N in HookName | { [K in OwnerKind]: HooksOf<Owners[K]> }[OwnerKind]]: Row<N> };

/** The hooks of one kind of object. */
export function hooksOf(kind: OwnerKind): HookName[] {
  return (Object.keys(HOOKS) as HookName[]).filter((name) => HOOKS[name][kind]);
}
