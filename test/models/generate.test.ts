import { torch, type Tensor } from 'fulmen';
import {
  AutoModelForCausalLM,
  AutoModelForSeq2SeqLM,
  TextStreamer,
  type GenerateOptions,
} from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { settledCount } from '../support/tensors';
import { useWarnings } from '../support/warnings';
import { ids, shaken, textBatch, TINY } from './tiny';

const warnings = useWarnings();
const PROMPT = [5, 9, 3];
const UNENDING = { maxNewTokens: 8, eosTokenId: null };

function make(family: 'gpt2' | 'llama' | 'mistral' | 't5' = 'llama') {
  torch.manualSeed(0);
  return shaken(
    (family === 't5' ? AutoModelForSeq2SeqLM : AutoModelForCausalLM).fromConfig(TINY[family]),
  ).eval();
}

const rowsOf = async (rows: Promise<Tensor>) => (await rows).tolist<number[][]>();
const written = async (options: GenerateOptions, model = make()) =>
  (await rowsOf(model.generate(PROMPT, options)))[0].slice(PROMPT.length);

/** Makes a model write `tokens`, whatever it would. */
const writing = (tokens: number[]): GenerateOptions => ({
  maxNewTokens: tokens.length,
  logitsProcessor: [
    ([row], scores) => torch.zerosLike(scores).set([0, tokens[row.length - PROMPT.length]], 1),
  ],
});

/** Each token is a byte: 10 and 11 are the halves of 'é', and 2 is special. */
const tokenizer = {
  decode: (tokens: readonly number[], { skipSpecialTokens = false }) =>
    Buffer.from(
      tokens
        .filter((id) => id !== 2 || !skipSpecialTokens)
        .map((id) => ({ 10: 0xc3, 11: 0xa9 })[id] ?? 97 + id),
    ).toString(),
};

test.each(['gpt2', 'mistral'] as const)(
  '%s writes what whole passes without a cache would',
  async (family) => {
    const model = make(family);
    const row = [...PROMPT];
    while (row.length < 11)
      row.push(
        model
          .forward(ids([row]))
          .logits.get(0, -1)
          .argmax()
          .item(),
      );
    expect(await rowsOf(model.generate(PROMPT, UNENDING))).toEqual([row]);
  },
);

describe.each(['gpt2', 'llama', 't5'] as const)('a padded batch of %s', (family) => {
  test.each([
    ['left', 1],
    ['right', 1],
    ['right', 3],
  ] as const)(
    'gives each row what it gets alone, padded on the %s and with %i beams',
    async (side, numBeams) => {
      const model = make(family);
      const batch = textBatch(model, side);
      const options = { ...UNENDING, numBeams, repetitionPenalty: 1.5 };
      const together = await rowsOf(model.generate(batch, options));
      const alone = await rowsOf(
        model.generate(batch.inputIds.get(1, batch.attentionMask.get(1).bool()), options),
      );
      expect(together[1].slice(-8)).toEqual(alone[0].slice(-8));
    },
  );
});

test('the model reads one token a step, and gives logits for one position', async () => {
  const model = make();
  const shapes: number[][] = [];
  model.registerForwardHook(
    (_, [inputs], { logits }) =>
      void shapes.push([(inputs as { inputIds: Tensor }).inputIds.size(1), logits.size(1)]),
  );
  await model.generate(PROMPT, { ...UNENDING, maxNewTokens: 3 });
  expect(shapes).toEqual([[3, 1], [1, 1], [1, 1]]); // prettier-ignore
});

test.each([1, 2])('leaves no tensor behind with %i beams', async (numBeams) => {
  const model = make('t5');
  const before = settledCount();
  await rowsOf(model.generate(PROMPT, { ...UNENDING, numBeams }));
  expect(settledCount()).toBeLessThanOrEqual(before + 1);
});

test("Fulmen's kernels, which generate uses, give libtorch's logits but for rounding", async () => {
  const model = AutoModelForCausalLM.fromConfig(TINY.llama, { hiddenSize: 128 }).eval();
  const logits = async () => {
    const seen: Tensor[] = [];
    const note = (_: unknown, scores: Tensor) => (seen.push(scores), scores);
    await model.generate([5, 6, 7], { maxNewTokens: 3, eosTokenId: null, logitsProcessor: [note] });
    return torch.cat(seen);
  };
  const own = await logits();
  torch.compile(model, { mode: 'exact' });
  assertClose(own, await logits());
});

describe('settings', () => {
  test('come from generationConfig, and an option comes before it', async () => {
    const model = make();
    model.generationConfig = { max_new_tokens: 2 };
    const lengths = [
      await written({}, model),
      await written({ maxNewTokens: 4 }, model),
      await written({ maxLength: 8 }, model),
    ];
    expect(lengths.map(({ length }) => length)).toEqual([2, 4, 5]);
  });

  test('a generator makes sampling repeat, whatever else draws', async () => {
    const model = make();
    const sample = () =>
      written({ ...UNENDING, doSample: true, generator: new torch.Generator().manualSeed(4) }, model);
    const [first, second] = await Promise.all([sample(), sample()]);
    expect(second).toEqual(first);
  });

  test('a stop token ends a row', async () => expect(await written(writing([4, 2, 5]))).toEqual([4, 2]));

  test('a stop string ends a row with the token that completes it', async () =>
    expect(await written({ ...writing([4, 10, 11, 5, 6]), stopStrings: ['éf', 'z'], tokenizer })).toEqual([
      4, 10, 11, 5,
    ]));

  test('a temperature without sampling is warned of', async () => {
    await written({ maxNewTokens: 1, temperature: 0.5 });
    expect(warnings).toEqual([expect.stringMatching(/temperature has no effect without doSample/)]);
  });

  test('one of the file that is not implemented is refused by name', async () => {
    const model = make();
    model.generationConfig = { typical_p: 0.5 };
    await expect(model.generate(PROMPT)).rejects.toThrow(/typical_p: 0\.5, which is not supported/);
  });

  test.each<[object, RegExp]>([
    [{ max_new_tokens: 3 }, /write 'maxNewTokens'/],
    [{ maxNewTokens: 0 }, /maxNewTokens must be a whole number/],
    [{ maxLength: 3 }, /the prompt has 3 tokens, and a row may have 3/],
    [{ doSample: true, temperature: 0 }, /temperature must be above 0/],
    [{ topP: 2 }, /topP must be a number from 0 to 1/],
    [{ numReturnSequences: 2 }, /needs as many beams/],
    [{ numBeams: 1e6 }, /numBeams must be a whole number from 1 to 4096/],
    [{ eosTokenId: '</s>' }, /eosTokenId must be a whole number/],
    [{ stopStrings: ['.'] }, /need the option tokenizer/],
    [{ numBeams: 2, streamer: new TextStreamer(tokenizer) }, /cannot stream/],
  ])('%j is refused', (options, message) =>
    expect(make().generate(PROMPT, options)).rejects.toThrow(message),
  );

  test.each<[unknown, RegExp]>([
    ['Once upon', /Tokenize the text first/],
    [[], /at least one token/],
    [[[3], [4, 5]], /rows of one length/],
    [[24], /each of inputIds must be a whole number from 0 to 23/],
    [{ inputIds: [[3]], attentionMask: [[0]] }, /row 0 of inputIds is all padding/],
    [{ inputIds: [[3]], attentionMask: [[1, 1]] }, /must have the shape of inputIds/],
  ])('the prompt %j is refused', (prompt, message) =>
    expect(make().generate(prompt as number[])).rejects.toThrow(message),
  );

  test("a row that outgrows GPT-2's positions is an error", () =>
    expect(make('gpt2').generate(PROMPT, { ...UNENDING, maxNewTokens: 40 })).rejects.toThrow(
      /has positions for 32/,
    ));
});

describe('streaming', () => {
  test('yields the tokens that generate gives', async () => {
    const tokens: number[] = [];
    for await (const [token] of make().stream(PROMPT, UNENDING)) tokens.push(token);
    expect(tokens).toEqual(await written(UNENDING));
  });

  test('computes nothing after the loop is left', async () => {
    const model = make();
    let passes = 0;
    model.registerForwardHook(() => void passes++);
    for await (const step of model.stream(PROMPT, UNENDING)) if (step.length > 0) break;
    expect(passes).toBe(1);
  });

  test('streamText gives whole characters, and no special tokens', () =>
    expect([...make().streamText(PROMPT, { ...writing([4, 10, 11, 5, 2]), tokenizer })]).toEqual([
      'e',
      'é',
      'f',
    ]));

  test.each([
    [false, ['fjd', 'e', 'é']],
    [true, ['e', 'é']],
  ])('a TextStreamer with skipPrompt: %s gets %j', async (skipPrompt, expected) => {
    const pieces: string[] = [];
    const streamer = new TextStreamer(tokenizer, { skipPrompt, onText: (text) => pieces.push(text) });
    await make().generate(PROMPT, { ...writing([4, 10, 11]), streamer });
    expect(pieces).toEqual(expected);
  });
});

describe('a signal', () => {
  test.each([1, 2])('that the event loop aborts ends the work with %i beams', async (numBeams) => {
    const controller = new AbortController();
    setImmediate(() => controller.abort(new Error('enough')));
    const options = { ...UNENDING, maxNewTokens: 1e6, numBeams, signal: controller.signal };
    await expect(make().generate(PROMPT, options)).rejects.toThrow('enough');
  });

  test('that is aborted already ends a stream before its first token', () =>
    expect(() => [...make().stream(PROMPT, { signal: AbortSignal.abort(new Error('no')) })]).toThrow('no'));
});

test("GPT-2 goes on in its prompt's last segment", async () => {
  const model = make('gpt2');
  const [row, types] = [[...PROMPT], [4, 4, 7]];
  const given = await rowsOf(model.generate({ inputIds: PROMPT, tokenTypeIds: types }, UNENDING));
  for (; row.length < 11; types.push(7)) {
    const { logits } = model.forward({ inputIds: ids([row]), tokenTypeIds: ids([types]) });
    row.push(logits.get(0, -1).argmax().item());
  }
  expect(given).toEqual([row]);
});

test('a number in place of the options is refused', () =>
  expect(make().generate(PROMPT, 40 as never)).rejects.toThrow('expected an object of options, received 40'));
