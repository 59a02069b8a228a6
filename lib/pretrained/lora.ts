// Low-rank adaptation (Hu et al., 2021), with the names that the PEFT library gives its options and keys.
import { bindArguments } from '../common/arguments';
import { snakeCase, suggest } from '../common/names';
import { describe, isArray } from '../common/values';
import { zeros_ } from '../nn/init';
import { scopeIfSealed } from '../nn/intermediates';
import { Dropout } from '../nn/layers/dropout';
import { Linear } from '../nn/layers/linear';
import { isModule, keyOf } from '../nn/members';
import { Module } from '../nn/module';
import { noGrad, Parameter, scope, type Tensor } from '../tensor';
import { TransposedLinear } from './transposed-linear';

/** A layer that can take an adapter. */
export type Adaptable = Linear | TransposedLinear;

/** The size and strength of an adapter. */
export interface AdapterOptions {
  /** The rank. Default 8. */
  r?: number;
  /** The update is scaled by `loraAlpha / r`. Default 8. */
  loraAlpha?: number;
  /** Dropout on the adapter's input. Default 0. */
  loraDropout?: number;
}

/** Options of {@link applyLora}. A name matches a module's whole dotted name, or its last parts. */
export interface LoraOptions extends AdapterOptions {
  /** The layers to adapt. By default, every Linear outside `modulesToSave` whose weight is not tied. */
  targetModules?: readonly string[] | null;
  /** Modules that stay trainable in full and are saved with the adapters, such as a new head. */
  modulesToSave?: readonly string[];
}

const ADAPTER_DEFAULTS = { r: 8, loraAlpha: 8, loraDropout: 0 };

/** Whether `module` can take an adapter. */
export const isAdaptable = (module: unknown): module is Adaptable =>
  module instanceof Linear || module instanceof TransposedLinear;

/** `y = base(x) + (α / r) · B A dropout(x)`. `A` starts as a Linear's weight does and `B` from 0. */
export class LoraLinear extends Module {
  baseLayer: Adaptable;
  loraDropout: Dropout;
  loraA: Linear;
  loraB: Linear;
  readonly r: number;
  readonly loraAlpha: number;

  constructor(baseLayer: Adaptable, options: AdapterOptions = {}) {
    super();
    const { r, loraAlpha, loraDropout } = bindArguments('LoraLinear', [options], ADAPTER_DEFAULTS);
    if (!isAdaptable(baseLayer))
      throw new TypeError(`LoraLinear: expected a Linear, received ${describe(baseLayer)}.`);
    if (!Number.isSafeInteger(r) || r < 1 || !Number.isFinite(loraAlpha)) {
      throw new RangeError(
        `LoraLinear: r must be a positive integer and loraAlpha a number, received ${describe({ r, loraAlpha })}.`,
      );
    }
    const like = { bias: false, device: baseLayer.weight.device, dtype: baseLayer.weight.dtype };
    this.baseLayer = baseLayer;
    this.loraDropout = new Dropout(loraDropout);
    this.loraA = new Linear(baseLayer.inFeatures, r, like);
    this.loraB = new Linear(r, baseLayer.outFeatures, like);
    zeros_(this.loraB.weight);
    this.r = r;
    this.loraAlpha = loraAlpha;
    this.training = this.loraDropout.training = baseLayer.training;
  }

  /** The base weight plus the update, for code that reads a layer's weight and never calls it, as attention does. */
  get weight(): Tensor {
    return scope(() => {
      const update = this.loraB.weight.mm(this.loraA.weight).mul(this.loraAlpha / this.r);
      return this.baseLayer.weight.add(this.baseLayer instanceof TransposedLinear ? update.t() : update);
    });
  }

  /** The base layer's bias. */
  get bias(): Parameter | null {
    return this.baseLayer.bias;
  }

  override forward(input: Tensor): Tensor {
    return scopeIfSealed(this, () => {
      const update = this.loraB.forward(this.loraA.forward(this.loraDropout.forward(input)));
      return this.baseLayer.forward(input).add(update, { alpha: this.loraAlpha / this.r });
    });
  }

  override [keyOf](field: string): string {
    return field.replace(/^lora([AB])$/, 'lora_$1').replace(/^(baseLayer|loraDropout)$/, snakeCase);
  }
}

/** The modules below `model` by every name that they have, without the insides of adapters. */
export function placesOf(call: string, model: Module): [string, Module][] {
  if (!isModule(model)) throw new TypeError(`${call}: expected an nn.Module, received ${describe(model)}.`);
  return model
    .namedModules({ removeDuplicate: false })
    .filter(([name]) => name !== '' && !/\.(base_layer|lora_A|lora_B|lora_dropout)$/.test(name));
}

function select(option: string, wanted: readonly string[], places: readonly [string, Module][]): Module[] {
  if (!isArray(wanted))
    throw new TypeError(`applyLora: ${option} must be an array, received ${describe(wanted)}.`);
  return wanted.flatMap((ending) => {
    const found = places.filter(([name]) => name === ending || name.endsWith(`.${ending}`));
    if (found.length > 0) return found.map(([, module]) => module);
    const known = [...new Set(places.map(([name]) => name.slice(name.lastIndexOf('.') + 1)))];
    throw new Error(
      `applyLora: ${describe(ending)} in ${option} matches nothing. ${suggest(String(ending), known)}`,
    );
  });
}

/** The parameters that more than one module below `model` holds. */
function tiedParameters(model: Module): Set<Parameter> {
  const seen = new Set<Parameter>();
  const held = model.modules().flatMap((module) => module.parameters({ recurse: false }));
  return new Set(held.filter((parameter) => seen.has(parameter) || !seen.add(parameter)));
}

/** The parameters that were left trainable or loaded beside adapters, and so differ from the base model's. */
export const tuned = new WeakSet<Tensor>();

/** Puts an adapter around each of `layers`, and freezes all of `model` but adapters and `trainable`. */
export function adapt(
  model: Module,
  layers: Iterable<Adaptable>,
  trainable: readonly Parameter[],
  options: AdapterOptions,
): void {
  const adapters = new Map<Module, Module>(
    [...new Set(layers)].map((layer) => [layer, new LoraLinear(layer, options)]),
  );
  for (const [name, module] of placesOf('applyLora', model)) {
    if (adapters.has(module)) model.setSubmodule(name, adapters.get(module)!);
  }
  model.requiresGrad_(false);
  const halves = model
    .modules()
    .flatMap((module) => (module instanceof LoraLinear ? [module.loraA, module.loraB] : []));
  for (const half of halves) half.requiresGrad_(true);
  for (const parameter of trainable) tuned.add(parameter.requiresGrad_());
}

/**
 * Gives Linear layers of `model` adapters, in place, and freezes the rest. Its outputs are unchanged until it
 * is trained. Load pretrained weights first, and make the optimizer afterwards.
 *
 * @example
 * applyLora(model, { targetModules: ['query', 'value'], r: 8, modulesToSave: ['classifier'] });
 */
export function applyLora<M extends Module>(model: M, options: LoraOptions = {}): M {
  const defaults = { ...ADAPTER_DEFAULTS, targetModules: null, modulesToSave: [] };
  const { targetModules, modulesToSave, ...adapter } = bindArguments<LoraOptions>(
    'applyLora',
    [options],
    defaults,
  );
  const places = placesOf('applyLora', model);
  const trainable = select('modulesToSave', modulesToSave, places);
  const whole = new Set(trainable.flatMap((module) => module.modules()));
  const free = places.filter(([, module]) => isAdaptable(module) && !whole.has(module)) as [
    string,
    Adaptable,
  ][];
  const tied = tiedParameters(model);
  const layers = targetModules
    ? (select('targetModules', targetModules, free) as Adaptable[])
    : free.map(([, layer]) => layer).filter((layer) => !tied.has(layer.weight));
  if (layers.length === 0) {
    throw new Error(
      `applyLora: ${model.constructor.name} has no Linear layer left to adapt. An exported program has none after run_decompositions().`,
    );
  }
  const parameters = trainable.flatMap((module) => module.parameters());
  adapt(model, layers, parameters, adapter);
  return model;
}

/**
 * Adds each adapter's update to its layer and removes the adapter, in place, which gives `model` its original
 * keys and speed again. A tied weight is untied first. What was frozen stays frozen.
 */
export function mergeLora<M extends Module>(model: M): M {
  const places = placesOf('mergeLora', model);
  const tied = tiedParameters(model);
  const merged = new Set<Module>();
  for (const [name, module] of places) {
    if (!(module instanceof LoraLinear)) continue;
    const { baseLayer } = module;
    model.setSubmodule(name, baseLayer);
    if (merged.has(module)) continue;
    merged.add(module);
    noGrad(() =>
      scope(() => {
        if (!tied.has(baseLayer.weight)) baseLayer.weight.copy_(module.weight);
        else baseLayer.weight = new Parameter(module.weight, baseLayer.weight.requiresGrad);
      }),
    );
  }
  return model;
}
