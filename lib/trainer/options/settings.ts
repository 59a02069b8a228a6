// Checks the Trainer's options and fills in their defaults. Hardware is the connector's business.
import { A_DURATION, milliseconds, type Duration } from '../../common/duration';
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import { Callback, Logger, Profiler } from '../../core';
import { expandHome, resolveLocation } from '../../storage';
import type { HardwareOptions } from '../../strategies/connector';
import type { CurrentOptions } from './options';

type Rule = readonly [expected: string, accepts: (value: unknown) => boolean];

const from = (least: number): Rule => [
  `a whole number from ${least} up`,
  (value) => Number.isSafeInteger(value) && (value as number) >= least,
];
const either = (...rules: Rule[]): Rule => [
  rules.map(([expected]) => expected).join(', or '),
  (value) => rules.some(([, accepts]) => accepts(value)),
];
const oneOf = (...choices: unknown[]): Rule => [
  choices.map((choice) => describe(choice)).join(' or '),
  (value) => choices.includes(value),
];
const instances = (type: abstract new () => object): Rule => [
  `a ${type.name} or an array of them`,
  (value) => [value].flat().every((item) => item instanceof type),
];
const flag = oneOf(true, false);
const fraction: Rule = [
  'a fraction between 0 and 1',
  (value) => typeof value === 'number' && value > 0 && value < 1,
];
const batches = either(from(0), fraction, oneOf(Infinity));
const duration: Rule = [A_DURATION, (value) => milliseconds(value as Duration) >= 0];

const RULES: Record<Exclude<keyof CurrentOptions, keyof HardwareOptions>, Rule> = {
  maxEpochs: from(-1),
  minEpochs: from(0),
  maxSteps: from(-1),
  minSteps: from(0),
  maxTime: duration,
  fastDevRun: either(flag, from(0)),
  limitTrainBatches: batches,
  limitValBatches: batches,
  limitTestBatches: batches,
  limitPredictBatches: batches,
  overfitBatches: batches,
  valCheckInterval: either(from(1), fraction, duration),
  checkValEveryNEpoch: from(1),
  numSanityValSteps: from(-1),
  reloadDataloadersEveryNEpochs: from(0),
  useDistributedSampler: flag,
  accumulateGradBatches: from(1),
  gradientClipVal: ['a number from 0 up', (value) => typeof value === 'number' && value >= 0],
  gradientClipAlgorithm: oneOf('norm', 'value'),
  syncBatchnorm: flag,
  callbacks: instances(Callback),
  logger: either(flag, instances(Logger)),
  logEveryNSteps: from(0),
  enableAutologHparams: flag,
  enableCheckpointing: flag,
  enableProgressBar: flag,
  enableModelSummary: flag,
  profiler: either(oneOf('simple', 'trace', 'pytorch'), ['a Profiler', (value) => value instanceof Profiler]),
  barebones: flag,
  defaultRootDir: ['a path', (value) => typeof value === 'string'],
  compile: oneOf(true, false, 'exact'),
  deterministic: oneOf(true, false, 'warn'),
  benchmark: flag,
  detectAnomaly: flag,
  inferenceMode: flag,
};

/** The keys of {@link CurrentOptions}. */
export const optionNames = ['accelerator', 'devices', 'numNodes', 'strategy', 'precision', 'plugins'].concat(
  Object.keys(RULES),
);

const DEFAULTS = {
  maxSteps: -1,
  limitTrainBatches: Infinity,
  limitValBatches: Infinity,
  limitTestBatches: Infinity,
  limitPredictBatches: Infinity,
  overfitBatches: 0,
  numSanityValSteps: 2,
  reloadDataloadersEveryNEpochs: 0,
  useDistributedSampler: true,
  accumulateGradBatches: 1,
  logEveryNSteps: 50,
  enableAutologHparams: true,
  enableCheckpointing: true,
  enableProgressBar: true,
  enableModelSummary: true,
  inferenceMode: true,
};

const BAREBONES = {
  logger: false,
  logEveryNSteps: 0,
  enableCheckpointing: false,
  enableProgressBar: false,
  enableModelSummary: false,
  numSanityValSteps: 0,
  fastDevRun: false,
  detectAnomaly: false,
  profiler: undefined,
} satisfies CurrentOptions;

/** The options, checked and with their defaults. */
export type Settings = CurrentOptions &
  typeof DEFAULTS & { fastDevRun: number; checkValEveryNEpoch: number | null; defaultRootDir: string };

/** Throws if an option that is set has a value that it cannot take. */
export function checkValues(call: string, given: CurrentOptions): void {
  for (const [name, [expected, accepts]] of Object.entries(RULES)) {
    const value: unknown = Reflect.get(given, name);
    if (value !== undefined && !accepts(value)) {
      throw new MisconfigurationError(`${call}: ${name} must be ${expected}, received ${describe(value)}.`);
    }
  }
}

/** Checks `options`, in which `null` and `undefined` select a default, and applies those that imply others. */
export function resolveSettings(options: CurrentOptions): Settings {
  const given = Object.fromEntries(
    Object.entries(options).filter(([, value]) => value != null),
  ) as CurrentOptions;
  checkValues('new Trainer', given);
  const settings: Settings = {
    ...DEFAULTS,
    ...given,
    ...(given.barebones && barebones(given)),
    fastDevRun: Number(given.fastDevRun ?? 0),
    checkValEveryNEpoch: options.checkValEveryNEpoch === null ? null : (given.checkValEveryNEpoch ?? 1),
    defaultRootDir: resolveLocation(expandHome(given.defaultRootDir ?? '.')),
  };
  if (settings.maxSteps === -1 && !settings.maxTime)
    settings.maxEpochs ??= Math.max(1000, settings.minEpochs ?? 0);
  if (settings.checkValEveryNEpoch === null && fraction[1](settings.valCheckInterval)) {
    throw new MisconfigurationError(
      'new Trainer: with checkValEveryNEpoch: null, valCheckInterval must be a count of batches or a duration.',
    );
  }
  if (settings.overfitBatches)
    settings.limitTrainBatches = settings.limitValBatches = settings.overfitBatches;
  return settings.fastDevRun ? { ...settings, ...fastDevRun(settings.fastDevRun) } : settings;
}

function barebones(given: CurrentOptions): typeof BAREBONES {
  const wanted = Object.keys(BAREBONES).find((name) => [Reflect.get(given, name)].flat().some(Boolean));
  if (wanted === undefined) return BAREBONES;
  throw new MisconfigurationError(`new Trainer: barebones: true turns ${wanted} off. Remove one of the two.`);
}

function fastDevRun(count: number): Partial<Settings> {
  return {
    maxEpochs: 1,
    maxSteps: count,
    maxTime: undefined,
    limitTrainBatches: count,
    limitValBatches: count,
    limitTestBatches: count,
    limitPredictBatches: count,
    numSanityValSteps: 0,
    valCheckInterval: undefined,
    checkValEveryNEpoch: 1,
  };
}

/** The settings that a callback or a strategy may change after the Trainer is made. */
export function adjustableOf({ maxEpochs, maxSteps, accumulateGradBatches }: Settings): Partial<Settings> {
  return { maxEpochs, maxSteps, accumulateGradBatches };
}

/** A `maxEpochs` or `maxSteps` as a number to compare with. */
export function limit(setting: number | undefined): number {
  return setting === undefined || setting === -1 ? Infinity : setting;
}
