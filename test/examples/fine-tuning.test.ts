// Each example as its command, on a tiny model with random weights and data that is easy to learn.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { loadPretrainedConfig, torch } from 'fulmen';
import { AutoModel, AutoModelForCausalLM, type PreTrainedModel } from 'fulmen/models';
import { ImageProcessor } from 'fulmen/vision';
import sharp from 'sharp';
import { readConversations } from '../../examples/instruction-tuning/conversations';
import { useScratch } from '../support/scratch';
import { CHAT_TEMPLATE, tinyTokenizer } from '../support/tokenizer';

const scratch = useScratch();
const words = ['one', 'two', 'three', 'four'];
const sizes = {
  vocab_size: 10,
  hidden_size: 16,
  intermediate_size: 16,
  num_attention_heads: 2,
  num_hidden_layers: 1,
};

beforeEach(() => void torch.manualSeed(0));

function runExample(name: string, input: string, options: string) {
  const model = existsSync(scratch('model')) ? ['--model', scratch('model')] : [];
  const args = [`examples/${name}/main.ts`, input, ...model, '--out', scratch('out'), ...options.split(' ')];
  const { status, stdout, stderr } = spawnSync(process.execPath, ['--import', 'tsx', ...args], {
    cwd: path.join(__dirname, '..', '..'),
    env: process.env,
    encoding: 'utf8',
    timeout: 600_000,
  });
  if (status !== 0) throw new Error(stderr);
  const [before, after] = /held-out \w+: (\S+) before, (\S+) after/.exec(stdout)!.slice(1).map(Number);
  return { before, after, stdout };
}

async function saveTextModel(model: PreTrainedModel): Promise<void> {
  await model.savePretrained(scratch('model'));
  await tinyTokenizer([...words, 'user', 'assistant'], { chat_template: CHAT_TEMPLATE }).save(
    scratch('model'),
  );
}

/** Reds and blues, as PNG with transparency and as JPEG, beside a file that macOS leaves. */
async function writeImages(): Promise<string> {
  for (const name of ['red', 'blue']) mkdirSync(scratch('images', name), { recursive: true });
  writeFileSync(scratch('images', 'red', '._0.png'), '');
  for (let i = 0; i < 10; i++) {
    const image = (r: number, b: number) =>
      sharp({ create: { width: 20 + i, height: 24, channels: 4, background: { r, g: 3 * i, b, alpha: 1 } } });
    await image(250 - i, 0).toFile(scratch('images', 'red', `${i}.png`));
    await image(0, 250 - i).toFile(scratch('images', 'blue', `${i}.JPG`));
  }
  return scratch('images');
}

test('the language model learns a text with LoRA, and continues it', async () => {
  const shape = {
    vocab_size: 10,
    n_positions: 16,
    n_embd: 16,
    n_head: 2,
    n_layer: 2,
    initializer_range: 0.3,
  };
  await saveTextModel(AutoModelForCausalLM.fromConfig({ model_type: 'gpt2', ...shape }));
  writeFileSync(scratch('text.txt'), `${words.join(' ')}\r\n`.repeat(100));
  const options = '--lora 4 --length 7 --epochs 3 --lr 0.01 --prompt one --tokens 20';
  const { before, after, stdout } = runExample('language-model', scratch('text.txt'), options);
  expect(after).toBeLessThan(before / 2);
  expect(stdout).toContain('one two three four');
  expect(await loadPretrainedConfig(scratch('out'))).toMatchObject({ n_layer: 2 });
});

test('instruction tuning learns the answers, and to end them', async () => {
  await saveTextModel(
    AutoModelForCausalLM.fromConfig({
      model_type: 'llama',
      ...sizes,
      eos_token_id: 3,
      initializer_range: 0.3,
    }),
  );
  const lines = Array.from({ length: 60 }, (_, i) =>
    JSON.stringify({ prompt: words[i % 4], completion: words[(i + 1) % 4] }),
  );
  writeFileSync(scratch('chats.jsonl'), lines.join('\n'));
  const { stdout } = runExample(
    'instruction-tuning',
    scratch('chats.jsonl'),
    '--epochs 8 --lr 0.02 --prompt two',
  );
  expect(stdout).toContain('after: three\n');
});

test('the three forms of a conversation read alike, with a byte order mark, CRLF and blank lines', async () => {
  const messages = [
    { role: 'user', content: 'a\n\nb' },
    { role: 'assistant', content: 'c' },
  ];
  const records = [
    { messages },
    { prompt: 'a\n\nb', completion: 'c' },
    { instruction: 'a', input: 'b', output: 'c' },
  ];
  writeFileSync(
    scratch('chats.jsonl'),
    `\ufeff${records.map((record) => JSON.stringify(record)).join('\r\n\r\n')}`,
  );
  expect(await readConversations(scratch('chats.jsonl'))).toEqual(Array(3).fill({ messages }));
});

test('conversations may be one JSON array', async () => {
  writeFileSync(scratch('chats.json'), JSON.stringify([{ prompt: 'a', completion: 'b' }], null, 2));
  expect(await readConversations(scratch('chats.json'))).toMatchObject([
    { messages: [{ content: 'a' }, { content: 'b' }] },
  ]);
});

test('a conversation with no answer is refused by its line', async () => {
  writeFileSync(scratch('chats.jsonl'), '\n{ "prompt": "a" }');
  await expect(readConversations(scratch('chats.jsonl'))).rejects.toThrow('line 2: expected { messages');
});

test('the text classifier learns labels from a table', async () => {
  await saveTextModel(AutoModel.fromConfig({ model_type: 'bert', ...sizes, initializer_range: 0.2 }));
  const rows = Array.from({ length: 80 }, (_, i) => `${`${words[i % 4]} `.repeat(1 + (i % 7))};${i % 4}`);
  writeFileSync(scratch('rows.csv'), ['Text;Label', ...rows].join('\r\n'));
  const { before, after } = runExample('text-classifier', scratch('rows.csv'), '--epochs 12 --lr 0.01');
  expect(before).toBeLessThan(0.7);
  expect(after).toBe(1);
  expect(await loadPretrainedConfig(scratch('out'))).toMatchObject({ id2label: { 0: '0', 3: '3' } });
});

test('the image classifier learns the folders of its images', async () => {
  const shape = { embedding_size: 8, hidden_sizes: [8], depths: [1], layer_type: 'basic' };
  await AutoModel.fromConfig({ model_type: 'resnet', ...shape }).savePretrained(scratch('model'));
  await new ImageProcessor({ image_processor_type: 'ConvNextImageProcessor' }).savePretrained(
    scratch('model'),
  );
  const { before, after } = runExample(
    'image-classifier',
    await writeImages(),
    '--size 16 --batch-size 8 --epochs 15 --lr 0.02',
  );
  expect(before).toBeLessThan(1);
  expect(after).toBe(1);
});

test('the GAN comes closer to its images, and draws a sheet', async () => {
  const { before, after } = runExample(
    'gan',
    path.join(await writeImages(), 'red'),
    '--epochs 40 --lr 0.001',
  );
  expect(after).toBeLessThan(before);
  expect(await sharp(scratch('out', 'samples.png')).metadata()).toMatchObject({ width: 256, height: 256 });
});
