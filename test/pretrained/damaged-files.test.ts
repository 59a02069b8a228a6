// Files beside a model's weights that hold something else than they should. The fuzzer found each kind.
import { mkdirSync, writeFileSync } from 'node:fs';
import { FileFormatError, loadLora, loadPretrainedWeights, loadTokenizer, nn, torch } from 'fulmen';
import { AutoModel, AutoModelForCausalLM, SentenceTransformer } from 'fulmen/models';
import { AutoImageProcessor } from 'fulmen/vision';
import { pooledBy, sentenceFolder } from '../models/sentence-folder';
import { ids, TINY } from '../models/tiny';
import { useScratch } from '../support/scratch';
import { tinyTokenizer, wordTokenizer } from '../support/tokenizer';

const scratch = useScratch();

function folderWith(files: Record<string, unknown>): string {
  mkdirSync(scratch('model'), { recursive: true });
  for (const [name, contents] of Object.entries(files))
    writeFileSync(scratch('model', name), typeof contents === 'string' ? contents : JSON.stringify(contents));
  return scratch('model');
}

describe('a tokenizer', () => {
  const words = wordTokenizer(['a']);
  const load = (changes: object, others = {}) =>
    loadTokenizer(folderWith({ 'tokenizer.json': { ...words, ...changes }, ...others }));
  const template = (...single: object[]) => ({
    post_processor: { type: 'TemplateProcessing', single, pair: [], special_tokens: {} },
  });

  test.each<[string, object]>([
    ['model is undefined, not an object', { model: undefined }],
    ['added_tokens is null, not a list', { added_tokens: null }],
    ["model.vocab.a is '4', not a whole number", { model: { vocab: { a: '4' } } }],
    ['model.vocab.a is 2147483648, not a whole number from 0 to', { model: { vocab: { a: 2 ** 31 } } }],
    ['model.merges.0.1 is undefined, not a text', { model: { type: 'BPE', vocab: {}, merges: [['a']] } }],
    ['model.merges.1 is [', { model: { type: 'BPE', vocab: {}, merges: ['a b', ['a', 'b']] } }],
    ['model.vocab is {}, not a list', { model: { type: 'Unigram', vocab: {} } }],
    ['normalizer.normalizers.0 is null', { normalizer: { type: 'Sequence', normalizers: [null] } }],
    ["normalizer.lowercase is 'false'", { normalizer: { type: 'BertNormalizer', lowercase: 'false' } }],
    ["pre_tokenizer.behavior is 'x', not one of", { pre_tokenizer: { type: 'Punctuation', behavior: 'x' } }],
    ['post_processor.cls is undefined', { post_processor: { type: 'BertProcessing' } }],
    ["post_processor.single.0.Sequence.id is 'C'", template({ Sequence: { id: 'C', type_id: 0 } })],
  ])('is refused where %s', (fault, changes) =>
    expect(load(changes)).rejects.toThrow(`tokenizer.json': ${fault}`),
  );

  test.each<[string, object]>([
    ['tokenizer_class is 3', { tokenizer_class: 3 }],
    ['pad_token.content is undefined', { pad_token: {} }],
    ['added_tokens_decoder.x is {content', { added_tokens_decoder: { x: { content: 'b' } } }],
    ['chat_template.0 is null', { chat_template: [null] }],
  ])('is refused where in its settings %s', (fault, config) =>
    expect(load({}, { 'tokenizer_config.json': config })).rejects.toThrow(`tokenizer_config.json': ${fault}`),
  );

  test.each([
    ['vocab.txt', { 'config.json': { model_type: 'bert' } }],
    ['merges.txt', { 'config.json': { model_type: 'gpt2' }, 'vocab.json': { '<|endoftext|>': 0 } }],
  ])('is refused where its %s is empty', (name, others) =>
    expect(loadTokenizer(folderWith({ ...others, [name]: '\n' }))).rejects.toThrow(
      `the ${name} of '${scratch('model')}' is empty`,
    ),
  );

  test('renders no conversation with an empty chat template', async () => {
    const tokenizer = await load({}, { 'chat_template.jinja': '\n' });
    expect(() => tokenizer.applyChatTemplate([{ role: 'user', content: 'a' }])).toThrow(
      'an empty chat template',
    );
  });

  test.each<[string, object]>([
    ["no ids for its token '</s>'", template({ SpecialToken: { id: '</s>', type_id: 0 } })],
    ['for one text has a second text', template({ Sequence: { id: 'B', type_id: 0 } })],
    ['charsmap is truncated', { normalizer: { type: 'Precompiled', precompiled_charsmap: 'CAAAAA==' } }],
    ['Invalid regular expression', { normalizer: { type: 'Replace', pattern: { Regex: '(' }, content: '' } }],
  ])('names its folder beside "%s"', (fault, changes) =>
    expect(load(changes)).rejects.toThrow(new RegExp(`${fault}.*\n.*the tokenizer of '.*model'`)),
  );

  test('says that a chat template is cut short', () => {
    const tokenizer = tinyTokenizer([], { chat_template: '{% for m in messages %}' });
    expect(() => tokenizer.applyChatTemplate([{ role: 'user', content: '' }])).toThrow(
      'the chat template is not valid Jinja: it ends inside a block',
    );
  });
});

describe('a config.json', () => {
  const load = (config: unknown) => AutoModel.fromPretrained(folderWith({ 'config.json': config }));

  test('that is not JSON is a FileFormatError', () =>
    expect(load('{"a": 1,}')).rejects.toThrow(FileFormatError));

  test('is refused past the limit on nesting', () =>
    expect(load(`{"model_type": "bert", "a": ${'['.repeat(1e5)}${']'.repeat(1e5)}}`)).rejects.toThrow(
      'nested past the limit of 256 levels',
    ));

  test('is named when a layer refuses its value', () =>
    expect(load({ ...TINY.bert, vocab_size: -1 })).rejects.toThrow(/loading config.json of '.*model'/));

  test.each([null, {}])('cannot have %j for a list', (depths) =>
    expect(load({ ...TINY.resnet, depths })).rejects.toThrow('depths must be like [3, 4, 6, 3]'),
  );
});

test('generate says that a wrong setting is the model’s', () => {
  const model = Object.assign(AutoModelForCausalLM.fromConfig(TINY.gpt2), {
    generationConfig: { top_k: -1 },
  });
  return expect(model.generate(ids([[4]]))).rejects.toThrow("top_k in the model's generationConfig must be");
});

test('an index of shards must name files', () =>
  expect(
    loadPretrainedWeights(folderWith({ 'model.safetensors.index.json': { weight_map: { a: null } } })),
  ).rejects.toThrow("index.json': weight_map.a is null, not a text"));

test('a pytorch_model.bin must hold a state dict', async () => {
  await torch.save(null, scratch('model', 'pytorch_model.bin'));
  await expect(loadPretrainedWeights(scratch('model'))).rejects.toThrow('holds null, not a state dict');
});

test('an adapter’s rank must be a number', () => {
  const folder = folderWith({ 'adapter_config.json': { peft_type: 'LORA', r: '2' } });
  return expect(loadLora(new nn.Linear(2, 2), folder)).rejects.toThrow("adapter_config.json': r is '2'");
});

test.each<[string, object]>([
  ['size must be a whole number from 1 to 16384', { size: 2 ** 31 }],
  ['crop_pct must be a number of at least', { size: 224, crop_pct: 1e-6 }],
])('an image processor does not ask for a huge image: %s', (message, sizes) => {
  const config = { image_processor_type: 'ConvNextImageProcessor', ...sizes };
  const loading = AutoImageProcessor.fromPretrained(folderWith({ 'preprocessor_config.json': config }));
  return expect(loading).rejects.toThrow(message);
});

test('an image processor’s mean must be a number', () => {
  const config = { image_processor_type: 'ViTImageProcessor', image_mean: '0.5' };
  const loading = AutoImageProcessor.fromPretrained(folderWith({ 'preprocessor_config.json': config }));
  return expect(loading).rejects.toThrow("image_mean must be a number, received '0.5'");
});

test.each<[string, Record<string, object>]>([
  ["modules.json': 0 is null", { 'modules.json': [null] }],
  ["config.json': pooling_mode_cls_token is 'false'", pooledBy({ pooling_mode_cls_token: 'false' })],
  ["config.json': max_seq_length is -1", { 'sentence_bert_config.json': { max_seq_length: -1 } }],
])('a sentence model is refused with "%s"', async (fault, files) =>
  expect(SentenceTransformer.fromPretrained(await sentenceFolder(scratch(), files))).rejects.toThrow(fault),
);
