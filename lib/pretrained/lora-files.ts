// Adapters saved alone, in a folder with the two files of the PEFT library.
import path from 'node:path';
import { describe } from '../common/values';
import type { Module } from '../nn/module';
import { loadSafetensors, saveSafetensors, writeAtomically, type PathLike } from '../serialization';
import { checkPath } from '../serialization/input-file';
import { noGrad, scope, type Tensor } from '../tensor';
import { adapt, isAdaptable, LoraLinear, placesOf, type Adaptable } from './lora';
import { openSource, readJson, type SourceOptions } from './source';
import { TransposedLinear } from './transposed-linear';

const CONFIG = 'adapter_config.json';
const WEIGHTS = 'adapter_model.safetensors';
const PREFIX = 'base_model.model.';
const ADAPTER_KEY = /^(.+)\.lora_([AB])\.weight$/;

/** Settings of PEFT that change what an adapter computes, and that Fulmen does not have. */
const VARIANTS = ['use_dora', 'use_rslora', 'rank_pattern', 'alpha_pattern', 'alora_invocation_tokens'];

interface AdapterConfig extends Record<string, unknown> {
  r: number;
  lora_alpha: number;
  lora_dropout?: number;
}

/** Writes the adapters of `model` into `folder`, with any other module that is still trainable. */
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
  const trained = places.filter(([, module]) => module.parameters(false).some((each) => each.requiresGrad));
  const halves = adapters.flatMap(([name, { loraA, loraB }]): [string, Module][] => [
    [`${name}.lora_A`, loraA],
    [`${name}.lora_B`, loraB],
  ]);
  const state = [...halves, ...trained].flatMap(([name, module]) =>
    Object.entries(module.stateDict({ prefix: `${PREFIX}${name}.`, keepVars: true })),
  );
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
function restore(model: Module, saved: [key: string, Tensor][], config: AdapterConfig): void {
  const { r, lora_alpha: loraAlpha, lora_dropout: loraDropout } = config;
  const modules = new Map(placesOf('loadLora', model));
  const before = model.stateDict({ keepVars: true });
  const keys = new Set(saved.map(([key]) => key));
  const bare: Adaptable[] = [];
  const trainable: Module[] = [];
  for (const [key, tensor] of saved) {
    const [, name, half] = ADAPTER_KEY.exec(key) ?? [];
    const module = modules.get(name ?? key.slice(0, key.lastIndexOf('.')));
    const layer = module instanceof LoraLinear ? module.baseLayer : module;
    let shape = Object.hasOwn(before, key) ? before[key].shape : undefined;
    if (half && isAdaptable(layer) && keys.has(`${name}.lora_${half === 'A' ? 'B' : 'A'}.weight`)) {
      if (module instanceof LoraLinear && module.loraAlpha !== loraAlpha) {
        throw new Error(
          `loadLora: '${name}' has loraAlpha ${module.loraAlpha}, and the saved adapter ${loraAlpha}.`,
        );
      }
      shape ??= half === 'A' ? [r, layer.inFeatures] : [layer.outFeatures, r];
      if (layer === module) bare.push(layer);
    } else if (module) {
      trainable.push(module);
    }
    if (String(shape) !== String(tensor.shape)) {
      const room = shape ? `needs [${shape.join(', ')}]` : 'has no place for it';
      throw new Error(
        `loadLora: '${key}' has the shape [${tensor.shape.join(', ')}], and the model ${room}.`,
      );
    }
  }
  if (bare.length > 0) adapt(model, bare, trainable, { r, loraAlpha, loraDropout });
  const after = model.stateDict({ keepVars: true });
  noGrad(() => saved.forEach(([key, tensor]) => after[key].copy_(tensor)));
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
  try {
    const unprefixed = (key: string): string => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : key);
    scope(() =>
      restore(
        model,
        saved.map(([key, tensor]) => [unprefixed(key), tensor]),
        config,
      ),
    );
  } finally {
    for (const [, tensor] of saved) tensor.dispose();
  }
  return model;
}
