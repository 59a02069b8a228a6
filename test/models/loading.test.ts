import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { applyLora, loadPretrainedConfig, torch, type nn, type Tensor } from 'fulmen';
import {
  AutoModel,
  AutoModelForCausalLM,
  AutoModelForImageClassification,
  AutoModelForSequenceClassification,
} from 'fulmen/models';
import { BertModel, RobertaModel, type PreTrainedModel } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { batchFor, shaken, TINY } from './tiny';

const scratch = useScratch();
const warnings = useWarnings();

/** Writes a checkpoint by hand, and gives its folder. */
async function checkpoint(config: object, state: nn.StateDict, file = 'model.safetensors'): Promise<string> {
  mkdirSync(scratch('model'), { recursive: true });
  writeFileSync(scratch('model', 'config.json'), JSON.stringify(config));
  await (file.endsWith('.bin') ? torch.save : torch.saveSafetensors)(state, scratch('model', file));
  return scratch('model');
}

async function saved(model: PreTrainedModel): Promise<string> {
  await model.savePretrained(scratch('saved'));
  return scratch('saved');
}

const renamed = (state: nn.StateDict, rename: (key: string) => string): nn.StateDict =>
  Object.fromEntries(Object.entries(state).map(([key, tensor]) => [rename(key), tensor]));
const bert = () => shaken(AutoModel.fromConfig(TINY.bert));
const classifier = (numLabels = 3) =>
  shaken(AutoModelForSequenceClassification.fromConfig(TINY.bert, { numLabels }));
const gpt2 = (options = {}) => shaken(AutoModelForCausalLM.fromConfig(TINY.gpt2, options));

describe('a checkpoint as the Hub has it', () => {
  test.each(['model.safetensors', 'pytorch_model.bin'])(
    'loads from %s with a prefix, gamma and beta, old buffers and another head, without a warning',
    async (file) => {
      const state = bert().stateDict();
      const old = renamed(
        state,
        (key) => `bert.${key.replace('Norm.weight', 'Norm.gamma').replace('Norm.bias', 'Norm.beta')}`,
      );
      const others = {
        'cls.predictions.bias': torch.zeros([24]),
        'bert.embeddings.position_ids': torch.arange(32).long(),
      };
      const model = await AutoModel.fromPretrained(await checkpoint(TINY.bert, { ...old, ...others }, file));
      assertClose(model.stateDict(), state);
      expect(warnings).toEqual([]);
    },
  );

  test('fills the body of a model with a head from keys without a prefix', async () => {
    const bare = bert();
    assertClose(
      (await AutoModelForSequenceClassification.fromPretrained(await saved(bare))).baseModel.stateDict(),
      bare.stateDict(),
    );
  });

  test('may hold a tied weight under its second name only', async () => {
    const { 'transformer.wte.weight': table, ...state } = gpt2().stateDict();
    const model = await AutoModelForCausalLM.fromPretrained(await checkpoint(TINY.gpt2, state));
    assertClose(model.getInputEmbeddings().weight.detach(), table);
  });

  test.each(['model.safetensors', 'pytorch_model.bin'])(
    'keeps a weight tied that %s holds twice',
    async (file) => {
      const model = await AutoModelForCausalLM.fromPretrained(
        await checkpoint(TINY.gpt2, gpt2().stateDict(), file),
      );
      expect(model.lmHead.weight).toBe(model.getInputEmbeddings().weight);
    },
  );

  test.each([false, true])(
    'unties weights that differ in the file, with the head first: %s',
    async (isReversed) => {
      const state = gpt2({ tieWordEmbeddings: false }).stateDict();
      const entries = Object.entries(state);
      const folder = await checkpoint(
        TINY.gpt2,
        Object.fromEntries(isReversed ? entries.reverse() : entries),
      );
      assertClose((await AutoModelForCausalLM.fromPretrained(folder)).stateDict(), state);
    },
  );

  test('is read whole when a tensor takes several pieces', async () => {
    const model = AutoModel.fromConfig({ ...TINY.bert, vocab_size: 70_000 });
    assertClose((await AutoModel.fromPretrained(await saved(model))).stateDict(), model.stateDict());
  });

  test('may have a config with a byte order mark and CRLF', async () => {
    const folder = await saved(bert());
    const file = path.join(folder, 'config.json');
    writeFileSync(file, `\uFEFF${readFileSync(file, 'utf8').replaceAll('\n', '\r\n')}`);
    expect((await AutoModel.fromPretrained(folder)).config.hidden_size).toBe(16);
  });

  test.each([
    [undefined, 'float32'],
    ['auto', 'bfloat16'],
    ['float64', 'float64'],
  ] as const)('of bfloat16 is loaded with dtype %s as %s', async (dtype, expected) => {
    const model = await AutoModel.fromPretrained(await saved(bert().bfloat16()), { dtype });
    expect(new Set(model.parameters().map((each) => each.dtype))).toEqual(new Set([expected]));
  });

  test('gives a model in evaluation mode', async () => {
    const model = await AutoModel.fromPretrained(await saved(bert()));
    expect(model.modules().filter(({ training }) => training)).toEqual([]);
  });

  test('draws no random numbers when it has every weight', async () => {
    const folder = await saved(classifier());
    const before = torch.getRngState();
    await AutoModelForSequenceClassification.fromPretrained(folder);
    assertClose(torch.getRngState(), before);
  });
});

describe.each(['gpt2', 'distilbert', 't5'] as const)(
  '%s, which has its own key for hidden_size,',
  (family) => {
    test('tells it by the common one too', () =>
      expect(AutoModel.fromConfig(TINY[family]).config.hidden_size).toBe(16));

    test('takes it by the common one', () =>
      expect(AutoModel.fromConfig(TINY[family], { hiddenSize: 8 }).getInputEmbeddings().embeddingDim).toBe(
        8,
      ));

    test('saves only its own', async () =>
      expect(await loadPretrainedConfig(await saved(AutoModel.fromConfig(TINY[family])))).not.toHaveProperty(
        'hidden_size',
      ));
  },
);

describe('a new head', () => {
  test('is named in a warning and in newModules', async () => {
    const folder = await saved(AutoModel.fromConfig(TINY.distilbert));
    const model = await AutoModelForSequenceClassification.fromPretrained(folder, { numLabels: 5 });
    expect(warnings).toEqual([
      expect.stringMatching(/pre_classifier\.weight.*classifier\.bias\. They are new/),
    ]);
    expect(model.newModules).toEqual(['pre_classifier', 'classifier']);
  });

  test('is drawn from the seed, with the spread that the config gives', async () => {
    const folder = await saved(bert());
    torch.manualSeed(3);
    const model = await AutoModelForSequenceClassification.fromPretrained(folder, {
      numLabels: 5,
      initializerRange: 0.5,
    });
    torch.manualSeed(3);
    const { 'classifier.weight': weight, 'classifier.bias': bias } = model.stateDict();
    assertClose([weight, bias], [torch.empty([5, 16]).normal_(0, 0.5), torch.zeros([5])]);
  });

  test('takes the place of one for other labels', async () => {
    const folder = await saved(AutoModelForImageClassification.fromConfig(TINY.resnet, { numLabels: 7 }));
    const model = await AutoModelForImageClassification.fromPretrained(folder, {
      id2label: ['cat', 'dog', 'eel'],
    });
    expect(model.forward(batchFor(model)).logits.shape).toEqual([3, 3]);
    expect([model.config.label2id, model.newModules]).toEqual([{ cat: 0, dog: 1, eel: 2 }, ['classifier']]);
  });

  test('is not made when the number of labels is the same', async () => {
    const model = AutoModelForSequenceClassification.fromConfig(TINY.bert, { id2label: ['no', 'yes'] });
    const again = await AutoModelForSequenceClassification.fromPretrained(await saved(model), {
      numLabels: 2,
    });
    expect([again.config.id2label, warnings]).toEqual([{ 0: 'no', 1: 'yes' }, []]);
  });
});

describe('what does not fit', () => {
  test('a missing weight of the body is an error', async () => {
    const { 'encoder.layer.1.output.dense.bias': _, ...state } = bert().stateDict();
    await expect(AutoModel.fromPretrained(await checkpoint(TINY.bert, state))).rejects.toThrow(
      /lacks weights that a BertModel needs: encoder\.layer\.1\.output\.dense\.bias\./,
    );
  });

  test('another shape in the body is an error, also with new labels', async () => {
    await expect(
      AutoModelForSequenceClassification.fromPretrained(await saved(classifier()), {
        numLabels: 4,
        typeVocabSize: 3,
      }),
    ).rejects.toThrow(/token_type_embeddings\.weight is float32\[2, 16\] there and float32\[3, 16\] here/);
  });

  test('another shape stays random with ignoreMismatchedSizes', async () => {
    const model = await AutoModel.fromPretrained(await saved(bert()), {
      typeVocabSize: 3,
      ignoreMismatchedSizes: true,
    });
    expect(model.newModules).toEqual(['embeddings.token_type_embeddings']);
  });

  test('integers are not taken for weights', async () => {
    const state = { ...bert().stateDict(), 'pooler.dense.weight': torch.zeros([16, 16], { dtype: 'int8' }) };
    await expect(AutoModel.fromPretrained(await checkpoint(TINY.bert, state))).rejects.toThrow(
      /is int8\[16, 16\] there/,
    );
  });

  test('layers that the config leaves out are warned of', async () => {
    await AutoModel.fromPretrained(await saved(bert()), { numHiddenLayers: 1 });
    expect(warnings).toEqual([expect.stringMatching(/no place for: encoder\.layer\.1\./)]);
  });

  test.each([
    [{ model_type: 'mamba' }, /no model of the type 'mamba'\. The types are bert, roberta/],
    [{ model_type: undefined }, /has no model_type/],
    [
      { position_embedding_type: 'relative_key' },
      /position_embedding_type: 'relative_key', which is not supported/,
    ],
    [{ is_decoder: true }, /is_decoder: true/],
    [{ quantization_config: { bits: 4 } }, /quantization_config/],
    [{ pruned_heads: { 0: [1] } }, /pruned_heads/],
    [{ hidden_act: 'xielu' }, /'xielu' is not a valid activation/],
    [{ hidden_size: '16' }, /hidden_size must be like 768, received '16'/],
    [{ hiddenSize: 16 }, /write 'hidden_size'/],
    [{ num_hidden_layers: 1e9 }, /the number of layers must be a whole number from 1 to 4096/],
    [{ num_attention_heads: 5 }, /divisible/],
    [{ ...TINY.llama, rope_scaling: { rope_type: 'longrope' } }, /'longrope' is not a valid rope_type/],
    [{ ...TINY.llama, is_causal: false }, /is_causal: false/],
    [{ model_type: 'gpt2', n_embd: 8 }, /hidden_size and n_embd are one setting, but are 16 and 8/],
    [{ ...TINY.llama, partial_rotary_factor: 0.5 }, /partial_rotary_factor: 0\.5/],
  ])('the setting %j is refused by name', async (settings, message) => {
    await expect(
      AutoModel.fromPretrained(await checkpoint({ ...TINY.bert, ...settings }, {})),
    ).rejects.toThrow(message);
  });

  test("a family's class refuses a relative whose weights would fit", async () =>
    expect(BertModel.fromPretrained(await saved(AutoModel.fromConfig(TINY.roberta)))).rejects.toThrow(
      "the class is for the model_type 'bert', and the config has 'roberta'",
    ));

  test('modelType reads a model as one of another family', async () => {
    const state = AutoModel.fromConfig(TINY.roberta).stateDict();
    const folder = await checkpoint({ ...TINY.roberta, model_type: 'camembert' }, state);
    expect(await AutoModel.fromPretrained(folder, { modelType: 'roberta' })).toBeInstanceOf(RobertaModel);
  });

  test('a repository for transformers.js is told by its ONNX files', async () =>
    expect(AutoModel.fromPretrained(await checkpoint(TINY.bert, {}, 'onnx/model.onnx'))).rejects.toThrow(
      'Load the model that they were converted from',
    ));

  test('a family without the head is refused by name', () =>
    expect(() => AutoModelForCausalLM.fromConfig(TINY.vit)).toThrow(
      /AutoModelForCausalLM\.fromConfig: there is no model of the type 'vit'.* That type has AutoModel, AutoModelForImageClassification\./,
    ));

  test.each([
    [{ num_labels: 3 }, /write 'numLabels'/],
    [{ dtpe: 'float16' }, /unknown option 'dtpe'.* 'dtype'/],
    [{ hiddenDropout: 0 }, /unknown option 'hiddenDropout'/],
    [{ numLabels: 3, id2label: ['a'] }, /numLabels is 3, but id2label has 1/],
    [{ dtype: 'int8' as never }, /'int8' is not a valid dtype/],
  ])('the option %j is refused by name', (options, message) =>
    expect(() => AutoModel.fromConfig(TINY.bert, options)).toThrow(message),
  );
});

describe('savePretrained', () => {
  const weightsIn = (folder: string) => readdirSync(folder).filter((name) => name.startsWith('model'));

  test('writes shards that load again', async () => {
    const model = bert();
    await model.savePretrained(scratch('saved'), { maxShardSize: 8000 });
    expect(weightsIn(scratch('saved')).length).toBeGreaterThan(2);
    assertClose((await BertModel.fromPretrained(scratch('saved'))).stateDict(), model.stateDict());
  });

  test('removes the weights of an earlier save, which would be read first', async () => {
    const folder = await saved(bert());
    await bert().savePretrained(folder, { maxShardSize: 8000 });
    expect(weightsIn(folder)).not.toContain('model.safetensors');
    await bert().savePretrained(folder);
    expect(weightsIn(folder)).toEqual(['model.safetensors']);
  });

  test('writes a tied weight once', async () => {
    const state = await torch.loadSafetensors(path.join(await saved(gpt2()), 'model.safetensors'));
    expect(Object.keys(state).filter((key) => /wte|lm_head/.test(key))).toEqual(['transformer.wte.weight']);
  });

  test("writes ViT's keys as the Hub has them", async () => {
    const state = await torch.loadSafetensors(
      path.join(await saved(AutoModel.fromConfig(TINY.vit)), 'model.safetensors'),
    );
    const names = [
      'attention.attention.query',
      'attention.output.dense',
      'intermediate.dense',
      'output.dense',
    ];
    expect(Object.keys(state)).toEqual(
      expect.arrayContaining(names.map((name) => `encoder.layer.0.${name}.weight`)),
    );
  });

  test('merges adapters into what it writes, and leaves them in the model', async () => {
    const model = shaken(applyLora(classifier(), { targetModules: ['query'] })).eval();
    const again = await AutoModelForSequenceClassification.fromPretrained(await saved(model));
    const batch = batchFor(model);
    const logitsOf = (each: typeof model): Tensor => each.forward(batch).logits;
    assertClose(logitsOf(again), logitsOf(model));
    expect(Object.keys(model.stateDict()).join()).toContain('lora_A');
  });

  test('keeps the settings of generation', async () => {
    const model = gpt2();
    model.generationConfig.max_new_tokens = 3;
    expect((await AutoModelForCausalLM.fromPretrained(await saved(model))).generationConfig).toEqual(
      model.generationConfig,
    );
  });
});
