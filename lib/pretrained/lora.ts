// Low-rank adaptation (Hu et al., 2021), with the names that the PEFT library gives its options and keys.
import { bindArguments, checkChoice } from '../common/arguments';
import { snakeCase, suggest } from '../common/names';
import { describe, isArray } from '../common/values';
import { zeros_ } from '../nn/init';
import { scopeIfSealed } from '../nn/intermediates';
import { Dropout } from '../nn/layers/dropout';
import { Linear } from '../nn/layers/linear';
import { checkModule, keyOf } from '../nn/members';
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
  /** Keeps the adapter of a 16-bit layer in float32, where small updates do not round away. Default `true`. */
  autocastAdapterDtype?: boolean;
}

const TASK_TYPES = [
  'SEQ_CLS',
  'TOKEN_CLS',
  'CAUSAL_LM',
  'SEQ_2_SEQ_LM',
  'QUESTION_ANS',
  'FEATURE_EXTRACTION',
] as const;

/** What lets Python build the base model of a saved adapter. A model of `fulmen/models` knows both. */
export interface AdapterOrigin {
  /** The Hugging Face name or the folder of the base model. */
  baseModelNameOrPath?: string | null;
  /** PEFT's name for the model's task. For one that classifies, the head is trained and saved in full. */
  taskType?: (typeof TASK_TYPES)[number] | null;
}

/** The fields that a model of `fulmen/models` has. That folder is a layer above this one, and cannot be imported. */
interface Pretrained extends Module {
  nameOrPath?: string | null;
  taskType?: AdapterOrigin['taskType'];
  newModules?: string[];
}

/** The endings of the names of the modules that PEFT takes for the head of each task. */
const HEADS: Partial<Record<string, RegExp>> = {
  SEQ_CLS: /(classifier|score)$/,
  TOKEN_CLS: /(classifier|score)$/,
  QUESTION_ANS: /qa_outputs$/,
};

/** Options of {@link applyLora}. A name matches a module's whole dotted name, or its last parts. */
export interface LoraOptions extends AdapterOptions, AdapterOrigin {
  /** The layers to adapt. By default, every Linear outside `modulesToSave` whose weight is not tied. */
  targetModules?: readonly string[] | null;
  /** Modules that stay trainable in full and are saved with the adapters. A pretrained model's new head always does. */
  modulesToSave?: readonly string[];
}

const ADAPTER_DEFAULTS = { r: 8, loraAlpha: 8, loraDropout: 0, autocastAdapterDtype: true };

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
  /** @internal What `applyLora` or a loaded adapter said of the base model. */
  origin: AdapterOrigin = {};
  /**
   * @internal The model's parameters that were left trainable or loaded beside this adapter, and so differ from the
   * base model's even once they are frozen. As a field, the set follows the model into its copies.
   */
  tuned = new Set<Tensor>();

  constructor(baseLayer: Adaptable, options: AdapterOptions = {}) {
    super();
    const { r, loraAlpha, loraDropout, autocastAdapterDtype } = bindArguments(
      'LoraLinear',
      [options],
      ADAPTER_DEFAULTS,
    );
    if (!isAdaptable(baseLayer))
      throw new TypeError(`LoraLinear: expected a Linear, received ${describe(baseLayer)}.`);
    if (!Number.isSafeInteger(r) || r < 1 || !Number.isFinite(loraAlpha)) {
      throw new RangeError(
        `LoraLinear: r must be a positive integer and loraAlpha a number, received ${describe({ r, loraAlpha })}.`,
      );
    }
    const { weight } = baseLayer;
    const dtype = autocastAdapterDtype && weight.elementSize() < 4 ? 'float32' : weight.dtype;
    const like = { bias: false, device: weight.device, dtype };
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
      const { weight } = this.baseLayer;
      return weight.add(this.baseLayer instanceof TransposedLinear ? update.t() : update).to(weight.dtype);
    });
  }

  /** The base layer's bias. */
  get bias(): Parameter | null {
    return this.baseLayer.bias;
  }

  override forward(input: Tensor): Tensor {
    return scopeIfSealed(this, () => {
      const { dtype } = this.loraA.weight;
      const isWider = dtype !== this.baseLayer.weight.dtype;
      const update = this.loraB.forward(
        this.loraA.forward(this.loraDropout.forward(isWider ? input.to(dtype) : input)),
      );
      const output = this.baseLayer.forward(input);
      const sum = output.add(update, { alpha: this.loraAlpha / this.r });
      return isWider ? sum.to(output.dtype) : sum;
    });
  }

  override [keyOf](field: string): string {
    return field.replace(/^lora([AB])$/, 'lora_$1').replace(/^(baseLayer|loraDropout)$/, snakeCase);
  }
}

/** The modules below `model` by every name that they have, without the insides of adapters. */
export function placesOf(call: string, model: Module): [string, Module][] {
  checkModule(call, model);
  return model
    .namedModules({ removeDuplicate: false })
    .filter(([name]) => name !== '' && !/\.(base_layer|lora_A|lora_B|lora_dropout)$/.test(name));
}

/** What is known of the base of `model`: what was `given`, or else what the model tells. */
export function originOf(model: Pretrained, given: AdapterOrigin): Required<AdapterOrigin> {
  return {
    baseModelNameOrPath: given.baseModelNameOrPath ?? model.nameOrPath ?? null,
    taskType: given.taskType ?? model.taskType ?? null,
  };
}

/** The modules that no adapter is complete without: those that started from random weights, and a classifier's head. */
export function headsOf(call: string, model: Module, given: AdapterOrigin): [string, Module][] {
  const places = placesOf(call, model);
  const models: [string, Pretrained][] = [['', model], ...places];
  const names = new Set(
    models.flatMap(([name, inner]) => {
      const head = HEADS[originOf(inner, name ? {} : given).taskType ?? ''];
      const own = inner.namedChildren().flatMap(([child]) => (head?.test(child) ? child : []));
      return [...own, ...(inner.newModules ?? [])].map((child) => (name ? `${name}.${child}` : child));
    }),
  );
  return places.filter(([name, module]) => names.has(name) && adaptersOf(module).length === 0);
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

/** The adapters below `model`. */
export const adaptersOf = (model: Module): LoraLinear[] =>
  model.modules().filter((module) => module instanceof LoraLinear);

/** Puts an adapter around each of `layers`, and freezes all of `model` but adapters and `trainable`. */
export function adapt(
  model: Module,
  layers: Iterable<Adaptable>,
  trainable: readonly Parameter[],
  options: AdapterOptions,
  origin: AdapterOrigin,
): void {
  const shared = { origin, tuned: new Set(trainable) };
  const adapters = new Map<Module, Module>(
    [...new Set(layers)].map((layer) => [layer, Object.assign(new LoraLinear(layer, options), shared)]),
  );
  for (const [name, module] of placesOf('applyLora', model)) {
    if (adapters.has(module)) model.setSubmodule(name, adapters.get(module)!);
  }
  model.requiresGrad_(false);
  const halves = adaptersOf(model).flatMap(({ loraA, loraB }) => [loraA.weight, loraB.weight]);
  for (const parameter of [...halves, ...trainable]) parameter.requiresGrad_();
}

/**
 * Gives Linear layers of `model` adapters, in place, and freezes the rest. Its outputs are unchanged until it
 * is trained. Load pretrained weights first, and make the optimizer afterwards.
 *
 * @example
 * applyLora(model, { targetModules: ['query', 'value'], r: 8, modulesToSave: ['classifier'] });
 */
export function applyLora<M extends Module>(model: M, options: LoraOptions = {}): M {
  const defaults = {
    ...ADAPTER_DEFAULTS,
    targetModules: null,
    modulesToSave: [],
    taskType: null,
    baseModelNameOrPath: null,
  };
  const { targetModules, modulesToSave, taskType, baseModelNameOrPath, ...adapter } =
    bindArguments<LoraOptions>('applyLora', [options], defaults);
  const places = placesOf('applyLora', model);
  if (taskType !== null) checkChoice('applyLora', 'taskType', taskType, TASK_TYPES);
  if (baseModelNameOrPath !== null && typeof baseModelNameOrPath !== 'string') {
    throw new TypeError(
      `applyLora: baseModelNameOrPath must be a string, received ${describe(baseModelNameOrPath)}.`,
    );
  }
  const origin = { taskType, baseModelNameOrPath };
  const heads = headsOf('applyLora', model, origin).map(([, module]) => module);
  const trainable = [...select('modulesToSave', modulesToSave, places), ...heads];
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
  adapt(model, layers, parameters, adapter, origin);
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
