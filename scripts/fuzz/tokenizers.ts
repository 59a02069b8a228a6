// The files of small tokenizers, which between them have every kind of model and most kinds of stage.
import { CHAT_TEMPLATE, wordTokenizer } from '../../test/support/tokenizer';

const numbered = (tokens: string[]): object => Object.fromEntries(tokens.map((token, id) => [token, id]));
const added = (...tokens: string[]): object[] =>
  tokens.map((content, id) => ({ id, content, special: true }));
const sequence = (key: string, ...stages: object[]): object => ({ type: 'Sequence', [key]: stages });

const BYTE_LEVEL = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: true };
const METASPACE = { type: 'Metaspace', replacement: '▁', prepend_scheme: 'always', split: true };
const BYTE_VOCABULARY = numbered(['<|endoftext|>', ...'Ġabcd', 'Ġa', 'ab']);
const [FIRST, SECOND] = ['A', 'B'].map((id) => ({ Sequence: { id, type_id: 0 } }));
const END = { SpecialToken: { id: '</s>', type_id: 0 } };
const ENDING = {
  type: 'TemplateProcessing',
  single: [FIRST, END],
  pair: [FIRST, END, SECOND, END],
  special_tokens: { '</s>': { id: '</s>', ids: [1], tokens: ['</s>'] } },
};

/** By name, and then by file. */
export const TOKENIZERS: Record<string, Record<string, object | string>> = {
  bert: {
    'tokenizer.json': {
      ...wordTokenizer(['a', 'b', '##b']),
      normalizer: { type: 'BertNormalizer', clean_text: true, strip_accents: null, lowercase: true },
      padding: { direction: 'Right', pad_token: '[PAD]' },
    },
    'tokenizer_config.json': {
      tokenizer_class: 'BertTokenizer',
      added_tokens_decoder: { 7: { content: '[MASK]', special: true, lstrip: false } },
      additional_special_tokens: ['[X]'],
      extra_special_tokens: { image_token: '[Y]' },
      eos_token: { content: '[SEP]', normalized: false },
      model_input_names: ['input_ids', 'attention_mask'],
      model_max_length: 16,
      do_lower_case: true,
      chat_template: [{ name: 'default', template: CHAT_TEMPLATE }],
    },
  },
  byteLevel: {
    'tokenizer.json': {
      added_tokens: added('<|endoftext|>'),
      normalizer: { type: 'NFC' },
      pre_tokenizer: sequence(
        'pretokenizers',
        { type: 'Split', pattern: { Regex: ' ?\\p{L}+' }, behavior: 'Isolated', invert: false },
        { type: 'Digits', individual_digits: true },
        { type: 'Punctuation', behavior: 'Contiguous' },
        { type: 'CharDelimiterSplit', delimiter: '_' },
        { type: 'FixedLength', length: 5 },
        BYTE_LEVEL,
      ),
      model: { type: 'BPE', vocab: BYTE_VOCABULARY, merges: [[...'Ġa'], [...'ab']], end_of_word_suffix: '' },
      post_processor: sequence('processors', BYTE_LEVEL, {
        type: 'RobertaProcessing',
        cls: ['<|endoftext|>', 0],
        sep: ['<|endoftext|>', 0],
      }),
      decoder: BYTE_LEVEL,
    },
    'tokenizer_config.json': { pad_token: '<|endoftext|>', padding_side: 'left' },
    'chat_template.jinja':
      "{% set n = namespace(turns=0) %}{% for m in messages[:2] if m['role'] != 'tool' %}{% set n.turns = n.turns + 1 %}" +
      '{{ m.content | trim ~ loop.index }}{% else %}{{ raise_exception("none") }}{% endfor %}{{ tools | tojson }}',
  },
  byteFallback: {
    'tokenizer.json': {
      added_tokens: added('<unk>', '</s>'),
      normalizer: sequence(
        'normalizers',
        { type: 'Prepend', prepend: '▁' },
        { type: 'Replace', pattern: { String: ' ' }, content: '▁' },
      ),
      model: {
        type: 'BPE',
        vocab: numbered(['<unk>', '</s>', '<0x63>', ...'▁ab', '▁a']),
        merges: ['▁ a'],
        unk_token: '<unk>',
        fuse_unk: true,
        byte_fallback: true,
      },
      post_processor: ENDING,
      decoder: sequence(
        'decoders',
        { type: 'Replace', pattern: { String: '▁' }, content: ' ' },
        { type: 'ByteFallback' },
        { type: 'Fuse' },
        { type: 'Strip', content: ' ', start: 1, stop: 0 },
      ),
    },
  },
  unigram: {
    'tokenizer.json': {
      added_tokens: added('<unk>', '</s>'),
      normalizer: sequence(
        'normalizers',
        { type: 'Precompiled', precompiled_charsmap: 'BAAAAAAAAAAA' },
        { type: 'Strip', strip_left: true, strip_right: true },
      ),
      pre_tokenizer: METASPACE,
      model: { type: 'Unigram', unk_id: 0, vocab: ['<unk>', '</s>', ...'▁ab'].map((token) => [token, -1]) },
      post_processor: ENDING,
      decoder: METASPACE,
    },
  },
  oldBert: {
    'vocab.txt': ['[PAD]', '[UNK]', '[CLS]', '[SEP]', 'a', '##b'].join('\n'),
    'config.json': { model_type: 'bert', tokenizer_class: null },
    'added_tokens.json': { ab: 6 },
    'special_tokens_map.json': { unk_token: '[UNK]', additional_special_tokens: [{ content: '[X]' }] },
  },
  oldGpt2: {
    'vocab.json': BYTE_VOCABULARY,
    'merges.txt': '#version: 0.2\nĠ a\na b\n',
    'config.json': { model_type: 'gpt2' },
  },
};
