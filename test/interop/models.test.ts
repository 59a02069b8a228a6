// Tiny random models of every family and head, against `transformers`. Each is saved here and loaded there.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { applyLora, torch } from 'fulmen';
import type { GenerateOptions, ModelInputs, PreTrainedModel } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { AUTO, batchFor, headsOf, shaken, textBatch, TINY, type Config, type Head } from '../models/tiny';
import { generatedBy, passOf, runInPython, type Case, type Result } from '../models/transformers';
import { useWarnings } from '../support/warnings';

interface Variant {
  name: string;
  config: Config;
  head: Head;
  side?: 'left';
  training?: boolean;
  inputs?: (batch: ModelInputs) => ModelInputs;
  generations?: GenerateOptions[];
  /** Changes the model before it is saved. */
  prepare?: (model: PreTrainedModel) => unknown;
}

const WITHIN = { rtol: 0, atol: 1e-4 };
const { bert, gpt2, llama, t5, vit, resnet } = TINY;

const searches: GenerateOptions[] = [
  {},
  { maxNewTokens: 12, eosTokenId: [2, 5, 9] },
  { maxNewTokens: 12, numBeams: 3 },
  { maxNewTokens: 12, doSample: true, temperature: 0.7, topK: 12, topP: 0.9, repetitionPenalty: 1.3 },
];
const stops = { maxNewTokens: 14, eosTokenId: [2, 7, 11] };
const moreSearches: GenerateOptions[] = [
  { maxLength: 15, minLength: 12, repetitionPenalty: 1.6 },
  {
    ...stops,
    minNewTokens: 6,
    noRepeatNgramSize: 2,
    suppressTokens: [4],
    beginSuppressTokens: [8, 9, 10, 12],
  },
  {
    maxNewTokens: 9,
    badWordsIds: [[3], [5, 5], [13, 13], [20, 6]],
    forcedBosTokenId: 6,
    forcedEosTokenId: 2,
  },
  { ...stops, doSample: true, topK: 0, minP: 0.2, numReturnSequences: 2 },
  { ...stops, numBeams: 4, numReturnSequences: 3 },
  { ...stops, numBeams: 4, numReturnSequences: 4, earlyStopping: true, padTokenId: 3 },
  { ...stops, numBeams: 2, numReturnSequences: 2, earlyStopping: 'never', lengthPenalty: 1.5 },
  {
    ...stops,
    numBeams: 3,
    lengthPenalty: -0.5,
    noRepeatNgramSize: 3,
    repetitionPenalty: 1.2,
    minNewTokens: 3,
  },
  { maxNewTokens: 8, numBeams: 2, doSample: true, temperature: 1.5, topP: 0.95 },
];

const everyHead = Object.entries(TINY).flatMap(([family, config]) =>
  headsOf(family).map((head): Variant => {
    const more = ['gpt2', 't5'].includes(family) ? moreSearches : [];
    const generations = head.endsWith('LM') ? [...searches, ...more] : [];
    const inputs = (batch: ModelInputs) =>
      head === '' && family !== 't5' ? { ...batch, outputHiddenStates: true } : batch;
    return {
      name: `${family} AutoModel${head}`,
      config: { ...config, num_labels: 3 },
      head,
      generations,
      inputs,
    };
  }),
);

const withDropout = Object.entries(TINY).map(([family, config]): Variant => {
  const dropout =
    family === 'vit'
      ? { hidden_dropout_prob: 0.1 }
      : 'num_key_value_heads' in config && { attention_dropout: 0.1 };
  return {
    name: `${family} in training`,
    config: { ...config, ...dropout },
    head: headsOf(family)[0],
    training: true,
  };
});

const rope = (name: string, settings: object): Variant => ({
  name: `llama with ${name} positions`,
  config: { ...llama, head_dim: 16, rope_theta: 50, rope_scaling: { rope_type: name, ...settings } },
  head: 'ForCausalLM',
});
const sequence = { config: bert, head: 'ForSequenceClassification' } as const;
const labelled = (labels: () => ModelInputs['labels']) => (batch: ModelInputs) => ({
  ...batch,
  labels: labels(),
});

const variants: Variant[] = [
  ...everyHead,
  ...withDropout,
  rope('linear', { factor: 2 }),
  { ...rope('dynamic', { factor: 2.5 }), prepare: ({ config }) => (config.max_position_embeddings = 4) },
  rope('yarn', { factor: 2.5, original_max_position_embeddings: 300 }),
  rope('llama3', {
    factor: 8.5,
    low_freq_factor: 1.5,
    high_freq_factor: 3.5,
    original_max_position_embeddings: 30,
  }),
  {
    name: 'llama with biases',
    config: { ...llama, attention_bias: true, mlp_bias: true },
    head: 'ForCausalLM',
  },
  { name: 'llama padded on the left', config: llama, head: 'ForCausalLM', side: 'left' },
  {
    name: 'llama without a mask',
    config: llama,
    head: 'ForCausalLM',
    inputs: ({ attentionMask, ...batch }) => batch,
  },
  { name: 'a classifier padded on the left', config: gpt2, head: 'ForSequenceClassification', side: 'left' },
  {
    name: 'gpt2 untied and scaled by layer',
    config: {
      ...gpt2,
      tie_word_embeddings: false,
      scale_attn_by_inverse_layer_idx: true,
      n_inner: 9,
      activation_function: 'quick_gelu',
    },
    head: 'ForCausalLM',
  },
  {
    name: 'flan-t5',
    config: { ...t5, feed_forward_proj: 'gated-gelu', tie_word_embeddings: false, num_decoder_layers: 1 },
    head: 'ForSeq2SeqLM',
    generations: searches,
  },
  {
    name: 'regression',
    ...sequence,
    config: { ...bert, num_labels: 1 },
    inputs: labelled(() => torch.randn([3])),
  },
  { name: 'several labels a sample', ...sequence, inputs: labelled(() => torch.rand([3, 2]).round()) },
  {
    name: 'vit on larger images',
    config: vit,
    head: 'ForImageClassification',
    inputs: (batch) => ({ ...batch, pixelValues: torch.randn([3, 3, 48, 40]), interpolatePosEncoding: true }),
  },
  {
    name: 'resnet of basic blocks',
    config: { ...resnet, layer_type: 'basic', downsample_in_first_stage: true },
    head: 'ForImageClassification',
  },
  {
    name: 'resnet that strides first',
    config: { ...resnet, downsample_in_bottleneck: true },
    head: 'ForImageClassification',
  },
  {
    name: 'gpt2 with more tokens',
    config: gpt2,
    head: 'ForCausalLM',
    prepare: (model) => model.resizeTokenEmbeddings(30),
  },
];

const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const warnings = useWarnings();
const made: { model: PreTrainedModel; sent: Case }[] = [];
let resultAt: (index: number) => Promise<Result>;

/** Makes and saves the model of a variant. */
async function add({
  config,
  head,
  side,
  training,
  inputs = (batch) => batch,
  generations,
  prepare,
}: Variant): Promise<void> {
  torch.manualSeed(made.length);
  const source = path.join(folder, String(made.length));
  let model = AUTO[head].fromConfig(config);
  prepare?.(model);
  await shaken(model).savePretrained(source);
  // A changed config takes effect when the model is loaded.
  if (prepare && !model.modules().some((module) => 'loraA' in module))
    model = await AUTO[head].fromPretrained(source);
  const prompts = generations?.length
    ? { prompts: textBatch(model, head === 'ForCausalLM' ? 'left' : 'right'), generations }
    : {};
  const sent = {
    source,
    head,
    copy: `${source}-copy`,
    training: training ?? false,
    inputs: inputs(batchFor(model, side)),
    ...prompts,
  };
  made.push({ model, sent });
}

beforeAll(async () => {
  const targetModules = ['c_attn', 'lm_head'];
  const adapted: Variant = {
    name: 'adapted',
    config: gpt2,
    head: 'ForCausalLM',
    prepare: (model) => applyLora(model, { targetModules }),
  };
  for (const variant of [...variants, adapted]) await add(variant);
  resultAt = await runInPython(
    folder,
    made.map(({ sent }) => sent),
  );
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

describe.each(variants.map((variant, index) => ({ ...variant, index })))(
  '$name',
  ({ index, generations = [], training }) => {
    test('opens in transformers as the same class, with the same keys and none left over', async () => {
      const { model } = made[index];
      const { keys, ...result } = await resultAt(index);
      expect(result).toMatchObject({ class: model.constructor.name, unloaded: [] });
      expect(Object.keys(model.stateDict()).sort()).toEqual(keys.sort());
    });

    test('has the same outputs, loss and gradients', async () => {
      const { output, gradients } = await resultAt(index);
      assertClose(passOf(made[index].model, made[index].sent), { output, gradients }, WITHIN);
    });

    if (!training) {
      test('is the same model when it is loaded from the shards that transformers saves', async () => {
        const { sent } = made[index];
        const { output } = await resultAt(index);
        assertClose(passOf(await AUTO[sent.head].fromPretrained(sent.copy!), sent).output, output, WITHIN);
        expect(warnings).toEqual([]);
      });
    }

    for (const [place, options] of generations.entries()) {
      test(`generates the same tokens with ${JSON.stringify(options)}`, async () => {
        const { generated } = await resultAt(index);
        expect(await generatedBy(made[index].model, made[index].sent, options)).toEqual(
          generated[place].tolist(),
        );
      });
    }
  },
);

test('a model with adapters, one of them on a tied layer, opens in transformers with its outputs', async () => {
  const { model, sent } = made[variants.length];
  assertClose(passOf(model, sent).output, (await resultAt(variants.length)).output, WITHIN);
});

test.each(Object.keys(TINY))('the defaults of %s are those of transformers', async (family) => {
  const index = variants.findIndex(({ config }) => config.model_type === family);
  const { defaults } = await resultAt(index);
  // These are worked out from others when they are not given.
  const derived = [
    'num_key_value_heads',
    'num_decoder_layers',
    'pooler_output_size',
    'rope_parameters',
    'layer_types',
    'scale_decoder_outputs',
  ];
  const own = Object.entries(made[index].model.family.defaults).filter(
    ([key, value]) => defaults[key] != null && (value !== null || !derived.includes(key)),
  );
  expect(defaults).toMatchObject(Object.fromEntries(own));
});
