// A tokenizer's files, in all the layouts that the Hub has, and the one that `save` writes.
import { describe } from '../../common/values';
import { FileFormatError, writeAtomically } from '../../serialization';
import { joinLocation, removeFile } from '../../storage';
import { readJson, readOptionalJson, readText, writeJson, type Source } from '../source';
import { vocabularyOf } from './added-tokens';
import { contentOf, ROLES, stagesOf, withFlags } from './definition';
import type { Config, Definition, ModelDefinition } from './definition';
import { familyOf } from './families';
import * as layouts from './layouts';
import type { BertNormalizer } from './normalizers';
import { typeOf } from './subwords';

const DEFINITION = 'tokenizer.json';
const CONFIG = 'tokenizer_config.json';
const TEMPLATE = 'chat_template.jinja';

/** The class of `transformers` that runs a `tokenizer.json` as it is. */
const PLAIN_CLASS = 'PreTrainedTokenizerFast';

/** Spaces after a line, and blank lines after the last, are no part of a vocabulary. Other white space may be a token. */
async function readLines(source: Source, name: string): Promise<string[]> {
  const lines = (await readText(source, name)).split('\n').map((line) => line.replace(/(?<! ) +$/, ''));
  while (lines.at(-1) === '') lines.pop();
  if (lines.length === 0)
    throw new FileFormatError(`${source.call}: the ${name} of '${source.place}' is empty.`);
  return lines;
}

/** The configuration, with what older versions of `transformers` kept in files beside it. */
async function readConfig(source: Source): Promise<Config> {
  const config = await readOptionalJson<Config>(source, CONFIG, layouts.config);
  if (source.has(TEMPLATE)) config.chat_template = await readText(source, TEMPLATE);
  if (config.added_tokens_decoder) return config;
  const added = Object.entries(
    await readOptionalJson<Record<string, number>>(source, 'added_tokens.json', layouts.ids),
  );
  return {
    ...config,
    ...(await readOptionalJson<Config>(source, 'special_tokens_map.json', layouts.config)),
    added_tokens_decoder: Object.fromEntries(added.map(([content, id]) => [String(id), { content }])),
  };
}

/** The model of a repository from before `tokenizer.json`: BERT's list of pieces, or GPT-2's two files. */
async function readVocabulary(source: Source, config: Config): Promise<ModelDefinition | undefined> {
  if (source.has('vocab.txt')) {
    return {
      type: 'WordPiece',
      unk_token: contentOf(config.unk_token ?? '[UNK]'),
      continuing_subword_prefix: '##',
      max_input_chars_per_word: 100,
      vocab: Object.fromEntries((await readLines(source, 'vocab.txt')).map((token, id) => [token, id])),
    };
  }
  if (!source.has('vocab.json') || !source.has('merges.txt')) return undefined;
  const merges = (await readLines(source, 'merges.txt')).filter(
    (line) => line && !line.startsWith('#version'),
  );
  return { type: 'BPE', vocab: await readJson(source, 'vocab.json', layouts.ids), merges };
}

/** The definition and the whole configuration of the tokenizer in `source`, with `overrides` over its files. */
export async function readTokenizer(source: Source, overrides: Config): Promise<[Definition, Config]> {
  const { call, place } = source;
  const given = { ...(await readConfig(source)), ...overrides };
  const model = await readOptionalJson<Config & { model_type: string }>(
    source,
    'config.json',
    layouts.modelConfig,
  );
  const name = given.tokenizer_class ?? model.tokenizer_class;
  const family = familyOf(name, model.model_type);
  const vocabulary = source.has(DEFINITION) || !family ? undefined : await readVocabulary(source, given);
  const refusal = (): Error =>
    new Error(
      `${call}: '${place}' has no ${DEFINITION}${name ? ` for the ${describe(name)}` : ''}, nor the vocab.txt of a BERT, nor the vocab.json and merges.txt of a GPT-2 or RoBERTa. In Python, AutoTokenizer.from_pretrained(name).save_pretrained(folder) writes one.`,
    );
  if (!vocabulary && !source.has(DEFINITION)) throw refusal();
  const read = vocabulary
    ? { model: vocabulary }
    : await readJson<Definition>(source, DEFINITION, layouts.definition);
  const file = { added_tokens: [], ...read } as unknown as Definition;

  const ids = vocabularyOf(file);
  // A token of the class that this vocabulary lacks would get an id that the model has no embedding for.
  const defaults = Object.entries(family?.defaults ?? {}).filter(
    ([key, value]) => !key.endsWith('_token') || ids.has(value as string),
  );
  const config: Config = { ...Object.fromEntries(defaults), ...given, tokenizer_class: name ?? family?.name };
  const stages = family?.stages(config, file, (role) => {
    const token = contentOf(config[`${role}_token`] ?? '');
    if (ids.has(token)) return [token, ids.get(token)!];
    throw new Error(
      `${call}: the vocabulary of '${place}' has no ${role} token, which a ${family.name} needs.`,
    );
  });
  const definition = { ...file, ...stages } as Definition;
  if (vocabulary && !definition.pre_tokenizer) throw refusal();
  if (overrides.add_prefix_space !== undefined && !stages?.pre_tokenizer) {
    throw new Error(`${call}: addPrefixSpace does not apply to a ${config.tokenizer_class ?? PLAIN_CLASS}.`);
  }
  return [definition, config];
}

/** Writes the files that Python's `AutoTokenizer` needs to make the same tokenizer with no `config.json`. */
export async function writeTokenizer(
  call: string,
  folder: string,
  definition: Definition,
  { chat_template: template, ...config }: Config,
): Promise<void> {
  const bert: Partial<BertNormalizer> = definition.normalizer ?? {};
  const added = definition.added_tokens.map(withFlags);
  // Python's class for GPT-2 keeps only the byte-level stage, where SmolLM, for one, also splits digits.
  const losesStages =
    /^GPT2/.test(config.tokenizer_class ?? '') && stagesOf(definition.pre_tokenizer).length > 1;
  const whole = {
    ...config,
    ...Object.fromEntries(ROLES.map((role) => [`${role}_token`, config[`${role}_token`] ?? null])),
    tokenizer_class: losesStages ? PLAIN_CLASS : (config.tokenizer_class ?? PLAIN_CLASS),
    added_tokens_decoder: Object.fromEntries(added.map(({ id, ...token }) => [id, token])),
    chat_template: Array.isArray(template) ? template : undefined,
    // Python's class makes its normaliser from these, whatever the definition says.
    ...(bert.type === 'BertNormalizer' && {
      do_lower_case: bert.lowercase,
      strip_accents: bert.strip_accents,
      tokenize_chinese_chars: bert.handle_chinese_chars,
    }),
  };
  const model = { ...definition.model, type: typeOf(definition.model) };
  const write = (name: string, text: string): Promise<void> =>
    writeAtomically(call, joinLocation(folder, name), text);
  await write(DEFINITION, JSON.stringify({ version: '1.0', ...definition, added_tokens: added, model }));
  await writeJson(call, folder, CONFIG, whole);
  if (typeof template === 'string') await write(TEMPLATE, template);
  else await removeFile(joinLocation(folder, TEMPLATE));
}
