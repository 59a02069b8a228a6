// What a tokenizer's files must hold for the types of `definition.ts` and of each stage to be true.
import {
  among,
  either,
  fields,
  flag,
  is,
  keyed,
  list,
  number,
  omissible,
  optional,
} from '../../common/layout';
import { row, settings, table, text, whole, type Layout } from '../../common/layout';
import { isArray } from '../../common/values';
import { ROLES, type ModelDefinition, type Stage } from './definition';
import { typeOf } from './subwords';

const MAX_ID = 2 ** 24;

const id = whole(0, MAX_ID);
const character = is('one character', (value) => typeof value === 'string' && [...value].length === 1);
const pattern = either(fields({ String: text }), fields({ Regex: text }));
const behavior = among('Removed', 'Isolated', 'MergedWithPrevious', 'MergedWithNext', 'Contiguous');
const flags = (...names: string[]) => Object.fromEntries(names.map((name) => [name, optional(flag)]));

/** A stage, with the fields that `types` gives for its type. The code that builds it refuses an unknown one. */
function stageOf(members: string, types: Record<string, Record<string, Layout>>): Layout {
  const stage: Layout = (value) =>
    fields({ type: text })(value) ?? fields(known.get((value as Stage).type) ?? {})(value);
  const known = new Map(Object.entries({ ...types, Sequence: { [members]: list(stage) } }));
  return optional(stage);
}

const ByteLevel = flags('add_prefix_space', 'trim_offsets', 'use_regex');
const Replace = { pattern, content: text };
const Metaspace = {
  replacement: character,
  prepend_scheme: optional(among('always', 'first', 'never')),
  ...flags('add_prefix_space', 'split'),
};

const normalizer = stageOf('normalizers', {
  BertNormalizer: flags('clean_text', 'handle_chinese_chars', 'strip_accents', 'lowercase'),
  Precompiled: { precompiled_charsmap: optional(text) },
  Prepend: { prepend: text },
  Replace,
  Strip: flags('strip_left', 'strip_right'),
});

const preTokenizer = stageOf('pretokenizers', {
  ByteLevel,
  CharDelimiterSplit: { delimiter: character },
  Digits: flags('individual_digits'),
  FixedLength: { length: whole(1) },
  Metaspace,
  Punctuation: { behavior: omissible(behavior) },
  Split: { pattern, behavior, ...flags('invert') },
});

const framing = { cls: row(text, id), sep: row(text, id) };
const slots = list(
  either(
    fields({ Sequence: fields({ id: among('A', 'B'), type_id: id }) }),
    fields({ SpecialToken: fields({ id: text, type_id: id }) }),
  ),
);
const postProcessor = stageOf('processors', {
  BertProcessing: framing,
  ByteLevel,
  RobertaProcessing: { ...framing, ...ByteLevel },
  TemplateProcessing: { single: slots, pair: slots, special_tokens: table(fields({ ids: list(id) })) },
});

const decoder = stageOf('decoders', {
  BPEDecoder: { suffix: optional(text) },
  Metaspace,
  Replace,
  Strip: { content: character, start: id, stop: id },
  WordPiece: { prefix: optional(text), ...flags('cleanup') },
});

/** A `vocab.json` or an `added_tokens.json`. */
export const ids = table(id);

const modelSettings = settings({
  type: text,
  unk_token: text,
  unk_id: id,
  continuing_subword_prefix: text,
  end_of_word_suffix: text,
  max_input_chars_per_word: whole(),
  ...flags('fuse_unk', 'byte_fallback', 'ignore_merges'),
});
/** Pairs or, in older files, texts. The first merge decides which. */
const merges: Layout = (value) => list(isArray(value) && isArray(value[0]) ? row(text, text) : text)(value);
const VOCABULARIES = new Map([
  ['BPE', fields({ vocab: ids, merges })],
  ['Unigram', fields({ vocab: list(row(text, number)) })],
]);
const model: Layout = (value) =>
  modelSettings(value) ??
  (VOCABULARIES.get(typeOf(value as ModelDefinition)) ?? fields({ vocab: ids }))(value);

const token = { content: text, ...flags('special', 'normalized', 'single_word', 'lstrip', 'rstrip') };

/** A `tokenizer.json`. */
export const definition = fields({
  model,
  added_tokens: omissible(list(fields({ id, ...token }))),
  normalizer,
  pre_tokenizer: preTokenizer,
  post_processor: postProcessor,
  decoder,
  padding: optional(settings({ direction: text, pad_token: text })),
});

const entry = either(text, fields(token));
const misnumbered = is(`under an id from 0 to ${MAX_ID}`, () => false);

/** A `tokenizer_config.json` or a `special_tokens_map.json`. */
export const config = settings({
  ...Object.fromEntries(ROLES.map((role) => [`${role}_token`, entry])),
  tokenizer_class: text,
  added_tokens_decoder: keyed((key) => (/^\d+$/.test(key) && +key <= MAX_ID ? fields(token) : misnumbered)),
  additional_special_tokens: list(entry),
  extra_special_tokens: either(list(entry), table(optional(entry))),
  model_max_length: number,
  max_len: number,
  model_input_names: list(text),
  chat_template: either(text, list(fields({ name: text, template: text })), table(text)),
  ...flags('add_prefix_space', 'do_lower_case', 'strip_accents', 'tokenize_chinese_chars', 'legacy'),
});

/** What a tokenizer reads of a `config.json`. */
export const modelConfig = settings({ tokenizer_class: text });
