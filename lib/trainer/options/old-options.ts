// The option names of earlier Lightning versions, translated to today's. No other file knows them.
import { checkChoice } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { describe, isArray } from '../../common/values';
import { warn } from '../../common/warn';
import type { Callback } from '../../core';
import type { Nullable } from '../../core/types';
import { StrategyRegistry } from '../../strategies';
import type { CurrentOptions } from './options';

type OldStrategyName = 'dp' | 'ddp' | 'ddp2' | 'ddp_spawn' | 'ddp_cpu';

/** Options that earlier versions of Lightning had. Each is translated, and must not contradict its successor. */
export interface OldOptions {
  /** Now `accelerator: 'cuda'` and `devices`. `0` selects the CPU. */
  gpus?: number | string | readonly number[] | null;
  /** Now `accelerator: 'cpu'` and `devices`. */
  numProcesses?: number | null;
  /** Now `strategy`. */
  distributedBackend?: string | null;
  /** Now `precision: 16`, but this one insists on a GPU. */
  useAmp?: boolean;
  /** Only `'native'` exists. */
  ampBackend?: 'native';
  /** Now `defaultRootDir`. */
  defaultSavePath?: string;
  /** Now `enableProgressBar`. */
  showProgressBar?: boolean;
  /** Now `limitTrainBatches`; here 1 means all. */
  trainPercentCheck?: number;
  /** Now `limitValBatches`; here 1 means all. */
  valPercentCheck?: number;
  /** Now `limitTestBatches`; here 1 means all. */
  testPercentCheck?: number;
  /** Now `enableCheckpointing`, or an item of `callbacks`. */
  checkpointCallback?: boolean | Callback | null;
  /** Now `enableModelSummary`, or a `ModelSummary` callback. */
  weightsSummary?: 'top' | 'full' | null;
}

/** Everything that `new Trainer` takes. `accelerator` once named the strategy, and still may. */
export interface TrainerOptions extends Nullable<Omit<CurrentOptions, 'accelerator'>>, OldOptions {
  accelerator?: CurrentOptions['accelerator'] | OldStrategyName | null;
}

/** Today's options, and the two old wishes that they cannot express. */
export interface Translation {
  options: CurrentOptions;
  /** Why a run must be refused unless it is on a GPU. */
  needsGpu?: string;
  /** How deep the default model summary goes. */
  summaryDepth: number;
}

/** The keys of {@link OldOptions}. */
export const oldOptionNames = Object.keys({
  gpus: 0,
  numProcesses: 0,
  distributedBackend: 0,
  useAmp: 0,
  ampBackend: 0,
  defaultSavePath: 0,
  showProgressBar: 0,
  trainPercentCheck: 0,
  valPercentCheck: 0,
  testPercentCheck: 0,
  checkpointCallback: 0,
  weightsSummary: 0,
} satisfies Record<keyof OldOptions, 0>);

const SYNONYMS: Record<string, unknown> = { gpu: 'cuda', 16: '16-mixed' };

/** Collects today's options, remembering where each came from so that a contradiction names both sides. */
class Translator {
  readonly options: CurrentOptions;
  readonly #sources = new Map<string, string>();

  constructor(private readonly given: TrainerOptions) {
    const current = Object.entries(given).filter(([name]) => !oldOptionNames.includes(name));
    this.options = Object.fromEntries(current);
  }

  /** The old option `source` implies that `name` is `value`. */
  imply<Name extends keyof CurrentOptions>(
    source: keyof TrainerOptions,
    name: Name,
    value: CurrentOptions[Name],
  ): void {
    const show = (key: string): string => `${key}: ${describe(Reflect.get(this.given, key))}`;
    const canonical = (item: unknown): string => describe(SYNONYMS[String(item)] ?? item);
    const present = this.options[name];
    if (present != null && present !== 'auto' && canonical(present) !== canonical(value)) {
      throw new MisconfigurationError(
        `new Trainer: ${show(source)} contradicts ${show(this.#sources.get(name) ?? name)}. ` +
          `Remove ${source}, which is an old way to set ${name}.`,
      );
    }
    this.options[name] = value;
    this.#sources.set(name, source);
  }
}

/** Rewrites old option names as today's. */
export function translateOldOptions(given: TrainerOptions): Translation {
  const translator = new Translator(given);
  translateHardware(given, translator);
  translateReporting(given, translator);

  for (const [old, name] of [
    ['trainPercentCheck', 'limitTrainBatches'],
    ['valPercentCheck', 'limitValBatches'],
    ['testPercentCheck', 'limitTestBatches'],
  ] as const) {
    const fraction = given[old];
    if (fraction == null) continue;
    if (!(fraction >= 0 && fraction <= 1)) {
      throw new RangeError(`new Trainer: ${old} must be from 0 to 1, received ${describe(fraction)}.`);
    }
    translator.imply(old, name, fraction === 1 ? Infinity : fraction);
  }

  if (given.ampBackend != null && given.ampBackend !== 'native') {
    throw new MisconfigurationError(
      `new Trainer: ampBackend ${describe(given.ampBackend)} is not available. Use 'native', or leave it out.`,
    );
  }
  if (given.useAmp) translator.imply('useAmp', 'precision', '16-mixed');
  else if (given.useAmp === false && /^16(-mixed)?$/.test(String(given.precision))) {
    translator.imply('useAmp', 'precision', 32);
  }

  return {
    options: translator.options,
    needsGpu: given.useAmp
      ? 'useAmp: true needs a GPU, and this Trainer has none. For float16 on the CPU, use precision: 16 instead.'
      : undefined,
    summaryDepth: given.weightsSummary === 'full' ? -1 : 1,
  };
}

function translateHardware(given: TrainerOptions, translator: Translator): void {
  const { accelerator, distributedBackend, gpus, numProcesses } = given;
  if (typeof accelerator === 'string' && StrategyRegistry.has(accelerator)) {
    delete translator.options.accelerator;
    translator.imply('accelerator', 'strategy', accelerator);
  }
  if (distributedBackend != null) translator.imply('distributedBackend', 'strategy', distributedBackend);

  const noGpus = gpus === 0 || gpus === '0' || (isArray(gpus) && gpus.length === 0);
  let onGpus = gpus != null && !noGpus;
  if (onGpus && translator.options.strategy === 'ddp_cpu') {
    warn(`new Trainer: 'ddp_cpu' runs on the CPU, so gpus: ${describe(gpus)} is ignored.`);
    onGpus = false;
  } else if (gpus != null) {
    translator.imply('gpus', 'accelerator', onGpus ? 'cuda' : 'cpu');
    if (onGpus) translator.imply('gpus', 'devices', gpus);
  }
  // One process was the old default, so beside GPUs it says nothing.
  if (numProcesses && !(onGpus && numProcesses === 1)) {
    translator.imply('numProcesses', 'accelerator', 'cpu');
    translator.imply('numProcesses', 'devices', numProcesses);
  }
}

function translateReporting(given: TrainerOptions, translator: Translator): void {
  const { defaultSavePath, showProgressBar, weightsSummary, checkpointCallback } = given;
  if (defaultSavePath != null) translator.imply('defaultSavePath', 'defaultRootDir', defaultSavePath);
  if (showProgressBar != null) translator.imply('showProgressBar', 'enableProgressBar', showProgressBar);
  if (weightsSummary !== undefined) {
    if (weightsSummary !== null)
      checkChoice('new Trainer', 'weightsSummary', weightsSummary, ['top', 'full']);
    translator.imply('weightsSummary', 'enableModelSummary', weightsSummary !== null);
  }
  if (checkpointCallback != null) {
    translator.imply('checkpointCallback', 'enableCheckpointing', checkpointCallback !== false);
    if (typeof checkpointCallback !== 'boolean') {
      translator.options.callbacks = [...new Set([given.callbacks ?? [], checkpointCallback].flat())];
    }
  }
}
