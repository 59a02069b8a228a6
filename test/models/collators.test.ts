import {
  DataLoader,
  deserialize,
  Predictor,
  serialize,
  torch,
  type nn,
  type Tensor,
  type TokenFields,
} from 'fulmen';
import {
  DataCollatorForCausalLM,
  DataCollatorForLanguageModeling,
  DataCollatorForSeq2Seq,
} from 'fulmen/models';
import { AutoModel, DataCollatorForTokenClassification, DataCollatorWithPadding } from 'fulmen/models';
import { CHAT_TEMPLATE, tinyTokenizer } from '../support/tokenizer';

const [PAD, CLS, SEP, A, B, USER, ASSISTANT, X] = [0, 2, 3, 4, 5, 6, 7, -100];
const make = (config = {}) =>
  tinyTokenizer(['a', 'b', 'user', 'assistant'], { chat_template: CHAT_TEMPLATE, ...config });
const rows = (tensor: Tensor | undefined) => tensor!.tolist();
const two = [{ inputIds: [A, B] }, { inputIds: [A] }];

describe('DataCollatorWithPadding', () => {
  const labelled = (...labels: unknown[]) => two.map((sample, i) => ({ ...sample, label: labels[i] }));

  test("is a loader's collateFn, which pads, masks and names the labels", () => {
    const [batch] = new DataLoader(labelled(1, 0), {
      batchSize: 2,
      collateFn: new DataCollatorWithPadding(make()),
    });
    expect(Object.values<Tensor>({ ...batch }).map(rows)).toEqual([
      [
        [A, B],
        [A, PAD],
      ],
      [
        [1, 1],
        [1, 0],
      ],
      [1, 0],
    ]);
  });

  test.each([
    [[1, 0], {}, 'int64'],
    [[1, 0.5], {}, 'float32'],
    [
      [
        [1, 0],
        [1, 1],
      ],
      {},
      'float32',
    ],
    [[1, 0], { labelDtype: 'float32' as const }, 'float32'],
  ])('gives the labels %j with %j as %s', (labels, options, dtype) =>
    expect(new DataCollatorWithPadding(make(), options)(labelled(...labels)).labels!.dtype).toBe(dtype),
  );

  test('refuses a label that is text', () =>
    expect(() => new DataCollatorWithPadding(make())(labelled('spam', 'ham'))).toThrow(
      'Give the index of its class',
    ));

  test('refuses a sample that was not encoded', () =>
    expect(() => new DataCollatorWithPadding(make())([{ text: 'a' } as never])).toThrow(
      'sample 0 needs an array of inputIds',
    ));

  test('travels inside a loader', async () => {
    const collateFn = new DataCollatorWithPadding(make(), { padToMultipleOf: 3 });
    const loader = new DataLoader(two, { batchSize: 2, collateFn });
    const [batch] = await deserialize<typeof loader>(await serialize(loader));
    expect(rows(batch.inputIds)).toEqual([
      [A, B, PAD],
      [A, PAD, PAD],
    ]);
  });

  test("is a Predictor's collateFn", async () => {
    const sizes = {
      vocab_size: 8,
      hidden_size: 4,
      num_hidden_layers: 1,
      num_attention_heads: 1,
      intermediate_size: 4,
    };
    const model = AutoModel.fromConfig({ model_type: 'bert', ...sizes }) as nn.Module;
    const collateFn = new DataCollatorWithPadding(make());
    const predictor = await Predictor.create<TokenFields, { poolerOutput: number[] }>(model, { collateFn });
    const results = await Promise.all(two.map((sample) => predictor.predict(sample))).finally(() =>
      predictor.close(),
    );
    expect(results.map(({ poolerOutput }) => poolerOutput.length)).toEqual([4, 4]);
  });
});

test('token labels are padded beside their tokens', () => {
  const collator = new DataCollatorForTokenClassification(make({ padding_side: 'left' }));
  expect(
    rows(
      collator([
        { ...two[0], labels: [1, 2] },
        { ...two[1], labels: [3] },
      ]).labels,
    ),
  ).toEqual([
    [1, 2],
    [X, 3],
  ]);
});

test('labels for words, and not for tokens, are refused', () =>
  expect(() => new DataCollatorForTokenClassification(make())([{ ...two[0], labels: [1] }])).toThrow(
    'labels for each of its 2 tokens',
  ));

test('target texts are padded to a length of their own', () => {
  const { labels } = new DataCollatorForSeq2Seq(make())([
    { ...two[0], labels: [A] },
    { ...two[1], labels: [B, B, SEP] },
  ]);
  expect(rows(labels)).toEqual([
    [A, X, X],
    [B, B, SEP],
  ]);
});

describe('DataCollatorForLanguageModeling', () => {
  test('keeps the end token as a label where it also pads', () => {
    const collator = new DataCollatorForLanguageModeling(make({ pad_token: '[SEP]' }), { mlm: false });
    expect(
      rows(
        collator([
          [A, B, SEP],
          [A, SEP],
        ]).labels,
      ),
    ).toEqual([
      [A, B, SEP],
      [A, SEP, X],
    ]);
  });

  test('has 15% of the words guessed, masks 80% of those, and touches nothing else', () => {
    torch.manualSeed(0);
    const tokenizer = make({ mask_token: '[MASK]' });
    const original = torch.tensor([CLS, A, B, SEP], { dtype: 'int64' }).repeat(5000);
    const { inputIds, labels } = new DataCollatorForLanguageModeling(tokenizer)([original]);
    const [isGuessed, count] = [labels.ne(X), (flags: Tensor) => flags.sum().item()];
    expect({
      guessed: count(isGuessed) / 10_000,
      masked: count(inputIds.eq(tokenizer.maskTokenId!)) / count(isGuessed),
      special: count(isGuessed.logicalAnd(original.lt(A))),
      changedElsewhere: count(inputIds.ne(original).maskedFill(isGuessed, false)),
    }).toEqual({
      guessed: expect.closeTo(0.15, 1.7) as number,
      masked: expect.closeTo(0.8, 1.3) as number,
      special: 0,
      changedElsewhere: 0,
    });
  });
});

describe('DataCollatorForCausalLM', () => {
  const turn = (role: string, content: string) => ({ role, content });
  const messages = [turn('user', 'a'), turn('assistant', 'b'), turn('user', 'b'), turn('assistant', 'a')];

  test("labels each of the assistant's turns with its end, and nothing else", () => {
    const { inputIds, labels } = new DataCollatorForCausalLM(make())([{ messages }]);
    expect([inputIds, labels].map(rows)).toEqual([
      [[USER, A, SEP, ASSISTANT, B, SEP, USER, B, SEP, ASSISTANT, A, SEP]],
      [[X, X, X, X, B, SEP, X, X, X, X, A, SEP]],
    ]);
  });

  test('leaves out the answers that are part of a prompt', () => {
    const sample = { prompt: messages.slice(0, 3), completion: messages.slice(3) };
    expect(rows(new DataCollatorForCausalLM(make())([sample]).labels)).toEqual([
      [X, X, X, X, X, X, X, X, X, X, A, SEP],
    ]);
  });

  test('labels a plain completion and its end, with no need of a padding token', () => {
    const samples = [
      { prompt: 'a a', completion: ' b' },
      { prompt: 'a', completion: ' b' },
    ];
    expect(rows(new DataCollatorForCausalLM(make({ pad_token: null }))(samples).labels)).toEqual([
      [X, X, X, B, SEP],
      [X, X, B, SEP, X],
    ]);
  });

  test('gives a plain completion the end token where the tokenizer adds none', () => {
    const { inputIds } = new DataCollatorForCausalLM(make({ eos_token: 'user' }))([
      { prompt: 'a', completion: ' b' },
    ]);
    expect(rows(inputIds)).toEqual([[CLS, A, B, SEP, USER]]);
  });

  test.each([
    ['a batch whose answers are all cut off', make(), { messages }, 'cuts off all that there is to learn'],
    [
      'a conversation with no answer',
      make(),
      { messages: messages.slice(0, 1) },
      "no message with the role 'assistant'",
    ],
    [
      'a template that rewrites earlier turns',
      make({ chat_template: '{{ messages[-1].content }}' }),
      { messages },
      'rewrites',
    ],
    ['another kind of sample', make(), { question: 'a' } as never, 'a sample is { messages }'],
  ])('refuses %s', (_, tokenizer, sample, message) =>
    expect(() => new DataCollatorForCausalLM(tokenizer, { maxLength: 4 })([sample])).toThrow(message),
  );
});
