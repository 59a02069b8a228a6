// A tiny model in the files of Sentence Transformers.
import { mkdirSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { nn, torch } from 'fulmen';
import { AutoModel } from 'fulmen/models';
import { wordTokenizer } from '../support/tokenizer';
import { shaken, TINY } from './tiny';

export const TEXTS = ['a fine film', 'good', 'a good film and a fine book and a film', 'Good book'];

/** Writes a BERT with `files` beside it, each JSON by its name. A `2_Dense` among them gets weights. */
export async function sentenceFolder(folder: string, files: Record<string, object>): Promise<string> {
  torch.manualSeed(0);
  await shaken(AutoModel.fromConfig(TINY.bert)).savePretrained(folder);
  const tokenizer = {
    'tokenizer.json': wordTokenizer(['a', 'fine', 'good', 'film', 'book', 'and', 'query']),
    'tokenizer_config.json': { tokenizer_class: 'BertTokenizer', do_lower_case: false, mask_token: '[UNK]' },
  };
  for (const [name, contents] of Object.entries({ ...tokenizer, ...files })) {
    mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    writeFileSync(path.join(folder, name), JSON.stringify(contents));
  }
  if ('2_Dense/config.json' in files)
    await torch.saveSafetensors(
      new nn.Linear(16, 5).stateDict({ prefix: 'linear.' }),
      path.join(folder, '2_Dense', 'model.safetensors'),
    );
  return folder;
}

/** The files of a pooling module with these settings, and of the modules of the kinds `after` it. */
export function pooledBy(pooling: object, ...after: string[]): Record<string, object> {
  const modules = ['Transformer', 'Pooling', ...after].map((kind, idx) => ({
    idx,
    name: String(idx),
    path: idx === 0 ? '' : `${idx}_${kind}`,
    type: `sentence_transformers.models.${kind}`,
  }));
  const dense = {
    in_features: 16,
    out_features: 5,
    bias: true,
    activation_function: 'torch.nn.modules.activation.Tanh',
  };
  return {
    'modules.json': modules,
    '1_Pooling/config.json': { word_embedding_dimension: 16, ...pooling },
    ...(after.includes('Dense') && { '2_Dense/config.json': dense }),
  };
}
