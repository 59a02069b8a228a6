// Real models from the Hugging Face Hub, against `transformers` and Sentence Transformers. The first run downloads
// about 2.2 GB. FULMEN_LARGE_MODELS=1 adds XLM-R, which is RoBERTa's code, and other checkpoints and heads: 2.3 GB more.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { loadTokenizer, torch } from 'fulmen';
import { SentenceTransformer, type GenerateOptions, type ModelInputs } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { openSource } from '#lib/pretrained/source';
import { pooledBy, sentenceFolder, TEXTS } from '../models/sentence-folder';
import { AUTO, ids, type Head } from '../models/tiny';
import { generatedBy, passOf, runInPython, type Case, type Result } from '../models/transformers';
import { useWarnings } from '../support/warnings';

const MINILM = 'sentence-transformers/all-MiniLM-L6-v2';
const WITHIN = { rtol: 0, atol: 1e-4 };

const small: [string, Head][] = [
  [MINILM, 'ForSequenceClassification'],
  ['distilbert/distilbert-base-uncased-finetuned-sst-2-english', 'ForSequenceClassification'],
  ['FacebookAI/roberta-base', 'ForSequenceClassification'],
  ['distilbert/distilgpt2', 'ForCausalLM'],
  ['HuggingFaceTB/SmolLM2-135M-Instruct', 'ForCausalLM'],
  ['google/flan-t5-small', 'ForSeq2SeqLM'],
  ['google/vit-base-patch16-224', 'ForImageClassification'],
  ['microsoft/resnet-50', 'ForImageClassification'],
];
const large: [string, Head][] = [
  ['google-bert/bert-base-uncased', 'ForTokenClassification'],
  ['dslim/bert-base-NER', 'ForTokenClassification'],
  ['cross-encoder/ms-marco-MiniLM-L6-v2', 'ForSequenceClassification'],
  ['FacebookAI/xlm-roberta-base', 'ForTokenClassification'],
  ['google-t5/t5-small', 'ForSeq2SeqLM'],
];
const models = [...small, ...(process.env.FULMEN_LARGE_MODELS === '1' ? large : [])];
const generations: GenerateOptions[] = [{ maxNewTokens: 10 }, { maxNewTokens: 6, numBeams: 2 }];

const prompted = { prompts: { query: 'query and ' }, default_prompt_name: 'query' };
const sentenceModels: Record<string, Record<string, object>> = {
  'older flags': pooledBy({
    pooling_mode_cls_token: true,
    pooling_mode_max_tokens: true,
    pooling_mode_lasttoken: true,
  }),
  'a prompt that is not pooled': {
    ...pooledBy({ pooling_mode: ['weightedmean', 'mean_sqrt_len_tokens', 'mean'], include_prompt: false }),
    'config_sentence_transformers.json': prompted,
  },
  'a dense layer, a short length and lower case': {
    ...pooledBy({ pooling_mode: 'mean' }, 'Dense', 'Normalize'),
    'sentence_bert_config.json': { max_seq_length: 6, do_lower_case: true },
  },
};
const sentences = Object.keys(sentenceModels);

/** Into the cache that Python reads too, which would fetch one model at a time. */
async function download(source: string): Promise<void> {
  await (await openSource('download', source, {})).fetch('model.safetensors');
}

async function caseOf([source, head]: [string, Head]): Promise<Case> {
  torch.manualSeed(0);
  if (head === 'ForImageClassification') {
    // Small images cost a tenth of those that ViT was trained on.
    const inputs = { pixelValues: torch.randn([2, 3, 64, 64]), labels: ids([1, 0]) };
    return {
      source,
      head,
      inputs: source.includes('vit') ? { ...inputs, interpolatePosEncoding: true } : inputs,
    };
  }
  const tokenizer = await loadTokenizer(source);
  tokenizer.padToken ??= tokenizer.eosToken;
  const texts = ['translate English to German: The house is old.', 'The capital of France is'];
  const { inputIds, attentionMask } = tokenizer.batch(texts, { padding: true });
  const targets = head === 'ForTokenClassification' ? inputIds.remainder(2) : inputIds;
  const classes = source.startsWith('cross-encoder') ? torch.tensor([8, -3]) : ids([1, 0]);
  const labels =
    head === 'ForSequenceClassification' ? classes : targets.maskedFill(attentionMask.eq(0), -100);
  const inputs: ModelInputs = { inputIds, attentionMask, labels };
  if (!head.endsWith('LM')) return { source, head, inputs };
  if (head === 'ForCausalLM') tokenizer.paddingSide = 'left';
  const prompts = tokenizer.batch(texts, { padding: true });
  return {
    source,
    head,
    inputs,
    generations,
    prompts: { inputIds: prompts.inputIds, attentionMask: prompts.attentionMask },
  };
}

const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const cases: Case[] = [];
let resultAt: (index: number) => Promise<Result>;

useWarnings();
beforeAll(async () => {
  await Promise.all(models.map(([source]) => download(source)));
  for (const model of models) cases.push(await caseOf(model));
  const sources = [MINILM];
  for (const name of sentences) {
    const source = await sentenceFolder(path.join(folder, name), sentenceModels[name]);
    await (await SentenceTransformer.fromPretrained(source)).savePretrained(`${source} again`);
    sources.push(source, `${source} again`);
  }
  resultAt = await runInPython(folder, [...cases, ...sources.map((source) => ({ source, texts: TEXTS }))]);
});
afterAll(() => rmSync(folder, { recursive: true, force: true }));

test.each(models.map(([source, head], index) => ({ source, head, index })))(
  '$source as AutoModel$head has the same outputs, loss, gradients and tokens on a padded batch',
  async ({ source, head, index }) => {
    const { output, gradients, generated } = await resultAt(index);
    // A new head is drawn from the seed that Python's was.
    torch.manualSeed(0);
    const model = await AUTO[head].fromPretrained(source);
    const rows: number[][][] = [];
    for (const options of cases[index].generations ?? [])
      rows.push(await generatedBy(model, cases[index], options));
    expect(rows).toEqual(generated.map((each) => each.tolist()));
    assertClose(passOf(model, cases[index]), { output, gradients }, WITHIN);
  },
);

describe('sentence embeddings', () => {
  const embed = async (source: string) => (await SentenceTransformer.fromPretrained(source)).encode(TEXTS);
  const expected = async (offset: number) => (await resultAt(cases.length + offset)).embeddings;

  test('of MiniLM are those of Sentence Transformers', async () =>
    assertClose(await embed(MINILM), await expected(0), WITHIN));

  describe.each(sentences.map((name, index) => ({ name, offset: 1 + 2 * index })))(
    'with $name',
    ({ name, offset }) => {
      test('are those of Sentence Transformers', async () =>
        assertClose(await embed(path.join(folder, name)), await expected(offset), WITHIN));

      test('stay the same there after savePretrained', async () =>
        assertClose(await expected(offset + 1), await expected(offset)));
    },
  );
});
