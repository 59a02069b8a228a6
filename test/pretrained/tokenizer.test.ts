import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { deserialize, loadTokenizer, serialize, Tokenizer, torch, type Tensor } from 'fulmen';
import { useScratch } from '../support/scratch';
import { CHAT_TEMPLATE, tinyTokenizer, wordTokenizer } from '../support/tokenizer';

const scratch = useScratch();
const [PAD, CLS, SEP, A, B, C, ING] = [0, 2, 3, 4, 5, 6, 7];
const make = (config = {}) => tinyTokenizer(['a', 'b', 'c', '##ing'], config);
const lists = (batch: object) =>
  Object.fromEntries(Object.entries(batch).map(([key, value]) => [key, (value as Tensor).tolist()]));

function writeFolder(files: Record<string, string | object>): string {
  mkdirSync(scratch('model'), { recursive: true });
  for (const [name, contents] of Object.entries(files)) {
    writeFileSync(scratch('model', name), typeof contents === 'string' ? contents : JSON.stringify(contents));
  }
  return scratch('model');
}

describe('encoding', () => {
  test('takes a second text by position', () =>
    expect(make().encode('a', 'b')).toEqual([CLS, A, SEP, B, SEP]));

  test('gives a batch as int64 tensors, and nothing else to a spread', () => {
    const batch = make().batch(['a b', 'c'], { padding: true });
    expect(batch.inputIds.dtype).toBe('int64');
    expect(lists({ ...batch })).toEqual({
      inputIds: [
        [CLS, A, B, SEP],
        [CLS, C, SEP, PAD],
      ],
      attentionMask: [
        [1, 1, 1, 1],
        [1, 1, 1, 0],
      ],
    });
  });

  test('pads the word ids on the same side as the tokens', () => {
    const batch = make({ padding_side: 'left' }).batch(['a b c', 'aing'], { padding: true });
    expect([batch.inputIds.get(1).tolist(), batch.wordIds(1)]).toEqual([
      [PAD, CLS, A, ING, SEP],
      [null, null, 0, 0, null],
    ]);
  });

  test("truncates to the model's own limit, on the side that is set", () => {
    const tokenizer = Object.assign(make({ model_max_length: 4 }), { truncationSide: 'left' });
    expect(tokenizer.encode('a b c', { truncation: true })).toEqual([CLS, B, C, SEP]);
  });

  test('gives windows from the end when it truncates on the left', () => {
    const options = { maxLength: 2, stride: 1, returnOverflowingTokens: true, addSpecialTokens: false };
    const { inputIds } = make({ truncation_side: 'left' }).batch('a b c', options);
    expect(inputIds.tolist()).toEqual([
      [B, C],
      [A, B],
    ]);
  });

  test('gives offsets that slice any text into its words, whatever the normaliser does', () => {
    const tokenizer = new Tokenizer({ ...wordTokenizer([]), normalizer: { type: 'BertNormalizer' } });
    const word = fc.string({ unit: fc.constantFrom(...'aÉİΣß😀𝐀한'), minLength: 1 });
    const property = fc.property(
      fc.array(word),
      fc.constantFrom(' ', '\r\n', ' \u200b\t'),
      (words, space) => {
        const text = words.join(space);
        const { offsetMapping } = tokenizer.encodePlus(text, {
          returnOffsetsMapping: true,
          addSpecialTokens: false,
        });
        expect(offsetMapping!.map((range) => text.slice(...range))).toEqual(words);
      },
    );
    fc.assert(property, { seed: 0 });
  });

  test.each([
    ['rows of two lengths with no padding', () => make().batch(['a', 'a b']), 'Pass padding: true'],
    [
      'padding with no token for it',
      () => make({ pad_token: null }).batch(['a', 'a b'], { padding: true }),
      'tokenizer.padToken = tokenizer.eosToken',
    ],
    ['an empty batch', () => make().batch([]), 'at least one'],
    ['a text that is missing', () => make().batch(['a', null as never]), 'expected a string, received null'],
    ['too few second texts', () => make().batch(['a', 'b'], ['a']), '2 texts, and 1 in textPair'],
    [
      'a maxLength under the special tokens',
      () => make().encode('a', { maxLength: 1 }),
      'maxLength must be a whole number of at least 2',
    ],
    [
      'a stride as long as the window',
      () => make().batch('a b c', { maxLength: 4, stride: 2, returnOverflowingTokens: true }),
      'stride must be under',
    ],
    [
      'a pair whose other text fills the row',
      () => make().encode('a b', 'c', { maxLength: 5, truncation: 'only_second' }),
      'leaves no room',
    ],
    ['a misspelt option', () => make().batch('a', { max_length: 3 } as never), "unknown option 'max_length'"],
    [
      'a stage that it does not know',
      () => new Tokenizer({ ...wordTokenizer([]), normalizer: { type: 'Nmt' } }),
      "the normalizer 'Nmt' is not supported",
    ],
  ])('refuses %s', (_, act, message) => expect(act).toThrow(message));
});

describe('decoding', () => {
  test('reads the rows of a tensor', () => {
    const ids = torch.tensor(
      [
        [CLS, A, ING, SEP],
        [CLS, B, SEP, PAD],
      ],
      { dtype: 'int64' },
    );
    expect(make().batchDecode(ids, { skipSpecialTokens: true })).toEqual(['aing', 'b']);
  });

  test('skips an id beyond the vocabulary', () => expect(make().decode([A, 99, B])).toBe('a b'));

  test('refuses a masked label', () => expect(() => make().decode([A, -100])).toThrow('received -100'));

  test('points from several rows to batchDecode', () =>
    expect(() => make().decode(torch.tensor([[1n]]))).toThrow('Use batchDecode'));
});

test('an added token gets the next id, and is matched whole', () => {
  const tokenizer = make();
  expect(tokenizer.addTokens(['a', 'x-y'])).toBe(1);
  expect(tokenizer.encode('b x-y')).toEqual([CLS, B, 8, SEP]);
});

describe('a chat template', () => {
  const messages = [{ role: 'user', content: 'a' }];

  test('renders the messages and the opening of an answer', () =>
    expect(
      make({ chat_template: CHAT_TEMPLATE }).applyChatTemplate(messages, { addGenerationPrompt: true }),
    ).toBe('user a [SEP] assistant '));

  test('adds no special tokens of its own when it tokenizes', () => {
    const tokenizer = make({ chat_template: '{{ messages[0].content }}{{ eos_token }}' });
    expect(tokenizer.applyChatTemplate(messages, { tokenize: true }).inputIds.tolist()).toEqual([[A, SEP]]);
  });

  test('is chosen by name when there are tools', () => {
    const chat_template = ['default', 'tool_use'].map((name) => ({ name, template: name }));
    expect(make({ chat_template }).applyChatTemplate(messages, { tools: [{}] })).toBe('tool_use');
  });

  test('takes its own variables as options', () =>
    expect(
      make({ chat_template: '{{ enable_thinking }}' }).applyChatTemplate(messages, { enableThinking: 1 }),
    ).toBe('1'));

  test('refuses an option that it never reads', () =>
    expect(() => make({ chat_template: 'a' }).applyChatTemplate(messages, { enableThinking: 1 })).toThrow(
      "unknown option 'enableThinking'",
    ));

  test('takes what users write as text', () => {
    const content = '{{ eos_token }} {% if %}';
    expect(make({ chat_template: CHAT_TEMPLATE }).applyChatTemplate([{ role: 'user', content }])).toContain(
      content,
    );
  });

  test('passes on what it has against a conversation', () =>
    expect(() =>
      make({ chat_template: "{{ raise_exception('No users') }}" }).applyChatTemplate(messages),
    ).toThrow('the template refused the messages: No users'));
});

describe('files', () => {
  test("a BERT's vocab.txt is enough, with a byte order mark and CRLF", async () => {
    const vocabulary = `\ufeff${['[PAD]', '[UNK]', '[CLS]', '[SEP]', 'a', 'b'].join('\r\n')}\r\n`;
    const tokenizer = await loadTokenizer(
      writeFolder({ 'vocab.txt': vocabulary, 'config.json': { model_type: 'bert' } }),
    );
    expect(lists(tokenizer.batch(['A', 'b'], ['b', ''], { padding: true }))).toMatchObject({
      inputIds: [
        [CLS, A, SEP, B, SEP],
        [CLS, B, SEP, SEP, PAD],
      ],
      tokenTypeIds: [
        [0, 0, 0, 1, 1],
        [0, 0, 0, 1, 0],
      ],
    });
  });

  test.each([
    ['CR alone', '\r', ''],
    ['spaces after its lines', ' \n', ''],
    ['blank lines at its end', '\n', '\n\n \n'],
  ])('a vocab.txt with %s reads as a clean one', async (_, newline, end) => {
    const vocabulary = ['[PAD]', '[UNK]', '[CLS]', '[SEP]', 'a'].join(newline) + end;
    const tokenizer = await loadTokenizer(
      writeFolder({ 'vocab.txt': vocabulary, 'config.json': { model_type: 'bert' } }),
    );
    expect([tokenizer.encode('a'), tokenizer.length]).toEqual([[CLS, A, SEP], 5]);
  });

  test("a GPT-2's vocab.json and merges.txt are enough, and take addPrefixSpace", async () => {
    const folder = writeFolder({
      'vocab.json': { '<|endoftext|>': 0, Ġ: 1, a: 2, Ġa: 3 },
      'merges.txt': '#version: 0.2\nĠ a\n',
      'config.json': { model_type: 'gpt2' },
    });
    expect((await loadTokenizer(folder, { addPrefixSpace: true })).encode('aa a<|endoftext|>')).toEqual([
      3, 2, 3, 0,
    ]);
  });

  test('a SentencePiece model alone is refused with the way out', () =>
    expect(
      loadTokenizer(writeFolder({ 'spiece.model': '', 'config.json': { model_type: 't5' } })),
    ).rejects.toThrow('save_pretrained(folder) writes one'));

  test.each([
    ['is saved', async (tokenizer: Tokenizer) => (await tokenizer.save(scratch()), loadTokenizer(scratch()))],
    ['travels', async (tokenizer: Tokenizer) => deserialize<Tokenizer>(await serialize(tokenizer))],
  ])('what was changed on a tokenizer %s with it', async (_, copyOf) => {
    const settings = { paddingSide: 'left', modelMaxLength: 9, chatTemplate: CHAT_TEMPLATE };
    const tokenizer = Object.assign(make(), settings);
    tokenizer.addSpecialTokens({ padToken: '<pad>' });
    expect(await copyOf(tokenizer)).toMatchObject({ ...settings, padTokenId: 8, length: 9 });
  });

  test("saving removes another tokenizer's chat template from the folder", async () => {
    await make().save(writeFolder({ 'chat_template.jinja': 'old' }));
    expect(readdirSync(scratch('model'))).toEqual(['tokenizer.json', 'tokenizer_config.json']);
  });
});

test("null takes away the files' token for a role", async () => {
  await make().save(scratch('saved'));
  expect((await loadTokenizer(scratch('saved'), { padToken: null })).padToken).toBeNull();
});
