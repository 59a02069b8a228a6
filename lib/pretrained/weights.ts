// A pretrained model's configuration and weights, in the files that `transformers` and `timm` write.
import { bindArguments } from '../common/arguments';
import { fields, table, text } from '../common/layout';
import { describe, isPlainObject } from '../common/values';
import { checkModule } from '../nn/members';
import type { Module } from '../nn/module';
import {
  completeTies,
  type IncompatibleKeys,
  type LoadStateDictOptions,
  type StateDict,
} from '../nn/state-dict';
import { FileFormatError, load, loadSafetensors, withInputFile, type PathLike } from '../serialization';
import { readHeader } from '../serialization/safetensors-header';
import { dtypeSize, fromBytes, Tensor, type DType } from '../tensor';
import { openSource, readJson, SOURCE_DEFAULTS, type Source, type SourceOptions } from './source';

/** Options of {@link loadPretrained}. */
export interface LoadPretrainedOptions extends SourceOptions, LoadStateDictOptions {}

/** @internal One tensor of a model's files. */
export interface StoredTensor {
  name: string;
  shape: readonly number[];
  dtype: DType;
  /** Its elements in row-major order, as one-dimensional tensors. Each is freed when the next is asked for. */
  pieces(): AsyncIterable<Tensor> | Iterable<Tensor>;
}

type Visit = (tensor: StoredTensor) => Promise<void>;

/** @internal The state dict in a file of `torch.save`. */
export async function readPickled(call: string, file: string): Promise<StateDict> {
  const state = await load<unknown>(file, { mapLocation: 'cpu' });
  if (!isPlainObject(state))
    throw new FileFormatError(`${call}: '${file}' holds ${describe(state, 1)}, not a state dict.`);
  return state as StateDict;
}

function streamSafetensors(call: string, file: string, visit: Visit): Promise<void> {
  return withInputFile(call, file, async (input) => {
    const { entries, start } = await readHeader(input);
    let position = start;
    for (const { name, shape, dtype, length } of entries) {
      const offset = position;
      async function* pieces(): AsyncGenerator<Tensor> {
        for await (const bytes of input.chunks(offset, length))
          yield* lend(fromBytes(bytes, dtype, [bytes.length / dtypeSize(dtype)]));
      }
      await visit({ name, shape, dtype, pieces });
      position += length;
    }
  });
}

/** A pickle can only be read whole, so each tensor is freed once it has been visited. */
async function streamPickled(call: string, file: string, visit: Visit): Promise<void> {
  const tensors = Object.entries(await readPickled(call, file)).filter(
    ([, value]) => value instanceof Tensor,
  );
  const lastNames = new Map(tensors.map(([name, tensor]) => [tensor, name]));
  for (const [name, tensor] of tensors) {
    await visit({ name, shape: tensor.shape, dtype: tensor.dtype, pieces: () => lend(tensor.reshape([-1])) });
    if (lastNames.get(tensor) === name) tensor.dispose();
  }
}

function* lend(tensor: Tensor): Generator<Tensor> {
  try {
    yield tensor;
  } finally {
    tensor.dispose();
  }
}

/** In order of preference. Each may instead be split into shards, which `<file>.index.json` lists. */
const FORMATS = [
  {
    file: 'model.safetensors',
    read: (_call: string, file: string) => loadSafetensors(file),
    stream: streamSafetensors,
  },
  { file: 'pytorch_model.bin', read: readPickled, stream: streamPickled },
];

/** The format of the weights of `source`, their files, and which file an index gives for each key. */
async function findWeights(source: Source) {
  const found = FORMATS.find(({ file }) => source.has(file) || source.has(`${file}.index.json`));
  if (!found && (source.has('model.onnx') || source.has('onnx/model.onnx'))) {
    throw new Error(
      `${source.call}: the weights are in ONNX files, which are not read. Load the model that they were converted from.`,
    );
  }
  const format = found ?? FORMATS[0];
  const index = `${format.file}.index.json`;
  if (source.has(format.file) || !source.has(index))
    return { format, index, files: [format.file], shards: {} };
  const { weight_map: shards } = await readJson<{ weight_map: Record<string, string> }>(
    source,
    index,
    fields({ weight_map: table(text) }),
  );
  return { format, index, files: [...new Set(Object.values(shards))], shards };
}

/** @internal All the weights of `source`. */
export async function readWeights(source: Source): Promise<StateDict> {
  const { format, index, files, shards } = await findWeights(source);
  let state: StateDict = {};
  for (const file of files)
    state = { ...state, ...(await format.read(source.call, await source.fetch(file))) };
  const absent = Object.entries(shards).find(([key]) => !Object.hasOwn(state, key));
  if (absent === undefined) return state;
  throw new Error(`${source.call}: ${index} puts '${absent[0]}' in ${describe(absent[1])}, which lacks it.`);
}

/** @internal Shows `visit` each tensor of the weights of `source` in turn, without holding them all. */
export async function streamWeights(source: Source, visit: Visit): Promise<void> {
  const { format, files } = await findWeights(source);
  for (const file of files) await format.stream(source.call, await source.fetch(file), visit);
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
  checkModule(call, model);
  const defaults = { ...SOURCE_DEFAULTS, strict: true, assign: false, keyMap: null };
  const { strict, assign, keyMap, ...where } = bindArguments<LoadPretrainedOptions>(
    call,
    [options],
    defaults,
  );
  const state = await readWeights(await openSource(call, source, where));
  const hook = model.registerLoadStateDictPreHook((_, renamed) => completeTies(model, renamed));
  try {
    return model.loadStateDict(state, { strict, assign, keyMap });
  } finally {
    hook.remove();
  }
}
