// Writes a model as the folder that `transformers` reads.
import { bindArguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import type { Module } from '../nn';
import { walk } from '../nn/members';
import { LoraLinear } from '../pretrained';
import { writeJson } from '../pretrained/source';
import { saveSafetensors, type PathLike } from '../serialization';
import { builtInName } from '../serialization/built-ins';
import { checkPath } from '../serialization/input-file';
import { steadier } from '../serialization/live-tensors';
import { joinLocation, listFolder, removeFile } from '../storage';
import { noGrad, scope, type Tensor } from '../tensor';
import { CONFIG_FILE, GENERATION_FILE } from './loading';
import type { PreTrainedModel } from './pretrained-model';

/** Options of `savePretrained`. */
export interface SavePretrainedOptions {
  /** The most bytes of weights in one file, unless one tensor has more. Default: 5 GB. */
  maxShardSize?: number;
}

const WEIGHTS_FILE = /^model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?$/;

const bytesOf = (tensor: Tensor): number => tensor.numel() * tensor.elementSize();

/** The weights of `root` by key, each tied one once, with adapters merged in. */
export function mergedWeights(root: Module): [string, Tensor][] {
  const keys = new Map<Tensor, string>();
  const add = (key: string, tensor: Tensor): unknown => keys.has(tensor) || keys.set(tensor, key);
  walk(root, {
    enter(module, prefix) {
      if (!(module instanceof LoraLinear)) return true;
      const merged = noGrad(() => scope(() => module.weight.to(module.baseLayer.weight.dtype)));
      add(`${prefix}weight`, merged);
      if (module.bias) add(`${prefix}bias`, module.bias);
      return false;
    },
    tensor: ({ value, persistent }, key) => persistent && add(key, value),
  });
  // All are taken at once, so that a `fit` beside this call cannot give the shards different steps.
  const steady = steadier();
  return Array.from(keys, ([tensor, key]) => [key, noGrad(() => steady(tensor))]);
}

/** The weights under the names that files give them. */
function storedTensors(model: PreTrainedModel): [string, Tensor][] {
  const { renames = [] } = model.family;
  return mergedWeights(model).map(([key, tensor]) => [
    renames.reduceRight((each, [stored, own]) => each.replace(own, stored), key),
    tensor,
  ]);
}

function shardsOf(tensors: [string, Tensor][], maxBytes: number): [string, Tensor][][] {
  const shards: [string, Tensor][][] = [];
  let room = -1;
  for (const entry of tensors) {
    if (bytesOf(entry[1]) > room) {
      shards.push([]);
      room = maxBytes;
    }
    shards.at(-1)!.push(entry);
    room -= bytesOf(entry[1]);
  }
  return shards;
}

function storedConfig(model: PreTrainedModel): object {
  const { num_labels, torch_dtype, transformers_version, _name_or_path, ...config } = model.config;
  for (const alias of Object.keys(model.family.aliases ?? {})) delete config[alias];
  const output = model.getOutputEmbeddings();
  const isTied =
    !(output instanceof LoraLinear) && output && output.weight === model.getInputEmbeddings().weight;
  return {
    ...config,
    ...(output && { tie_word_embeddings: isTied }),
    // A bundler may have renamed the class.
    architectures: [builtInName(model.constructor)?.split('.').at(-1) ?? model.constructor.name],
    dtype: model.dtype,
  };
}

/** Implements `savePretrained`. */
export async function saveModel(
  model: PreTrainedModel,
  where: PathLike,
  options: SavePretrainedOptions,
): Promise<void> {
  const call = `${model.constructor.name}.savePretrained`;
  const folder = checkPath(call, where);
  const { maxShardSize } = bindArguments<SavePretrainedOptions>(call, [options], { maxShardSize: 5e9 });
  const tensors = storedTensors(model);
  const shards = shardsOf(tensors, checkRange(call, 'maxShardSize', maxShardSize, 1));
  const numbered = (count: number): string => String(count).padStart(5, '0');
  const files = shards.map((_, i) =>
    shards.length === 1
      ? 'model.safetensors'
      : `model-${numbered(i + 1)}-of-${numbered(shards.length)}.safetensors`,
  );
  for (const [i, shard] of shards.entries())
    await saveSafetensors(Object.fromEntries(shard), joinLocation(folder, files[i]), {
      metadata: { format: 'pt' },
    });
  if (shards.length > 1) {
    const index = {
      metadata: { total_size: tensors.reduce((total, [, tensor]) => total + bytesOf(tensor), 0) },
      weight_map: Object.fromEntries(shards.flatMap((shard, i) => shard.map(([key]) => [key, files[i]]))),
    };
    files.push('model.safetensors.index.json');
    await writeJson(call, folder, files.at(-1)!, index);
  }
  await writeJson(call, folder, CONFIG_FILE, storedConfig(model));
  if ('generationConfig' in model) await writeJson(call, folder, GENERATION_FILE, model.generationConfig);

  // The weights of an earlier save could be read in place of these.
  for (const { name } of await listFolder(folder))
    if (WEIGHTS_FILE.test(name) && !files.includes(name)) await removeFile(joinLocation(folder, name));
}
