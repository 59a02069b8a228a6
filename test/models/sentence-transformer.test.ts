import { Predictor } from 'fulmen';
import { SentenceTransformer } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { pooledBy, sentenceFolder, TEXTS } from './sentence-folder';

const scratch = useScratch();
const load = async (files: Record<string, object> = {}) =>
  SentenceTransformer.fromPretrained(await sentenceFolder(scratch(), files));

test('a model without settings is pooled by the mean of its tokens', async () => {
  const model = await load();
  const { lastHiddenState } = model.transformer.forward(model.tokenizer.batch('a fine film'));
  assertClose(await model.encode('a fine film'), lastHiddenState.get(0).mean(0).detach());
});

test('texts keep their order, however they are batched', async () => {
  const model = await load(pooledBy({ pooling_mode: ['max', 'lasttoken'] }));
  assertClose(await model.encode(TEXTS, { batchSize: 3 }), model.forward(TEXTS).detach());
});

test('no texts give no rows', async () => expect((await (await load()).encode([])).shape).toEqual([0, 16]));

test('encode has no dropout, and leaves a model in training', async () => {
  const model = await load();
  const expected = await model.encode(TEXTS);
  assertClose([await model.train().encode(TEXTS), model.transformer.training], [expected, true]);
});

test('normalizeEmbeddings gives the length 1', async () =>
  expect((await (await load()).encode('good', { normalizeEmbeddings: true })).norm().item()).toBeCloseTo(1));

test('a prompt is chosen by its name', async () => {
  const model = await load({ 'config_sentence_transformers.json': { prompts: { query: 'query ' } } });
  assertClose(await model.encode('good', { promptName: 'query' }), await model.encode('query good'));
});

test('a loss on its embeddings reaches the transformer', async () => {
  const model = await load(pooledBy({ pooling_mode_cls_token: true }, 'Dense', 'Normalize'));
  model.forward(TEXTS).get(':', 0).sum().backward();
  expect(model.transformer.getInputEmbeddings().weight.grad?.norm().item()).toBeGreaterThan(0);
});

test('a Predictor embeds a text', async () => {
  const model = await load(pooledBy({}, 'Dense', 'Normalize'));
  const predictor = await Predictor.create(model);
  try {
    assertClose(await predictor.predict('good film'), (await model.encode('good film')).tolist(), {
      rtol: 0,
      atol: 1e-5,
    });
  } finally {
    await predictor.close();
  }
});

test('a signal ends the work', async () =>
  expect((await load()).encode(TEXTS, { signal: AbortSignal.abort(new Error('no')) })).rejects.toThrow('no'));

test.each([
  [pooledBy({}, 'LSTM'), /lists Transformer, Pooling, LSTM/],
  [pooledBy({ pooling_mode: 'median' }), /'median' is not a valid pooling mode/],
  [{ 'config_sentence_transformers.json': { model_type: 'SparseEncoder' } }, /model_type: 'SparseEncoder'/],
])('settings that are not implemented are refused by name: %#', (files, message) =>
  expect(load(files)).rejects.toThrow(message),
);
