// A pretrained model's configuration and weights, in the files that `transformers` and `timm` write.
import { bindArguments } from '../common/arguments';
import { describe, isPlainObject } from '../common/values';
import { isModule } from '../nn/members';
import type { Module } from '../nn/module';
import type { IncompatibleKeys, LoadStateDictOptions, StateDict } from '../nn/state-dict';
import { load, loadSafetensors, type PathLike } from '../serialization';
import type { Tensor } from '../tensor';
import { openSource, readJson, SOURCE_DEFAULTS, type Source, type SourceOptions } from './source';

/** Options of {@link loadPretrained}. */
export interface LoadPretrainedOptions extends SourceOptions, LoadStateDictOptions {}

/** In order of preference. Each may instead be split into shards, which `<file>.index.json` lists. */
const FORMATS = [
  { file: 'model.safetensors', read: (file: string) => loadSafetensors(file) },
  { file: 'pytorch_model.bin', read: (file: string) => load(file, { mapLocation: 'cpu' }) },
];

async function readWeights(source: Source): Promise<StateDict> {
  const { file, read } =
    FORMATS.find(({ file }) => source.has(file) || source.has(`${file}.index.json`)) ?? FORMATS[0];
  const index = `${file}.index.json`;
  if (source.has(file) || !source.has(index)) return read(await source.fetch(file));

  const { weight_map: shards } = await readJson<{ weight_map?: unknown }>(source, index);
  if (!isPlainObject(shards)) throw new Error(`${source.call}: ${index} has no weight_map.`);
  let state: StateDict = {};
  for (const shard of new Set(Object.values(shards))) {
    state = { ...state, ...(await read(await source.fetch(String(shard)))) };
  }
  const absent = Object.keys(shards).find((key) => !Object.hasOwn(state, key));
  if (absent === undefined) return state;
  throw new Error(
    `${source.call}: ${index} puts '${absent}' in ${describe(shards[absent])}, which lacks it.`,
  );
}

/** The `config.json` of a folder or a Hugging Face name. `T` is the caller's word for what it holds. */
export async function loadPretrainedConfig<T = Record<string, unknown>>(
  source: PathLike,
  options: SourceOptions = {},
): Promise<T> {
  return readJson<T>(await openSource('loadPretrainedConfig', source, options), 'config.json');
}

/** The weights of a folder or a Hugging Face name, on the CPU and under the names that they were saved with. */
export async function loadPretrainedWeights(
  source: PathLike,
  options: SourceOptions = {},
): Promise<StateDict> {
  return readWeights(await openSource('loadPretrainedWeights', source, options));
}

/**
 * Loads the weights of a folder or a Hugging Face name into `model`, as `loadStateDict` does. A tied weight
 * needs only one of its names, which is all that a safetensors file has.
 *
 * @example
 * await loadPretrained(resnet, 'timm/resnet18.a1_in1k', { keyMap: { fc: null }, strict: false });
 */
export async function loadPretrained(
  model: Module,
  source: PathLike,
  options: LoadPretrainedOptions = {},
): Promise<IncompatibleKeys> {
  const call = 'loadPretrained';
  if (!isModule(model)) throw new TypeError(`${call}: expected an nn.Module, received ${describe(model)}.`);
  const defaults = { ...SOURCE_DEFAULTS, strict: true, assign: false, keyMap: null };
  const { strict, assign, keyMap, ...where } = bindArguments<LoadPretrainedOptions>(
    call,
    [options],
    defaults,
  );
  const state = await readWeights(await openSource(call, source, where));
  const completeTies = model.registerLoadStateDictPreHook((_, renamed) => {
    const names = model.namedParameters({ removeDuplicate: false });
    const given = new Map<Tensor, Tensor>(
      names.flatMap(([key, each]) => (key in renamed ? [[each, renamed[key]]] : [])),
    );
    for (const [key, parameter] of names) if (given.has(parameter)) renamed[key] ??= given.get(parameter)!;
  });
  try {
    return model.loadStateDict(state, { strict, assign, keyMap });
  } finally {
    completeTies.remove();
  }
}
