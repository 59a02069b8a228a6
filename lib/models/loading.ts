// Builds a model from a `config.json`, and fills it from the files beside that.
import { checkChoice } from '../common/arguments';
import { describe, isPlainObject } from '../common/values';
import { deferInit, type Initializers } from '../nn/deferred-init';
import { buildFrom, openSource, readJson, type Source, type SourceOptions } from '../pretrained/source';
import type { PathLike } from '../serialization';
import { checkPath } from '../serialization/input-file';
import { exists, resolveLocation } from '../storage';
import { getDefaultDtype, withDefaultDtype, type Device, type FloatDType } from '../tensor';
import { resolveConfig, type ConfigOverrides } from './config';
import type { ModelClass, PreTrainedModel } from './pretrained-model';
import { WeightLoader } from './weight-loader';

/** Options of `fromConfig`. */
export interface FromConfigOptions extends ConfigOverrides {
  /** The dtype of the weights, or `'auto'` for the one that the config names. Default: `torch.getDefaultDtype()`. */
  dtype?: FloatDType | 'auto';
  /** Where the weights go. Default: the CPU. */
  device?: Device;
}

/** Options of `fromPretrained`. */
export interface FromPretrainedOptions extends SourceOptions, FromConfigOptions {
  /** Leaves random each weight whose shape differs from the checkpoint's. Giving the labels does that for the head. */
  ignoreMismatchedSizes?: boolean;
}

/** Chooses the class for a `model_type`. */
type ChooseClass<Model> = (modelType: unknown) => ModelClass<Model>;

export const CONFIG_FILE = 'config.json';
export const GENERATION_FILE = 'generation_config.json';

const DTYPES = ['float32', 'float64', 'float16', 'bfloat16'] as const;
const FILE_OPTIONS = ['revision', 'cacheDir', 'token', 'ignoreMismatchedSizes'];

function checkObject(call: string, what: string, value: unknown): void {
  if (!isPlainObject(value)) throw new TypeError(`${call}: expected ${what}, received ${describe(value)}.`);
}

/** A model whose parameters hold nothing yet, and their initialisers. */
function build<Model extends PreTrainedModel>(
  call: string,
  choose: ChooseClass<Model>,
  settings: Record<string, unknown>,
  { dtype = getDefaultDtype(), device, ...overrides }: FromConfigOptions,
  otherOptions: readonly string[] = [],
): [Model, Initializers] {
  const type = choose(overrides.modelType ?? settings.model_type);
  const config = resolveConfig(call, type.family, settings, overrides, ['dtype', 'device', ...otherOptions]);
  const named = dtype === 'auto' ? (config.dtype ?? config.torch_dtype ?? getDefaultDtype()) : dtype;
  const [model, initializers] = withDefaultDtype(checkChoice(call, 'dtype', named, DTYPES), () =>
    deferInit(() => new type(config)),
  );
  return [device ? model.to(device) : model, initializers];
}

/** Implements `fromConfig`. */
export function makeModel<Model extends PreTrainedModel>(
  call: string,
  settings: Record<string, unknown>,
  options: FromConfigOptions,
  choose: ChooseClass<Model>,
): Model {
  checkObject(call, 'the object of a config.json', settings);
  checkObject(call, 'an object of options', options);
  const [model, initializers] = build(call, choose, settings, options);
  for (const parameter of model.parameters()) initializers.get(parameter)?.();
  return model;
}

/** Separates the options that say where files come from, and opens them. */
export async function openModel(
  call: string,
  source: PathLike,
  options: FromPretrainedOptions,
): Promise<[Source, FromPretrainedOptions]> {
  checkObject(call, 'an object of options', options);
  const { revision, cacheDir, token, ...others } = options;
  return [await openSource(call, source, { revision, cacheDir, token }), others];
}

/** Implements `fromPretrained`. */
export async function loadModel<Model extends PreTrainedModel>(
  call: string,
  source: PathLike,
  options: FromPretrainedOptions,
  choose: ChooseClass<Model>,
): Promise<Model> {
  const [files, others] = await openModel(call, source, options);
  return readModel(files, checkPath(call, source), others, choose);
}

/** {@link loadModel} for files that are open, and come from `nameOrPath`. */
export async function readModel<Model extends PreTrainedModel>(
  files: Source,
  nameOrPath: string,
  { ignoreMismatchedSizes = false, ...options }: FromPretrainedOptions,
  choose: ChooseClass<Model>,
): Promise<Model> {
  const { call } = files;
  if (!files.has(CONFIG_FILE) && files.has('adapter_config.json'))
    throw new Error(
      `${call}: '${nameOrPath}' holds an adapter. Load its base model, and then call loadLora.`,
    );
  const settings = await readJson<Record<string, unknown>>(files, CONFIG_FILE);
  const [model, initializers] = buildFrom(files, CONFIG_FILE, () =>
    build(call, choose, settings, options, FILE_OPTIONS),
  );
  model.nameOrPath = (await exists(nameOrPath)) ? resolveLocation(nameOrPath) : nameOrPath;
  if ('generationConfig' in model && files.has(GENERATION_FILE))
    model.generationConfig = await readJson(files, GENERATION_FILE);

  const hasNewLabels = options.numLabels !== undefined || options.id2label !== undefined;
  const mayDiffer = ignoreMismatchedSizes ? 'any' : hasNewLabels ? 'head' : 'none';
  const unfilled = await new WeightLoader(model, files, mayDiffer).load();
  for (const tensor of unfilled) initializers.get(tensor)?.();
  return model.eval();
}
