// Real tokenizers from the Hugging Face Hub against `transformers`, and each kind of stage against `tokenizers`.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { loadTokenizer, Tokenizer, type BatchOptions, type Tensor, type TextInput } from 'fulmen';
import { snakeCase } from '#lib/common/names';
import { referenceFolder, runPython } from '../support/python';

const NAMES = [
  'sentence-transformers/all-MiniLM-L6-v2',
  'dslim/bert-base-NER',
  'FacebookAI/roberta-base',
  'FacebookAI/xlm-roberta-base',
  'distilbert/distilgpt2',
  'google/flan-t5-small',
  'HuggingFaceTB/SmolLM2-135M-Instruct',
];

const texts = [
  "Fulmen isn't slow: 8× café,\n 你好!",
  '',
  '   ',
  '  Two  spaces,\ta tab\r\nand an end. ',
  'ΟΔΟΣ Σ İstanbul Straße ǅ',
  '½ of ① ﬁne Ｗｉｄｅ ｶﾞ ㎏ ™ …',
  'rare 𠀀𪜀 and 😀 👩‍👩‍👧 🇫🇷 x',
  'cafe\u0301 n\u0303 a\u0323\u0307 한국어 \u1112\u1161\u11ab',
  'soft\u00adhyphen zero\u200bwidth \ufeffmark \u0000nul \u0085next\u00a0fixed',
  'हिन्दी ไทยน้ำ العربية עִבְרִית Привет',
  'a [MASK] b <mask> c </s>d<|endoftext|> e <extra_id_0> <|im_end|>\n',
  "It's 3.14159, isn't it? I'LL pay $1,000 -- http://a.b/c_d?e=f",
  `${'x'.repeat(120)} constructor __proto__ unaffable`,
];

const messages = [
  { role: 'user', content: 'Name a colour.' },
  { role: 'assistant', content: 'Blue, like ' },
];

const questions = ['Who wrote it?', 'Where is the tallest tower of the whole world?'];
const passages = [
  'It was written by a woman who lived in a small town by the sea for many years.',
  'In Dubai.',
];
const all = { padding: true, returnOffsetsMapping: true, returnSpecialTokensMask: true };
const batches: [TextInput[], BatchOptions][] = [
  [passages, all],
  [passages, { ...all, paddingSide: 'left', padToMultipleOf: 8 }],
  [passages, { padding: 'max_length', truncation: true, maxLength: 12 }],
  [questions, { ...all, textPair: passages, returnTokenTypeIds: true }],
  [questions, { padding: true, textPair: passages, addSpecialTokens: false }],
  [questions, { ...all, textPair: passages, truncation: true, maxLength: 15 }],
  [passages, { ...all, textPair: passages, truncation: true, maxLength: 14 }],
  [passages, { ...all, textPair: questions, truncation: 'only_first', maxLength: 20 }],
  [
    questions,
    {
      ...all,
      textPair: passages,
      truncation: 'only_second',
      maxLength: 20,
      stride: 3,
      returnOverflowingTokens: true,
    },
  ],
  [
    [
      ['Wolfgang', 'Schwarzenegger', 'left', '.'],
      ['New York', 'e.g.'],
    ],
    { ...all, isSplitIntoWords: true },
  ],
];

/** A vocabulary of single letters and bytes, in which every decision of the other stages shows. */
const letters = ['<unk>', '▁', ...'abcdefghijklmnopqrstuvwxyz'];
const bytes = Array.from({ length: 256 }, (_, i) => `<0x${i.toString(16).toUpperCase().padStart(2, '0')}>`);
const idsOf = (tokens: string[]) => Object.fromEntries(tokens.map((token, id) => [token, id]));
const bpe = {
  type: 'BPE',
  unk_token: '<unk>',
  merges: ['a n', 'an d'],
  vocab: idsOf([...letters, 'an', 'and', ...bytes]),
};
const added = (content: string, i: number, flags: object) => ({
  ...{ id: letters.length + bytes.length + 2 + i, content, special: false, normalized: false },
  ...{ single_word: false, lstrip: false, rstrip: false, ...flags },
});
const QWEN_WORDS = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const stages: Record<string, object> = {
  ...Object.fromEntries(
    ['NFC', 'NFD', 'NFKC', 'NFKD', 'Lowercase', 'StripAccents'].map((type) => [
      type,
      { normalizer: { type } },
    ]),
  ),
  Strip: { normalizer: { type: 'Strip', strip_left: true, strip_right: true } },
  "Llama's normalisers": {
    normalizer: {
      type: 'Sequence',
      normalizers: [
        { type: 'Prepend', prepend: '▁' },
        { type: 'Replace', pattern: { Regex: ' +' }, content: '▁' },
      ],
    },
  },
  Whitespace: { pre_tokenizer: { type: 'Whitespace' } },
  Punctuation: { pre_tokenizer: { type: 'Punctuation', behavior: 'Contiguous' } },
  Digits: { pre_tokenizer: { type: 'Digits', individual_digits: false } },
  "Qwen's Split": {
    pre_tokenizer: { type: 'Split', pattern: { Regex: QWEN_WORDS }, behavior: 'Isolated', invert: false },
  },
  ...Object.fromEntries(
    ['Removed', 'MergedWithPrevious', 'MergedWithNext'].map((behavior) => [
      `Split ${behavior}`,
      { pre_tokenizer: { type: 'Split', pattern: { String: ' ' }, behavior, invert: false } },
    ]),
  ),
  'added tokens': {
    normalizer: { type: 'Lowercase' },
    pre_tokenizer: { type: 'Metaspace', replacement: '▁', prepend_scheme: 'first', split: false },
    added_tokens: [
      added('<mask>', 0, { lstrip: true, rstrip: true }),
      added('it', 1, { single_word: true }),
      added('FULMEN', 2, { normalized: true }),
    ],
  },
  'fused unknowns': { model: { ...bpe, fuse_unk: true } },
  WordLevel: {
    pre_tokenizer: { type: 'WhitespaceSplit' },
    model: { type: 'WordLevel', unk_token: '<unk>', vocab: idsOf([...letters, 'and']) },
  },
};
const definitions = Object.fromEntries(
  Object.entries(stages).map(([name, own]) => [name, { model: { ...bpe, byte_fallback: true }, ...own }]),
);

function encodingsOf(tokenizer: Tokenizer) {
  return texts.map((text) => {
    const encoding = tokenizer.encodePlus(text, { returnOffsetsMapping: true });
    return { ids: encoding.inputIds, offsets: encoding.offsetMapping, words: encoding.wordIds() };
  });
}

function settingsOf(tokenizer: Tokenizer) {
  const roles = ['bos', 'eos', 'unk', 'sep', 'pad', 'cls', 'mask'] as const;
  const { length, modelMaxLength, paddingSide, chatTemplate } = tokenizer;
  const flags = ['addGenerationPrompt', 'continueFinalMessage'];
  const chat = chatTemplate && flags.map((flag) => tokenizer.applyChatTemplate(messages, { [flag]: true }));
  return {
    special: roles.map((role) => tokenizer[`${role}TokenId`]),
    length,
    modelMaxLength,
    paddingSide,
    chat,
  };
}

const snakeKeys = (options: object) =>
  Object.fromEntries(Object.entries<unknown>({ ...options }).map(([key, value]) => [snakeCase(key), value]));

type Account = Record<'ids' | 'offsets' | 'words' | 'decoded' | 'settings', unknown>;

const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const tokenizers: Record<string, Tokenizer> = {};
let expected: Record<string, Account & { saved: Account; batches: unknown[] }>;
let expectedOfDefinitions: Record<string, unknown>;

beforeAll(async () => {
  const saved = Object.fromEntries(NAMES.map((name) => [name, path.join(folder, name)]));
  for (const name of NAMES) await (tokenizers[name] = await loadTokenizer(name)).save(saved[name]);
  const cases = {
    texts,
    messages,
    saved,
    definitions,
    batches: batches.map(([rows, options]) => [rows, snakeKeys(options)]),
  };
  writeFileSync(path.join(folder, 'cases.json'), JSON.stringify(cases));
  const output = runPython(path.join(referenceFolder, 'tokenization.py'), path.join(folder, 'cases.json'));
  expected = JSON.parse(output) as typeof expected;
  expectedOfDefinitions = expected.definitions;
  jest.spyOn(process, 'emitWarning').mockImplementation();
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

describe.each(NAMES)('%s', (name) => {
  test.each(['ids', 'offsets', 'words'] as const)("gives Python's %s", (field) =>
    expect(encodingsOf(tokenizers[name]).map((each) => each[field])).toEqual(expected[name][field]),
  );

  test('decodes as Python does', () => {
    const decoded = (expected[name].ids as number[][]).map((ids, i) =>
      tokenizers[name].decode(ids, i % 2 === 1),
    );
    expect(decoded).toEqual(expected[name].decoded);
  });

  test("has Python's special tokens, limits and chat template", () =>
    expect(settingsOf(tokenizers[name])).toEqual(expected[name].settings));

  test('is the same in Python after it is saved alone', () => {
    const { saved, batches, ...original } = expected[name];
    expect(saved).toEqual(original);
  });

  test('pads, truncates and pairs as Python does', () => {
    const tokenizer = tokenizers[name];
    tokenizer.padToken ??= tokenizer.eosToken;
    const actual = batches.map(([rows, options]) => {
      const batch = tokenizer.batch(rows, options);
      const fields = Object.entries<Tensor>({ ...batch } as object as Record<string, Tensor>);
      const indices = Array.from({ length: batch.inputIds.size(0) }, (_, i) => i);
      return {
        ...Object.fromEntries(fields.map(([key, value]) => [snakeCase(key), value.tolist()])),
        word_ids: indices.map((i) => batch.wordIds(i)),
        sequence_ids: indices.map((i) => batch.sequenceIds(i)),
      };
    });
    expect(actual).toEqual(expected[name].batches);
  });
});

test.each(Object.keys(definitions))('%s gives the ids, offsets and words of the Python library', (name) =>
  expect(encodingsOf(new Tokenizer(definitions[name]))).toEqual(expectedOfDefinitions[name]),
);
