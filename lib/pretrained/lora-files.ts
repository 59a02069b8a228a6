// Adapters saved alone, in a folder with the two files of the PEFT library.
import path from 'node:path';
import { describe } from '../common/values';
import type { Module } from '../nn/module';
import { loadSafetensors, saveSafetensors, writeAtomically, type PathLike } from '../serialization';
import { checkPath } from '../serialization/input-file';
import { Parameter, type Tensor } from '../tensor';
import { adapt, isAdaptable, LoraLinear, placesOf, tuned, type Adaptable } from './lora';
import { openSource, readJson, type SourceOptions } from './source';
import { TransposedLinear } from './transposed-linear';

const CONFIG = 'adapter_config.json';
const WEIGHTS = 'adapter_model.safetensors';
const PREFIX = 'base_model.model.';
const ADAPTER_KEY = /\.lora_[AB]\.weight$/;

/** Settings of PEFT that change what an adapter computes, and that Fulmen does not have. */
const VARIANTS = ['use_dora', 'use_rslora', 'rank_pattern', 'alpha_pattern', 'alora_invocation_tokens'];

interface AdapterConfig extends Record<string, unknown> {
  r: number;
  lora_alpha: number;
  lora_dropout?: number;
}

const isTuned = (parameter: Tensor): boolean => parameter.requiresGrad || tuned.has(parameter);

function isWhollyTuned(module: Module): boolean {
  const parameters = module.parameters();
  const isAdapted = module.modules().some((inner) => inner instanceof LoraLinear);
  return parameters.length > 0 && parameters.every(isTuned) && !isAdapted;
}

/** What of the state dict may differ from the base model's: adapters, tuned parameters, and their modules' buffers. */
function tunedState(model: Module): [string, Tensor][] {
  const modules = model.namedModules({ removeDuplicate: false });
  const holders = new Set(
    modules.flatMap(([, module]) => {
      if (isWhollyTuned(module)) return module.modules();
      return module.parameters(false).some(isTuned) ? [module] : [];
    }),
  );
  const names = new Set(modules.filter(([, module]) => holders.has(module)).map(([name]) => name));
  return Object.entries(model.stateDict({ keepVars: true })).filter(([key, tensor]) =>
    tensor instanceof Parameter
      ? isTuned(tensor) || ADAPTER_KEY.test(key)
      : names.has(key.replace(/\.?[^.]*$/, '')),
  );
}

/** Writes the adapters of `model` into `folder`, with `modulesToSave` and any other parameter that is trainable. */
export async function saveLora(model: Module, folder: PathLike): Promise<void> {
  const call = 'saveLora';
  const target = checkPath(call, folder);
  const places = placesOf(call, model);
  const adapters = places.filter((place): place is [string, LoraLinear] => place[1] instanceof LoraLinear);
  if (adapters.length === 0)
    throw new Error(`${call}: the model has no adapters. Save them before mergeLora.`);
  const [[, { r, loraAlpha, loraDropout, baseLayer }]] = adapters;
  if (adapters.some(([, other]) => other.r !== r || other.loraAlpha !== loraAlpha)) {
    throw new Error(`${call}: the adapters differ in r or loraAlpha. Save the model's stateDict() instead.`);
  }
  const trained = places.filter(([, module]) => module.parameters(false).length > 0 && isWhollyTuned(module));
  const state = tunedState(model).map(([key, tensor]) => [PREFIX + key, tensor] as const);
  const config = {
    peft_type: 'LORA',
    r,
    lora_alpha: loraAlpha,
    lora_dropout: loraDropout.p,
    fan_in_fan_out: baseLayer instanceof TransposedLinear,
    target_modules: adapters.map(([name]) => name),
    modules_to_save: trained.length > 0 ? trained.map(([name]) => name) : null,
  };
  await saveSafetensors(Object.fromEntries(state), path.join(target, WEIGHTS), {
    metadata: { format: 'pt' },
  });
  await writeAtomically(call, path.join(target, CONFIG), `${JSON.stringify(config, null, 2)}\n`);
}

/** Checks all of `saved` against `model`, and only then adds the adapters that are missing and copies. */
function restore(model: Module, saved: ReadonlyMap<string, Tensor>, config: AdapterConfig): void {
  const { r, lora_alpha: loraAlpha, lora_dropout: loraDropout } = config;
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
    if (String(shape) === String(tensor.shape)) continue;
    const room = shape ? `needs [${shape.join(', ')}]` : 'has no place for it';
    throw new Error(`loadLora: '${key}' has the shape [${tensor.shape.join(', ')}], and the model ${room}.`);
  }
  const parameters = [...saved.keys()]
    .map((key) => before.get(key) ?? before.get(key.replace('.base_layer.', '.')))
    .filter((tensor) => tensor instanceof Parameter);
  if (bare.length > 0) adapt(model, bare, parameters, { r, loraAlpha, loraDropout });
  for (const parameter of parameters) tuned.add(parameter);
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
  const files = await openSource('loadLora', source, options);
  const config = await readJson<AdapterConfig>(files, CONFIG);
  const isSet = (value: unknown): boolean => value === true || Object.keys(value ?? {}).length > 0;
  const variant = config.peft_type === 'LORA' ? VARIANTS.find((name) => isSet(config[name])) : 'peft_type';
  if (variant) {
    throw new Error(
      `loadLora: only plain LoRA is supported, and ${CONFIG} has ${variant}: ${describe(config[variant])}.`,
    );
  }
  const saved = Object.entries(await loadSafetensors(await files.fetch(WEIGHTS)));
  const unprefixed = (key: string): string => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : key);
  restore(model, new Map(saved.map(([key, tensor]) => [unprefixed(key), tensor])), config);
  return model;
}
