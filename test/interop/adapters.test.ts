// What saveLora writes for each kind of model opens in PEFT and in `transformers` by its folder, with the same outputs.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { applyLora, loadLora, nn, saveLora, torch, type LoraOptions, type Tensor } from 'fulmen';
import * as models from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { snakeCase } from '#lib/common/names';
import { referenceFolder, runPython } from '../support/python';

interface Case {
  /** The end of the names of the Auto classes. */
  task:
    | ''
    | 'ForCausalLM'
    | 'ForSeq2SeqLM'
    | 'ForSequenceClassification'
    | 'ForTokenClassification'
    | 'ForImageClassification';
  config: { model_type: string; [key: string]: unknown };
  /** Set where the base has no head, so that the adapter must bring its own. */
  numLabels?: number;
  lora?: LoraOptions;
}

const layers = {
  hidden_size: 8,
  intermediate_size: 8,
  num_attention_heads: 2,
  num_hidden_layers: 1,
  initializer_range: 0.3,
};
const text = { ...layers, vocab_size: 20 };
const cases: Record<string, Case> = {
  llama: {
    task: 'ForCausalLM',
    config: { model_type: 'llama', ...text },
    lora: { targetModules: ['q_proj', 'v_proj'] },
  },
  tiedLlama: {
    task: 'ForCausalLM',
    config: { model_type: 'llama', ...text, tie_word_embeddings: true },
    lora: { modulesToSave: ['norm'] },
  },
  gpt2: {
    task: 'ForCausalLM',
    config: { model_type: 'gpt2', vocab_size: 20, n_embd: 8, n_head: 2, n_layer: 1 },
  },
  t5: {
    task: 'ForSeq2SeqLM',
    config: { model_type: 't5', vocab_size: 20, d_model: 8, d_kv: 4, d_ff: 8, num_heads: 2, num_layers: 1 },
  },
  encoder: { task: '', config: { model_type: 'bert', ...text } },
  bert: { task: 'ForSequenceClassification', config: { model_type: 'bert', ...text }, numLabels: 2 },
  roberta: { task: 'ForSequenceClassification', config: { model_type: 'roberta', ...text }, numLabels: 3 },
  distilbert: {
    task: 'ForSequenceClassification',
    config: { model_type: 'distilbert', vocab_size: 20, dim: 8, hidden_dim: 8, n_heads: 2, n_layers: 1 },
    numLabels: 2,
  },
  tagger: { task: 'ForTokenClassification', config: { model_type: 'bert', ...text, num_labels: 5 } },
  vit: {
    task: 'ForImageClassification',
    config: { model_type: 'vit', ...layers, image_size: 4, patch_size: 2 },
    numLabels: 2,
  },
};

const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const outputs: Record<string, { own: Tensor; reloaded: Tensor }> = {};
let inPython: Record<string, Record<'peft' | 'transformers', Tensor>>;

function inputsFor({ task }: Case): Record<string, Tensor> {
  if (task === 'ForImageClassification') return { pixelValues: torch.randn([2, 3, 4, 4]) };
  const inputIds = torch.randint(3, 20, [2, 5]);
  return task === 'ForSeq2SeqLM' ? { inputIds, decoderInputIds: inputIds } : { inputIds };
}

beforeAll(async () => {
  torch.manualSeed(0);
  const warning = jest.spyOn(process, 'emitWarning').mockImplementation();
  const forPython: Record<string, object> = {};
  for (const [name, each] of Object.entries(cases)) {
    const { task, config, numLabels, lora } = each;
    const [base, adapter] = ['base', 'adapter'].map((part) => path.join(folder, name, part));
    const Auto = models[`AutoModel${task}`];
    await (numLabels ? models.AutoModel : Auto).fromConfig(config).savePretrained(base);
    const open = async (): Promise<nn.Module> => Auto.fromPretrained(base, { numLabels });
    const model = applyLora(await open(), { r: 2, loraAlpha: 6, ...lora });
    for (const parameter of model.parameters())
      if (parameter.requiresGrad) nn.init.normal_(parameter, 0, 0.3);
    await saveLora(model, adapter);

    const inputs = inputsFor(each);
    const run = (tuned: nn.Module): Tensor =>
      Object.values(tuned.forward(inputs) as Record<string, Tensor>)[0];
    outputs[name] = { own: run(model), reloaded: run(await loadLora(await open(), adapter)) };
    forPython[name] = {
      peft:
        task === 'ForImageClassification'
          ? 'AutoPeftModel'
          : `AutoPeftModel${task || 'ForFeatureExtraction'}`,
      transformers: `AutoModel${task}`,
      // PEFT's files have no place for the number of labels, which is 2 unless the base model has another.
      options: numLabels === 3 ? { num_labels: 3 } : {},
      inputs: Object.fromEntries(Object.entries(inputs).map(([key, value]) => [snakeCase(key), value])),
    };
  }
  warning.mockRestore();
  await torch.save(forPython, path.join(folder, 'cases.pt'));
  runPython(path.join(referenceFolder, 'adapters.py'), folder);
  inPython = await torch.load(path.join(folder, 'outputs.pt'));
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

describe.each(Object.keys(cases))('the adapter of %s', (name) => {
  test.each(['peft', 'transformers'] as const)('gives the same outputs in %s', (library) =>
    assertClose(inPython[name][library], outputs[name].own, { rtol: 0, atol: 1e-4 }),
  );

  test('gives the same outputs after loadLora', () => assertClose(outputs[name].reloaded, outputs[name].own));
});
