// Each example as its command, on a tiny model with random weights and data that is easy to learn.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { loadPretrainedConfig, nn, Tokenizer, torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import sharp from 'sharp';
import { ResNet18 } from '../../examples/image-classifier/resnet';
import { Gpt2 } from '../../examples/language-model/gpt2';
import { saveModel } from '../../examples/support/command';
import { Bert } from '../../examples/text-classifier/bert';
import { useScratch } from '../support/scratch';
import { wordTokenizer } from '../support/tokenizer';

const scratch = useScratch();
const words = ['one', 'two', 'three', 'four'];

beforeEach(() => {
  torch.manualSeed(0);
  jest.spyOn(console, 'log').mockImplementation();
});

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

async function saveTextModel(model: Gpt2 | Bert): Promise<void> {
  await saveModel(model, model.config, scratch('model'));
  await new Tokenizer(wordTokenizer(words)).save(scratch('model'));
}

function tinyGpt2(): Gpt2 {
  const sizes = {
    vocab_size: 8,
    n_positions: 16,
    n_embd: 16,
    n_head: 2,
    n_layer: 2,
    layer_norm_epsilon: 1e-5,
  };
  const model = new Gpt2({ ...sizes, embd_pdrop: 0, attn_pdrop: 0.1, resid_pdrop: 0 });
  for (const parameter of model.parameters()) if (parameter.dim() > 1) nn.init.normal_(parameter, 0, 0.2);
  return model.eval();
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
  await saveTextModel(tinyGpt2());
  writeFileSync(scratch('text.txt'), `${words.join(' ')}\r\n`.repeat(100));
  const options = '--lora 4 --length 7 --epochs 3 --lr 0.01 --prompt one --tokens 20';
  const { before, after, stdout } = runExample('language-model', scratch('text.txt'), options);
  expect(after).toBeLessThan(before / 2);
  expect(stdout).toContain('one two three four');
  expect((await Gpt2.fromPretrained(scratch('out'))).config.n_layer).toBe(2);
});

test("GPT-2's cache gives the logits of a full pass", () => {
  const model = tinyGpt2();
  const ids = torch.randint(8, [1, 9]);
  const cache = { store: torch.empty([2, 2, 1, 2, 16, 8]), length: 0 };
  const cached = torch.noGrad(() =>
    ([':4', '4:8', '8:'] as const).map((part) => model.forward(ids.get(':', part), cache)),
  );
  assertClose(
    torch.cat(cached),
    model
      .forward(ids)
      .get(0)
      .indexSelect(0, torch.tensor([3n, 7n, 8n])),
  );
});

test('GPT-2 holds no more tensors after 2,000 tokens than after one', () => {
  const model = tinyGpt2();
  const alive = Array.from(model.generate([4], 2000), () => torch.liveTensors());
  expect(alive).toHaveLength(2000);
  expect(Math.max(...alive)).toBe(alive[0]);
});

test('the text classifier learns labels from a table', async () => {
  const sizes = {
    vocab_size: 8,
    max_position_embeddings: 8,
    type_vocab_size: 2,
    hidden_size: 16,
    intermediate_size: 16,
  };
  const layers = { num_attention_heads: 2, num_hidden_layers: 1, layer_norm_eps: 1e-12 };
  await saveTextModel(
    new Bert({ ...sizes, ...layers, hidden_dropout_prob: 0.1, attention_probs_dropout_prob: 0.1 }),
  );
  const rows = Array.from({ length: 80 }, (_, i) => `${`${words[i % 4]} `.repeat(1 + (i % 7))};${i % 4}`);
  writeFileSync(scratch('rows.csv'), ['Text;Label', ...rows].join('\r\n'));
  const { before, after } = runExample('text-classifier', scratch('rows.csv'), '--epochs 8 --lr 0.003');
  expect(before).toBeLessThan(0.7);
  expect(after).toBe(1);
  expect(await loadPretrainedConfig(scratch('out'))).toMatchObject({ id2label: { 0: '0', 3: '3' } });
});

test('the image classifier learns the folders of its images', async () => {
  await saveModel(new ResNet18(), {}, scratch('model'));
  const { before, after } = runExample(
    'image-classifier',
    await writeImages(),
    '--size 16 --batch-size 8 --epochs 8',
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
