// Changes one file in the folder of a model, a tokenizer, an image processor or an adapter, and loads the folder.
import { mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { applyLora, loadLora, loadTokenizer, saveLora, torch } from 'fulmen';
import { AutoModel, AutoModelForCausalLM, SentenceTransformer } from 'fulmen/models';
import { AutoImageProcessor } from 'fulmen/vision';
import { messageOf } from '#lib/common/errors';
import { pooledBy, sentenceFolder, TEXTS } from '../../test/models/sentence-folder';
import { AUTO, batchFor, headsOf, ids, TINY } from '../../test/models/tiny';
import { mutateBytes, mutateJson } from './mutations';
import { Finding, isFinding, type Subject } from './subject';
import { TOKENIZERS } from './tokenizers';

/** `load` must succeed, or name the folder or the file that it refuses. `use` may fail. */
function reader<T>(
  name: string,
  files: readonly string[],
  load: (folder: string) => Promise<T>,
  use: (loaded: T) => unknown,
  count = 300,
): Subject {
  const folder = path.resolve(name);
  const draw: Subject['draw'] = (pick) => {
    const file = pick(files);
    const original = readFileSync(path.join(folder, file));
    const mutate = file.endsWith('.json') && pick([true, true, true, true, false]) ? mutateJson : mutateBytes;
    const [mutant, change] = mutate(pick, original);
    const run = async (): Promise<void> => {
      writeFileSync(path.join(folder, file), mutant);
      const loaded = await load(folder)
        .finally(() => writeFileSync(path.join(folder, file), original))
        .catch((error: unknown) => {
          const message = messageOf(error);
          if (isFinding(error) || message.includes(folder) || message.includes(file)) throw error;
          throw new Finding(`names no file: ${message}`);
        });
      await use(loaded);
    };
    return { text: `${file}: ${change}`, run };
  };
  return { name, count, draw };
}

/** Gives the names of the files. */
function write(folder: string, files: Record<string, object | string>): string[] {
  mkdirSync(folder, { recursive: true });
  for (const [name, contents] of Object.entries(files))
    writeFileSync(
      path.join(folder, name),
      typeof contents === 'string' ? contents : JSON.stringify(contents),
    );
  return Object.keys(files);
}

async function family([type, config]: [string, (typeof TINY)[keyof typeof TINY]]): Promise<Subject> {
  const [name, auto] = [`config.${type}`, AUTO[headsOf(type)[0]]];
  const rope = { rope_type: 'yarn', factor: 2, original_max_position_embeddings: 16, beta_fast: 32 };
  const model = auto.fromConfig({ ...config, ...(type === 'llama' && { rope_scaling: rope }) });
  await model.savePretrained(name);
  const batch = batchFor(model);
  const load = (folder: string): Promise<typeof model> => auto.fromPretrained(folder);
  return reader(name, ['config.json'], load, (loaded) => loaded.forward(batch), 150);
}

async function generation(): Promise<Subject> {
  await AutoModelForCausalLM.fromConfig(TINY.gpt2).savePretrained('generation');
  const lengths = { max_length: 6, min_length: 3, no_repeat_ngram_size: 2, length_penalty: 2 };
  const search = { do_sample: true, temperature: 0.7, top_k: 5, top_p: 0.9, num_beams: 2 };
  const tokens = { eos_token_id: [2, 3], pad_token_id: 0, bos_token_id: 1, forced_eos_token_id: 2 };
  const banned = { bad_words_ids: [[4, 5]], suppress_tokens: [6], begin_suppress_tokens: [7] };
  const files = write('generation', {
    'generation_config.json': { ...lengths, ...search, ...tokens, ...banned },
  });
  const load = (folder: string) => AutoModelForCausalLM.fromPretrained(folder);
  return reader('generation', files, load, (model) => model.generate(ids([[4, 8]]), { maxNewTokens: 4 }));
}

async function shards(): Promise<Subject> {
  const model = AutoModel.fromConfig(TINY.gpt2, { nLayer: 1 });
  await model.savePretrained('shards');
  renameSync('shards/model.safetensors', 'shards/model-1.safetensors');
  const places = Object.keys(model.stateDict()).map((key) => [key, 'model-1.safetensors'] as const);
  const files = write('shards', {
    'model.safetensors.index.json': { weight_map: Object.fromEntries(places) },
  });
  return reader('shards', files, (folder) => AutoModel.fromPretrained(folder), String, 100);
}

async function sentences(): Promise<Subject> {
  const files = {
    ...pooledBy({ pooling_mode: ['max'], include_prompt: false }, 'Dense', 'Normalize'),
    'sentence_bert_config.json': { max_seq_length: 8, do_lower_case: false },
    'config_sentence_transformers.json': { prompts: { query: 'query ' }, default_prompt_name: 'query' },
  };
  await sentenceFolder('sentences', files);
  const load = (folder: string) => SentenceTransformer.fromPretrained(folder);
  return reader('sentences', Object.keys(files), load, (model) => model.encode(TEXTS));
}

async function adapter(): Promise<Subject> {
  const base = () => AutoModelForCausalLM.fromConfig(TINY.llama, { numHiddenLayers: 1 });
  await saveLora(applyLora(base(), { r: 2, targetModules: ['q_proj'] }), 'adapter');
  const files = ['adapter_config.json', 'adapter_config.json', 'adapter_model.safetensors'];
  const load = (folder: string) => loadLora(base(), folder);
  return reader('adapter', files, load, (model) => model.forward(batchFor(model)));
}

function imageProcessor(): Subject {
  const sizes = { size: { shortest_edge: 8 }, crop_pct: 0.875, do_center_crop: true, crop_size: [6, 6] };
  const values = { resample: 3, rescale_factor: 0.004, image_mean: [0.5, 0.4, 0.3], image_std: 0.2 };
  const config = { image_processor_type: 'ConvNextImageProcessor', do_resize: true, ...sizes, ...values };
  const files = write('processor', { 'preprocessor_config.json': config });
  const image = torch.zeros([3, 9, 12], { dtype: 'uint8' });
  const load = (folder: string) => AutoImageProcessor.fromPretrained(folder);
  return reader('processor', files, load, (processor) => processor.batch(image));
}

function tokenizer([kind, contents]: [string, Record<string, object | string>]): Subject {
  const name = `tokenizer.${kind}`;
  const use = async (loaded: Awaited<ReturnType<typeof loadTokenizer>>): Promise<void> => {
    loaded.decode(loaded.encode('a ab, c 12_é', 'b a'));
    await loaded.save('saved');
    loaded.batch(['a ab', 'b'], { padding: true, truncation: true });
    loaded.applyChatTemplate([{ role: 'user', content: 'a' }]);
  };
  return reader(name, write(name, contents), loadTokenizer, use, 800);
}

/** The readers of all that lies beside a pretrained model's weights. */
export async function models(): Promise<Subject[]> {
  return [
    ...Object.entries(TOKENIZERS).map(tokenizer),
    imageProcessor(),
    ...(await Promise.all([
      generation(),
      shards(),
      sentences(),
      adapter(),
      ...Object.entries(TINY).map(family),
    ])),
  ];
}
