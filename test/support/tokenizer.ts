// A tokenizer small enough to write out, for tests that must not download one.
import { Tokenizer } from 'fulmen';

/** The contents of a `tokenizer.json` that knows `words`, and puts `[CLS]` and `[SEP]` around a text. */
export function wordTokenizer(words: readonly string[]): object {
  const special = ['[PAD]', '[UNK]', '[CLS]', '[SEP]'];
  const vocab = Object.fromEntries([...special, ...words].map((word, id) => [word, id]));
  // Python's reader needs every field.
  const plain = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  return {
    added_tokens: special.map((content, id) => ({ id, content, special: true, ...plain })),
    normalizer: null,
    pre_tokenizer: { type: 'BertPreTokenizer' },
    post_processor: { type: 'BertProcessing', cls: ['[CLS]', 2], sep: ['[SEP]', 3] },
    decoder: { type: 'WordPiece', prefix: '##', cleanup: false },
    model: {
      type: 'WordPiece',
      unk_token: '[UNK]',
      continuing_subword_prefix: '##',
      max_input_chars_per_word: 100,
      vocab,
    },
  };
}

/** Each turn as its role, its text and the end token. */
export const CHAT_TEMPLATE =
  '{% for m in messages %}{{ m.role }} {{ m.content }} {{ eos_token }} {% endfor %}{% if add_generation_prompt %}assistant {% endif %}';

/** The tokenizer of {@link wordTokenizer}, which pads with `[PAD]` and ends with `[SEP]`. */
export function tinyTokenizer(words: readonly string[], config: object = {}): Tokenizer {
  return new Tokenizer(wordTokenizer(words), { pad_token: '[PAD]', eos_token: '[SEP]', ...config });
}
