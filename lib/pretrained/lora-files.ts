// Adapters saved alone, in a folder with the two files of the PEFT library.
import { number, settings, text, whole } from '../common/layout';
import { sameShape } from '../common/shapes';
import { describe } from '../common/values';
import { checkModule } from '../nn/members';
import type { Module } from '../nn/module';
import { loadSafetensors, saveSafetensors, type PathLike } from '../serialization';
import { checkPath } from '../serialization/input-file';
import { joinLocation } from '../storage';
import { Parameter, Tensor } from '../tensor';
import { adapt, adaptersOf, headsOf, isAdaptable, LoraLinear, originOf, placesOf } from './lora';
import type { Adaptable, AdapterOrigin } from './lora';
import { buildFrom, openSource, readJson, writeJson, type SourceOptions } from './source';
import { TransposedLinear } from './transposed-linear';
import { readPickled } from './weights';

const CONFIG = 'adapter_config.json';
const WEIGHTS = 'adapter_model.safetensors';
const OLD_WEIGHTS = 'adapter_model.bin';
const PREFIX = 'base_model.model.';
/** What PEFT takes for a missing `r` or `lora_alpha`. */
const PEFT_DEFAULT = 8;
const ADAPTER_KEY = /\.lora_[AB]\.weight$/;

/** The flags, lists and tables of PEFT that leave an adapter plain. Any other that is set makes it a variant. */
const PLAIN_SETTINGS = [
  'auto_mapping',
  'ensure_weight_tying',
  'eva_config',
  'exclude_modules',
  'fan_in_fan_out',
  'inference_mode',
  'layers_pattern',
  'layers_to_transform',
  'modules_to_save',
  'runtime_config',
  'target_modules',
];

/** The ways to start an adapter that leave the base weights alone. PiSSA, OLoRA and the rest change them on loading. */
const PLAIN_STARTS: unknown[] = [null, true, false, 'gaussian', 'eva', 'orthogonal'];

interface AdapterConfig extends Record<string, unknown> {
  r?: number | null;
  lora_alpha?: number | null;
  lora_dropout?: number;
  task_type?: AdapterOrigin['taskType'];
  base_model_name_or_path?: string | null;
}

const configLayout = settings({
  r: whole(1),
  lora_alpha: number,
  lora_dropout: number,
  task_type: text,
  base_model_name_or_path: text,
});

/** The setting by which `config` computes something other than plain LoRA, if it has one. */
function variantOf(config: AdapterConfig): string | undefined {
  if (config.peft_type !== 'LORA') return 'peft_type';
  return Object.entries(config).find(([name, value]) => {
    if (name === 'init_lora_weights') return !PLAIN_STARTS.includes(value);
    const isSet = value === true || (typeof value === 'object' && Object.keys(value ?? {}).length > 0);
    return isSet && !PLAIN_SETTINGS.includes(name);
  })?.[0];
}

/** The parameters of `model` that are trainable, or were. */
function tunedParameters(model: Module): Set<Tensor> {
  const earlier = adaptersOf(model).flatMap(({ tuned }) => [...tuned]);
  return new Set([...earlier, ...model.parameters().filter(({ requiresGrad }) => requiresGrad)]);
}

/**
 * What of the state dict may differ from the base model's: adapters, tuned parameters, `heads`, and every buffer,
 * because a frozen batch norm still gathers statistics.
 */
function tunedState(model: Module, heads: readonly Module[]): [string, Tensor][] {
  const changed = new Set([...tunedParameters(model), ...heads.flatMap((head) => head.parameters())]);
  return Object.entries(model.stateDict({ keepVars: true })).filter(
    ([key, tensor]) => !(tensor instanceof Parameter) || changed.has(tensor) || ADAPTER_KEY.test(key),
  );
}

/** Writes the adapters of `model` into `folder`, with all else that training can have changed, for {@link loadLora} or PEFT. */
export async function saveLora(model: Module, folder: PathLike): Promise<void> {
  const call = 'saveLora';
  const target = checkPath(call, folder);
  const places = placesOf(call, model);
  const adapters = places.filter((place): place is [string, LoraLinear] => place[1] instanceof LoraLinear);
  if (adapters.length === 0)
    throw new Error(`${call}: the model has no adapters. Save them before mergeLora.`);
  const [[, { r, loraAlpha, loraDropout, baseLayer, origin }]] = adapters;
  if (adapters.some(([, other]) => other.r !== r || other.loraAlpha !== loraAlpha)) {
    throw new Error(`${call}: the adapters differ in r or loraAlpha. Save the model's stateDict() instead.`);
  }
  const heads = new Map(headsOf(call, model, origin));
  const inHeads = new Set([...heads.values()].flatMap((head) => head.modules()));
  const tuned = tunedParameters(model);
  const isWhollyTuned = (module: Module): boolean =>
    module.parameters(false).length > 0 &&
    module.parameters().every((parameter) => tuned.has(parameter)) &&
    adaptersOf(module).length === 0;
  const trained = places.filter(
    ([name, module]) => heads.has(name) || (!inHeads.has(module) && isWhollyTuned(module)),
  );
  const state = tunedState(model, [...heads.values()]).map(
    ([key, tensor]) => [PREFIX + key, tensor] as const,
  );
  const { baseModelNameOrPath, taskType } = originOf(model, origin);
  // For a task that it has no name for, PEFT is told the class, which in `fulmen/models` has Python's name.
  const namesClass = taskType === null && originOf(model, {}).baseModelNameOrPath !== null;
  const config = {
    peft_type: 'LORA',
    task_type: taskType,
    base_model_name_or_path: baseModelNameOrPath,
    auto_mapping: namesClass
      ? { base_model_class: model.constructor.name, parent_library: 'transformers' }
      : null,
    r,
    lora_alpha: loraAlpha,
    lora_dropout: loraDropout.p,
    fan_in_fan_out: baseLayer instanceof TransposedLinear,
    target_modules: adapters.map(([name]) => name),
    modules_to_save: trained.length > 0 ? trained.map(([name]) => name) : null,
  };
  await saveSafetensors(Object.fromEntries(state), joinLocation(target, WEIGHTS), {
    metadata: { format: 'pt' },
  });
  await writeJson(call, target, CONFIG, config);
}

/** Checks all of `saved` against `model`, and only then adds the adapters that are missing and copies. */
function restore(model: Module, saved: ReadonlyMap<string, Tensor>, config: AdapterConfig): void {
  const [r, loraAlpha] = [config.r ?? PEFT_DEFAULT, config.lora_alpha ?? PEFT_DEFAULT];
  const loraDropout = config.lora_dropout;
  const before = new Map(Object.entries(model.stateDict({ keepVars: true })));
  const shapes = new Map([...before].map(([key, tensor]) => [key, tensor.shape]));
  const bare: Adaptable[] = [];
  for (const [name, module] of placesOf('loadLora', model)) {
    const [down, up] = [`${name}.lora_A.weight`, `${name}.lora_B.weight`];
    if (!saved.has(down) || !saved.has(up)) {
      for (const half of [down, up]) shapes.delete(half);
    } else if (module instanceof LoraLinear && module.loraAlpha !== loraAlpha) {
      throw new Error(
        `loadLora: '${name}' has loraAlpha ${module.loraAlpha}, and the saved adapter ${loraAlpha}.`,
      );
    } else if (isAdaptable(module)) {
      bare.push(module);
      shapes.set(down, [r, module.inFeatures]).set(up, [module.outFeatures, r]);
      for (const [field, { shape }] of Object.entries(module.stateDict())) {
        shapes.delete(`${name}.${field}`);
        shapes.set(`${name}.base_layer.${field}`, shape);
      }
    }
  }
  for (const [key, tensor] of saved) {
    const shape = shapes.get(key);
    if (shape && sameShape(shape, tensor.shape)) continue;
    const room = shape ? `needs [${shape.join(', ')}]` : 'has no place for it';
    throw new Error(`loadLora: '${key}' has the shape [${tensor.shape.join(', ')}], and the model ${room}.`);
  }
  const parameters = [...saved.keys()]
    .map((key) => before.get(key) ?? before.get(key.replace('.base_layer.', '.')))
    .filter((tensor) => tensor instanceof Parameter);
  const origin = {
    taskType: config.task_type,
    baseModelNameOrPath: originOf(model, {}).baseModelNameOrPath ?? config.base_model_name_or_path,
  };
  if (bare.length > 0) adapt(model, bare, parameters, { r, loraAlpha, loraDropout }, origin);
  for (const { tuned } of adaptersOf(model)) for (const parameter of parameters) tuned.add(parameter);
  model.loadStateDict(saved, { strict: false });
}

/**
 * Loads adapters from a folder or a Hugging Face name into `model`, adding them where it has none yet. If
 * they do not fit, it throws and has changed nothing.
 */
export async function loadLora<M extends Module>(
  model: M,
  source: PathLike,
  options: SourceOptions = {},
): Promise<M> {
  checkModule('loadLora', model);
  const files = await openSource('loadLora', source, options);
  const config = await readJson<AdapterConfig>(files, CONFIG, configLayout);
  const variant = variantOf(config);
  if (variant) {
    throw new Error(
      `loadLora: only plain LoRA is supported, and ${CONFIG} has ${variant}: ${describe(config[variant])}.`,
    );
  }
  const saved = Object.entries<Tensor>(
    files.has(OLD_WEIGHTS) && !files.has(WEIGHTS)
      ? await readPickled(files.call, await files.fetch(OLD_WEIGHTS))
      : await loadSafetensors(await files.fetch(WEIGHTS)),
  ).filter(([, value]) => value instanceof Tensor);
  const unprefixed = (key: string): string => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : key);
  const state = new Map(saved.map(([key, tensor]) => [unprefixed(key), tensor]));
  buildFrom(files, 'the adapter', () => restore(model, state, config));
  return model;
}
