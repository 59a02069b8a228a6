// What `transformers` keeps in its tokenizer classes, so that a model's files need not say it: the special tokens,
// the model's inputs, and the stages around a bare vocabulary.
import { stagesOf, type Config, type Definition, type Stage } from './definition';
import type { BertNormalizer } from './normalizers';
import type { ByteLevel } from './pre-tokenizers';

/** The tokenizers of one class. */
export interface Family {
  /** The Python class, without `Fast`. */
  name: string;
  /** The `model_type` of the models that use it unless they name another. */
  modelTypes: string[];
  defaults: Config;
  /** The stages that take the place of those in `file`, which has only a model where there is no `tokenizer.json`. */
  stages(config: Config, file: Partial<Definition>, idOf: (role: 'cls' | 'sep') => [string, number]): Stages;
}

type Stages = Partial<Record<'normalizer' | 'pre_tokenizer' | 'post_processor' | 'decoder', object | null>>;

const END_OF_TEXT = '<|endoftext|>';
const BERT_TOKENS = {
  unk_token: '[UNK]',
  sep_token: '[SEP]',
  pad_token: '[PAD]',
  cls_token: '[CLS]',
  mask_token: '[MASK]',
};
const SENTENCE_TOKENS = { bos_token: '<s>', eos_token: '</s>', unk_token: '<unk>' };
const ROBERTA_TOKENS = {
  ...SENTENCE_TOKENS,
  sep_token: '</s>',
  pad_token: '<pad>',
  cls_token: '<s>',
  mask_token: '<mask>',
};

const wordPiece: Family['stages'] = (config, file, idOf) => {
  const own: Partial<BertNormalizer> = file.normalizer ?? {};
  const normalizer = {
    type: 'BertNormalizer',
    clean_text: own.clean_text ?? true,
    handle_chinese_chars: config.tokenize_chinese_chars ?? own.handle_chinese_chars ?? true,
    strip_accents: config.strip_accents ?? own.strip_accents ?? null,
    lowercase: config.do_lower_case ?? own.lowercase ?? true,
  };
  if (file.pre_tokenizer) return own.type === normalizer.type ? { normalizer } : {};
  return {
    normalizer,
    pre_tokenizer: { type: 'BertPreTokenizer' },
    post_processor: { type: 'BertProcessing', cls: idOf('cls'), sep: idOf('sep') },
    decoder: { type: 'WordPiece', prefix: '##', cleanup: true },
  };
};

function byteLevel({ add_prefix_space }: Config, file: Partial<Definition>): Stages {
  const own = stagesOf(file.pre_tokenizer);
  if (own.length === 0) {
    const stage = { type: 'ByteLevel', add_prefix_space: add_prefix_space ?? false, trim_offsets: true };
    return { pre_tokenizer: stage, decoder: stage };
  }
  if (add_prefix_space == null) return {};
  const adjust = (stage: Stage): ByteLevel =>
    stage.type === 'ByteLevel' ? { ...stage, add_prefix_space } : stage;
  return {
    pre_tokenizer: own.length > 1 ? { type: 'Sequence', pretokenizers: own.map(adjust) } : adjust(own[0]),
  };
}

const roberta: Family['stages'] = (config, file, idOf) => {
  const stages = byteLevel(config, file);
  const { add_prefix_space = false } = (stages.pre_tokenizer ?? file.pre_tokenizer) as ByteLevel;
  const framing = { type: 'RobertaProcessing', cls: idOf('cls'), sep: idOf('sep') };
  return { ...stages, post_processor: { ...framing, trim_offsets: true, add_prefix_space } };
};

/** SentencePiece drops the white space at the ends of a text, which some converted files keep. */
const unigram: Family['stages'] = ({ add_prefix_space }, { model }) => {
  if (!Array.isArray(model?.vocab)) return {};
  const prepend_scheme = add_prefix_space === false ? 'never' : 'always';
  const metaspace = { type: 'Metaspace', replacement: '▁', prepend_scheme, split: true };
  return { pre_tokenizer: { type: 'Sequence', pretokenizers: [{ type: 'WhitespaceSplit' }, metaspace] } };
};

/** Older files put a space after every special token, which only `legacy` asks for. */
const llama: Family['stages'] = ({ add_prefix_space, legacy }, { model }) => {
  if (!model?.byte_fallback) return {};
  const prepend_scheme = add_prefix_space === false ? 'never' : legacy ? 'always' : 'first';
  return {
    normalizer: null,
    pre_tokenizer: { type: 'Metaspace', replacement: '▁', prepend_scheme, split: false },
  };
};

const FAMILIES: Family[] = [
  {
    name: 'BertTokenizer',
    modelTypes: ['bert', 'electra'],
    defaults: { ...BERT_TOKENS, model_input_names: ['input_ids', 'token_type_ids', 'attention_mask'] },
    stages: wordPiece,
  },
  { name: 'DistilBertTokenizer', modelTypes: ['distilbert'], defaults: BERT_TOKENS, stages: wordPiece },
  { name: 'RobertaTokenizer', modelTypes: ['roberta'], defaults: ROBERTA_TOKENS, stages: roberta },
  { name: 'BartTokenizer', modelTypes: ['bart'], defaults: ROBERTA_TOKENS, stages: roberta },
  { name: 'XLMRobertaTokenizer', modelTypes: ['xlm-roberta'], defaults: ROBERTA_TOKENS, stages: unigram },
  {
    name: 'T5Tokenizer',
    modelTypes: ['t5', 'mt5'],
    defaults: { eos_token: '</s>', unk_token: '<unk>', pad_token: '<pad>' },
    stages: unigram,
  },
  {
    name: 'GPT2Tokenizer',
    modelTypes: ['gpt2'],
    defaults: { bos_token: END_OF_TEXT, eos_token: END_OF_TEXT, unk_token: END_OF_TEXT },
    stages: byteLevel,
  },
  {
    name: 'LlamaTokenizer',
    modelTypes: [],
    defaults: { ...SENTENCE_TOKENS, padding_side: 'left' },
    stages: llama,
  },
  {
    name: 'Qwen2Tokenizer',
    modelTypes: ['qwen2'],
    defaults: { eos_token: END_OF_TEXT, unk_token: END_OF_TEXT, pad_token: END_OF_TEXT },
    stages: (config, file) => (file.pre_tokenizer ? byteLevel(config, file) : {}),
  },
];

/** The family of the Python class `name`, or with none that of the model's type. */
export function familyOf(name: string | null | undefined, modelType: unknown): Family | undefined {
  return FAMILIES.find((family) =>
    name ? family.name === name.replace(/Fast$/, '') : family.modelTypes.includes(modelType as string),
  );
}
