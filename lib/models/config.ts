// A model's `config.json`: the defaults of its family, what a caller overrides, and what is refused.
import { isDeepStrictEqual } from 'node:util';
import { checkChoice, checkOptions } from '../common/arguments';
import { camelCase } from '../common/names';
import { checkWhole } from '../common/ranges';
import { describe, isArray, isPlainObject } from '../common/values';

const PROBLEM_TYPES = ['regression', 'single_label_classification', 'multi_label_classification'] as const;
const MAX_LABELS = 2 ** 22;

/** Which loss a sequence or image classifier uses. */
export type ProblemType = (typeof PROBLEM_TYPES)[number];

/** The contents of a `config.json` under its own keys, completed with the defaults of its family. */
export interface PretrainedConfig {
  model_type: string;
  num_labels: number;
  id2label: Record<number, string>;
  label2id: Record<string, number>;
  /** When it is `null`, the first labels settle it. */
  problem_type: ProblemType | null;
  pad_token_id: number | null;
  bos_token_id: number | null;
  eos_token_id: number | number[] | null;
  [setting: string]: unknown;
}

/** What the models of one `model_type` have in common. */
export interface ModelFamily {
  /** The `model_type` of its `config.json`. */
  modelType: string;
  /** The field in which a model with a head holds the bare one. A checkpoint may have this prefix or lack it. */
  baseModelPrefix: string;
  /** The value of each setting that a `config.json` may leave out. */
  defaults: Readonly<Record<string, unknown>>;
  /** The family's own keys for common ones, as GPT-2 has `n_embd` for `hidden_size`. A config has both. */
  aliases?: Readonly<Record<string, string>>;
  /** Settings of which only one value is implemented. Any other but `null` is refused. */
  fixed?: Readonly<Record<string, unknown>>;
  /** Parts of keys that files spell differently from the model. They are replaced in order, and back when saving. */
  renames?: readonly (readonly [stored: string, own: string])[];
  /** Keys that files may hold and the model has no use for. */
  ignoredKeys?: RegExp;
}

/** Settings that replace those of a `config.json`. Any of its keys may be given, in camelCase. */
export interface ConfigOverrides {
  /** The number of outputs of a classifier. */
  numLabels?: number;
  /** The names of the labels, which also give their number. */
  id2label?: readonly string[] | Readonly<Record<number, string>>;
  problemType?: ProblemType | null;
  /** Reads the model as one of this family, such as `'roberta'` for a CamemBERT. */
  modelType?: string;
  [setting: string]: unknown;
}

const COMMON = { problem_type: null, pad_token_id: null, bos_token_id: null, eos_token_id: null };
const LABEL_KEYS = ['num_labels', 'id2label', 'label2id'];
const FIXED = { quantization_config: null, pruned_heads: {}, per_layer_config: {} };

/** The configurations that are complete. A model and the models inside it share one. */
const resolved = new WeakSet<object>();

/** Throws if `settings`, the contents of `file`, departs from one of the values in `fixed`. */
export function refuseUnsupported(
  call: string,
  file: string,
  settings: Readonly<Record<string, unknown>>,
  fixed: Readonly<Record<string, unknown>>,
): void {
  for (const [key, only] of Object.entries(fixed)) {
    const value = settings[key];
    if (value == null || isDeepStrictEqual(isPlainObject(value) ? { ...value } : value, only)) continue;
    const supported = only === null ? '' : ` Only ${describe(only)} is.`;
    throw new Error(
      `${call}: ${file} has ${key}: ${describe(value, 1)}, which is not supported.${supported}`,
    );
  }
}

/** The settings of the labels, from their names or their number. */
function labelsOf(call: string, id2label: unknown, count: unknown): Record<string, unknown> {
  if (id2label == null) {
    const length = checkWhole(call, 'numLabels', count ?? 2, 0, MAX_LABELS);
    id2label = Array.from({ length }, (_, id) => `LABEL_${id}`);
  }
  if (!isArray(id2label) && !isPlainObject(id2label))
    throw new TypeError(`${call}: id2label must be an array of names, received ${describe(id2label)}.`);
  const labels = Object.entries(id2label);
  if (count != null && count !== labels.length)
    throw new RangeError(
      `${call}: numLabels is ${describe(count)}, but id2label has ${labels.length} names.`,
    );
  return {
    num_labels: labels.length,
    id2label: Object.fromEntries(labels),
    label2id: Object.fromEntries(labels.map(([id, name]) => [name, Number(id)])),
  };
}

/** A list may stand for a number, as two sides do for `image_size` and several tokens for `eos_token_id`. */
function checkKinds(call: string, config: Record<string, unknown>, defaults: ModelFamily['defaults']): void {
  for (const [key, usual] of Object.entries(defaults)) {
    const value = config[key];
    const isAlike = isArray(usual) ? isArray(value) : value === null || typeof value === typeof usual;
    if (usual === null || isAlike || (typeof usual === 'number' && isArray(value))) continue;
    throw new TypeError(`${call}: ${key} must be like ${describe(usual)}, received ${describe(value)}.`);
  }
}

/** `settings` without those that are `undefined`, and under the family's own keys. */
function underOwnKeys(call: string, family: ModelFamily, settings: object): Record<string, unknown> {
  const own = Object.fromEntries<unknown>(
    Object.entries(settings).filter(([, value]) => value !== undefined),
  );
  for (const [alias, key] of Object.entries(family.aliases ?? {})) {
    if (own[alias] == null || (own[key] ??= own[alias]) === own[alias]) continue;
    throw new RangeError(
      `${call}: ${alias} and ${key} are one setting, but are ${describe(own[alias])} and ${describe(own[key])}.`,
    );
  }
  return own;
}

/**
 * Completes and checks the settings `given`, with the camelCase `overrides` in their place. `otherOptions` are the
 * names that the caller has taken out, which a misspelt override may also mean.
 */
export function resolveConfig(
  call: string,
  family: ModelFamily,
  given: unknown,
  overrides: ConfigOverrides = {},
  otherOptions: readonly string[] = [],
): PretrainedConfig {
  if (!isPlainObject(given))
    throw new TypeError(`${call}: expected the object of a config.json, received ${describe(given)}.`);
  const config: Record<string, unknown> = { model_type: family.modelType, ...COMMON, ...family.defaults };
  const fixed = { ...FIXED, ...family.fixed };
  const known = [...Object.keys({ ...config, ...fixed, ...family.aliases }), ...LABEL_KEYS];
  const misspelt = known.find((key) => camelCase(key) !== key && Object.hasOwn(given, camelCase(key)));
  if (misspelt) throw new TypeError(`${call}: a config has the keys of config.json: write '${misspelt}'.`);
  Object.assign(config, underOwnKeys(call, family, given));
  Object.assign(config, labelsOf(call, config.id2label, config.id2label ? null : config.num_labels));

  const keys = new Map([...known, ...Object.keys(config)].map((key) => [camelCase(key), key]));
  checkOptions(call, overrides, [...keys.keys(), ...otherOptions]);
  const { numLabels, id2label, ...others } = overrides;
  if (id2label !== undefined || (numLabels !== undefined && numLabels !== config.num_labels)) {
    const labels = labelsOf(call, id2label, numLabels);
    if (labels.num_labels !== config.num_labels) config.problem_type = null;
    Object.assign(config, labels);
  }
  const spelt = Object.entries(others).map(([name, value]) => [keys.get(name)!, value] as const);
  Object.assign(config, underOwnKeys(call, family, Object.fromEntries(spelt)));
  for (const [alias, key] of Object.entries(family.aliases ?? {})) config[alias] = config[key];

  // The weights of a relative may well fit, and would then give wrong outputs.
  if (config.model_type !== family.modelType) {
    throw new Error(
      `${call}: the class is for the model_type '${family.modelType}', and the config has ${describe(config.model_type)}. If they compute the same, pass modelType: '${family.modelType}'.`,
    );
  }
  refuseUnsupported(call, 'the config', config, fixed);
  checkKinds(call, config, family.defaults);
  if (config.problem_type !== null) checkChoice(call, 'problem type', config.problem_type, PROBLEM_TYPES);
  // The copy shares no list with the family's defaults, or with the caller.
  const copy = JSON.parse(JSON.stringify(config)) as PretrainedConfig;
  resolved.add(copy);
  return copy;
}

/** Whether `config` came from {@link resolveConfig}. */
export function isResolved(config: object): config is PretrainedConfig {
  return resolved.has(config);
}
