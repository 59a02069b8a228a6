import { deserialize, nn, serialize, torch, type Tensor } from 'fulmen';
import {
  AutoModel,
  AutoModelForCausalLM,
  AutoModelForImageClassification,
  AutoModelForSequenceClassification,
} from 'fulmen/models';
import { BertModel, causalMask, KeyValueCache, type ModelWithHead } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { gradientsOf } from '../support/programs';
import { AUTO, batchFor, headsOf, ids, shaken, textBatch, TINY, type Family } from './tiny';

const families = Object.keys(TINY) as Family[];
const make = (family: Family, options = {}) =>
  shaken(AUTO[headsOf(family)[0]].fromConfig(TINY[family], options) as ModelWithHead);

describe.each(families)('%s', (family) => {
  test('travels and is copied with its outputs', async () => {
    const model = make(family).eval();
    const batch = batchFor(model);
    const copies = [await deserialize<ModelWithHead>(await serialize(model)), nn.deepCopy(model)];
    for (const copy of copies) assertClose(copy.forward(batch), model.forward(batch));
  });

  test('has nearly the same loss in mixed precision and in bfloat16', () => {
    const model = make(family).eval();
    const batch = batchFor(model);
    const loss = (): number => model.forward(batch).loss!.item();
    const [exact, mixed] = [loss(), torch.autocast({ deviceType: 'cpu' }, loss)];
    model.bfloat16();
    assertClose([mixed, loss()], [exact, exact], { rtol: 0.1, atol: 0.05 });
  });

  if (family === 'resnet') return;

  test('has the same gradients, dropout included, when its layers run twice for checkpointing', () => {
    const model = make(family);
    const batch = batchFor(model);
    let calls = 0;
    const [, layer] = model
      .namedModules()
      .find(([name]) => /\.0\./.test(name) && /(query|q_lin|c_attn|q_proj|\.q)$/.test(name))!;
    layer.registerForwardPreHook(() => void calls++);
    const gradients = () => {
      torch.manualSeed(0);
      model.zeroGrad();
      model.forward(batch).loss!.backward();
      return gradientsOf(model);
    };
    const plain = gradients();
    model.gradientCheckpointingEnable();
    assertClose([gradients(), calls], [plain, 3]);
  });
});

test.each(['gpt2', 'llama', 'mistral', 'qwen2'] as const)(
  '%s gives the same logits from a cache that has to grow',
  (family) => {
    const model = make(family).eval();
    const { inputIds, attentionMask } = textBatch(model);
    const cache = Object.assign(new KeyValueCache(), { maxLength: 1 });
    const read = ([start, end]: number[]): Tensor =>
      model.forward({
        inputIds: inputIds.get(':', `${start}:${end}`),
        attentionMask: attentionMask.get(':', `:${end}`),
        cache,
      }).logits;
    const parts = torch.noGrad(() => [[0, 3], [3, 4], [4, 6], [6, 7]].map(read)); // prettier-ignore
    assertClose(torch.cat(parts, 1), model.forward({ inputIds, attentionMask }).logits.detach());
  },
);

test('inputs may come by position', () => {
  const model = make('bert').eval();
  const batch = textBatch(model);
  assertClose(model.forward(batch.inputIds, batch.attentionMask), model.forward(batch));
});

test('vectors may stand for ids', () => {
  const model = make('llama').eval();
  const { inputIds } = textBatch(model);
  assertClose(
    model.forward({ inputsEmbeds: model.getInputEmbeddings().forward(inputIds) }),
    model.forward({ inputIds }),
  );
});

test('a decoder without a padding token classifies the last token that the mask keeps', () => {
  const model = AutoModelForSequenceClassification.fromConfig(TINY.gpt2, { padTokenId: null }).eval();
  const padded = model.forward({ inputIds: ids([[5, 6, 9]]), attentionMask: ids([[1, 1, 0]]) });
  assertClose(padded, model.forward(ids([[5, 6]])));
});

test('a hook may keep what passes between layers, also during generate', async () => {
  const model = AutoModelForCausalLM.fromConfig(TINY.llama).eval();
  const seen: Tensor[] = [];
  model
    .getSubmodule('model.layers.0.mlp')
    .registerForwardHook((_module, _inputs, output) => void seen.push(output as Tensor));
  await model.generate([5, 6, 7], { maxNewTokens: 2, eosTokenId: null });
  expect(seen.map(({ shape }) => shape[1])).toEqual([3, 1]);
});

test('resizeTokenEmbeddings keeps the tie and the logits of the old tokens', () => {
  const model = shaken(AutoModelForCausalLM.fromConfig(TINY.gpt2)).eval();
  const before = model.forward(ids([[3, 4]])).logits;
  const table = model.resizeTokenEmbeddings(27);
  expect([model.lmHead.weight === table.weight, table.numEmbeddings, model.config.vocab_size]).toEqual([
    true,
    27,
    27,
  ]);
  assertClose(model.forward(ids([[3, 4, 26]])).logits.get(':', ':2', ':24'), before);
});

test('DistilBERT can start from sines and cosines', () => {
  const table = AutoModel.fromConfig(TINY.distilbert, { sinusoidalPosEmbds: true }).getParameter(
    'embeddings.position_embeddings.weight',
  );
  const angle = 3 / 10000 ** (2 / 16);
  assertClose(table.get(3, ':4').tolist(), [Math.sin(3), Math.cos(3), Math.sin(angle), Math.cos(angle)], {
    atol: 1e-6,
    rtol: 0,
  });
});

describe('bad input', () => {
  const inputIds = ids([[3, 4, 5]]);

  test.each<[string, object, RegExp]>([
    ['a name from Python', { input_ids: inputIds }, /write 'inputIds'/],
    ['no ids', { attentionMask: inputIds }, /give either inputIds or inputsEmbeds/],
    ['an array', { inputIds: [[3]] }, /'inputIds' must be a Tensor/],
    ['float ids', { inputIds: inputIds.float() }, /'inputIds' must hold integers/],
    ['one row', { inputIds: ids([3, 4]) }, /'inputIds' must have 2 dimensions/],
    ['no tokens', { inputIds: ids([[]]) }, /there are no tokens/],
    ['a short mask', { inputIds, attentionMask: ids([[1]]) }, /'attentionMask' must have shape \[1, 3\]/],
    ['float classes', { inputIds, labels: torch.tensor([1]) }, /'labels' must hold integers/],
    ['several classes', { inputIds, labels: ids([[1, 0]]) }, /problemType: 'multi_label_classification'/],
    [
      'a long text',
      { inputIds: torch.ones([1, 33]).long() },
      /33 tokens, and the model has positions for 32/,
    ],
    ['an image', { pixelValues: torch.zeros([1, 3, 4, 4]) }, /unknown option 'pixelValues'/],
  ])('%s is refused', (_, inputs, message) => expect(() => make('bert').forward(inputs)).toThrow(message));

  test('RoBERTa counts the two positions that it reserves', () =>
    expect(() => make('roberta').forward(torch.zeros([1, 31]).long())).toThrow(/positions for 30/));

  test('an image of another size is refused', () =>
    expect(() =>
      AutoModelForImageClassification.fromConfig(TINY.vit).forward(torch.zeros([1, 3, 40, 32])),
    ).toThrow(/the images are 40 × 32, and the model takes 32 × 32/));

  test('ResNet refuses checkpointing, which would count each batch twice', () =>
    expect(() => make('resnet').gradientCheckpointingEnable()).toThrow(/does not support/));
});

test('a bare model takes addPoolingLayer by position', () =>
  expect(new BertModel(TINY.bert, false).pooler).toBeNull());

test('causalMask refuses an option that it lacks', () =>
  expect(() => causalMask(torch.zeros([1, 3, 4]), { windows: 2 } as never)).toThrow(
    "Did you mean 'window'?",
  ));
