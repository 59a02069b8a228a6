// The modules that `modules.json` lists after the transformer, each in a folder of its own.
import { checkChoice } from '../../common/arguments';
import { fields, flag, list, optional, text, whole } from '../../common/layout';
import { describe } from '../../common/values';
import * as nn from '../../nn';
import * as F from '../../nn/functional';
import { readWeights } from '../../pretrained/weights';
import { buildFrom, readJson, writeJson, type Source } from '../../pretrained/source';
import { saveSafetensors } from '../../serialization';
import { joinLocation } from '../../storage';
import type { Tensor } from '../../tensor';
import { refuseUnsupported } from '../config';
import { mergedWeights } from '../saving';
import { Pooling, poolingLayout, type PoolingConfig } from './pooling';

/** What the `config.json` of a dense module holds. */
interface DenseConfig {
  in_features: number;
  out_features: number;
  bias?: boolean;
  /** The dotted name of a Python class. */
  activation_function?: string;
  [setting: string]: unknown;
}

const MAX_FEATURES = 2 ** 16;
const denseLayout = fields({
  in_features: whole(1, MAX_FEATURES),
  out_features: whole(1, MAX_FEATURES),
  bias: optional(flag),
  activation_function: optional(text),
});

const MODULES_FILE = 'modules.json';
const ACTIVATIONS = ['Identity', 'Tanh', 'ReLU', 'GELU', 'SiLU', 'Sigmoid'] as const;
const ON_SENTENCES = { module_input_name: 'sentence_embedding', module_output_name: 'sentence_embedding' };

/** Projects the pooled vector. */
export class Dense extends nn.Module {
  linear: nn.Linear;
  activation: nn.Layer;

  constructor(readonly config: DenseConfig) {
    super();
    refuseUnsupported('Dense', 'its config', config, { ...ON_SENTENCES, use_residual: false });
    const name = config.activation_function?.split('.').at(-1) ?? 'Tanh';
    this.linear = new nn.Linear(config.in_features, config.out_features, config.bias ?? true);
    this.activation = new nn[checkChoice('Dense', 'activation_function', name, ACTIVATIONS)]();
  }

  override forward(input: Tensor): Tensor {
    return this.activation.forward(this.linear.forward(input));
  }
}

/** Gives each vector the length 1. */
export class Normalize extends nn.Module {
  override forward(input: Tensor): Tensor {
    return F.normalize(input);
  }
}

/** The pooling, and the layers after it. */
export type SentenceModules = [Pooling, ...(Dense | Normalize)[]];

/** The files of `source` that lie in `folder`. */
function within(source: Source, folder: string): Source {
  return {
    call: source.call,
    place: `${source.place}/${folder}`,
    has: (name) => source.has(`${folder}/${name}`),
    fetch: (name) => source.fetch(`${folder}/${name}`),
  };
}

async function readDense(files: Source): Promise<Dense> {
  const config = await readJson<DenseConfig>(files, 'config.json', denseLayout);
  const weights = await readWeights(files);
  return buildFrom(files, 'the dense layer', () => {
    const dense = new Dense(config);
    dense.loadStateDict(weights);
    return dense;
  });
}

async function readPooling(files: Source): Promise<Pooling> {
  const config = await readJson<PoolingConfig>(files, 'config.json', poolingLayout);
  return buildFrom(files, 'config.json', () => new Pooling(config));
}

/** The modules that `source` lists, or `undefined` if it has no list. */
export async function readModules(source: Source): Promise<SentenceModules | undefined> {
  if (!source.has(MODULES_FILE)) return undefined;
  const layout = list(fields({ type: text, path: text }));
  const entries = await readJson<{ type: string; path: string }[]>(source, MODULES_FILE, layout);
  const listed = entries.map(({ type, path }) => ({ kind: type.split('.').at(-1), folder: path }));
  const kinds = listed.map(({ kind }) => kind).join(', ');
  if (!/^Transformer, Pooling(, Dense|, Normalize)*$/.test(kinds) || listed[0].folder !== '') {
    throw new Error(
      `${source.call}: ${MODULES_FILE} lists ${kinds}. Supported are a Transformer in the top folder, then Pooling, and then Dense and Normalize.`,
    );
  }
  const modules: SentenceModules = [await readPooling(within(source, listed[1].folder))];
  for (const { kind, folder } of listed.slice(2))
    modules.push(kind === 'Dense' ? await readDense(within(source, folder)) : new Normalize());
  return modules;
}

/** Writes `modules` and their list into `folder`, under the names that every release of Sentence Transformers knows. */
export async function writeModules(
  call: string,
  folder: string,
  modules: readonly nn.Module[],
): Promise<void> {
  const entries = [{ kind: 'Transformer', path: '' }];
  for (const module of modules) {
    const [kind] =
      Object.entries({ Pooling, Dense, Normalize }).find(([, type]) => module instanceof type) ?? [];
    if (!kind) throw new TypeError(`${call}: ${describe(module)} is none of Pooling, Dense and Normalize.`);
    const path = `${entries.length}_${kind}`;
    entries.push({ kind, path });
    const own = joinLocation(folder, path);
    if ('config' in module) await writeJson(call, own, 'config.json', module.config);
    if (module instanceof Dense)
      await saveSafetensors(
        Object.fromEntries(mergedWeights(module)),
        joinLocation(own, 'model.safetensors'),
      );
  }
  const listed = entries.map(({ kind, path }, idx) => ({
    idx,
    name: String(idx),
    path,
    type: `sentence_transformers.models.${kind}`,
  }));
  await writeJson(call, folder, MODULES_FILE, listed);
}
