// Fine-tunes a causal language model on a text file, in full or with LoRA, and then writes in its style.
import { applyLora, DataLoader, saveLora } from 'fulmen';
import { AutoModelForCausalLM, AutoTokenizer, type CausalLM } from 'fulmen/models';
import { DataCollatorForLanguageModeling, FineTuner } from 'fulmen/models';
import {
  count,
  example,
  fitAndCompare,
  holdOut,
  run,
  savePretrained,
  type Options,
} from '../support/command';
import { readText } from '../support/text-file';

interface Settings extends Options {
  model: string;
  length: number;
  lora?: number;
  prompt: string;
  tokens: number;
  encoding?: string;
}

/** `prompt` and `tokens` more. Whenever the model's `positions` are full, it goes on from the last half. */
async function write(
  model: CausalLM,
  prompt: number[],
  tokens: number,
  positions: number,
): Promise<number[]> {
  const ids = [...prompt];
  for (const end = ids.length + tokens; ids.length < end;) {
    const context = ids.slice(-Math.floor(positions / 2));
    const maxNewTokens = Math.min(end - ids.length, positions - context.length);
    const options = { maxNewTokens, doSample: true, topK: 40, eosTokenId: null };
    for await (const [id] of model.stream([context], options)) ids.push(id);
  }
  return ids;
}

async function main(file: string, settings: Settings): Promise<void> {
  const { length, batchSize, lr, lora, out } = settings;
  const text = await readText(file, settings.encoding);
  const tokenizer = await AutoTokenizer.fromPretrained(settings.model);
  const ids = tokenizer.encode(text, { addSpecialTokens: false });
  const prompt = tokenizer.encode(settings.prompt, { addSpecialTokens: false });
  if (prompt.length === 0) throw new Error('--prompt must hold at least one token.');
  if (ids.length < 5 * length) {
    throw new Error(`${file} has ${ids.length} tokens. Give ${5 * length} or more, or a lower --length.`);
  }
  const passages = Array.from({ length: Math.floor(ids.length / length) }, (_, i) =>
    ids.slice(i * length, (i + 1) * length),
  );
  const collateFn = new DataCollatorForLanguageModeling(tokenizer, { mlm: false });
  const loaders = holdOut(passages).map(
    (part, i) => new DataLoader(part, { batchSize, collateFn, shuffle: i === 0 }),
  );

  const model = await AutoModelForCausalLM.fromPretrained(settings.model);
  const positions = Number(model.config.max_position_embeddings);
  if (length < 2 || length > positions) throw new Error(`--length must be from 2 to ${positions}.`);
  if (lora) applyLora(model, { r: lora, loraAlpha: 2 * lora });
  await fitAndCompare(new FineTuner(model, { lr }), loaders, 'val_loss', settings);

  if (lora) await saveLora(model, `${out}-adapter`);
  await savePretrained(out, model, tokenizer);
  console.log(tokenizer.decode(await write(model.eval(), prompt, settings.tokens, positions)));
}

await run(
  example('language-model', { epochs: 1, batchSize: 4, lr: 1e-4 })
    .argument('<file>', 'the text to learn from')
    .option('--model <name>', 'a Hugging Face name or a folder', 'distilbert/distilgpt2')
    .option('--length <n>', 'tokens in a training passage', count, 128)
    .option('--lora <rank>', 'train adapters of this rank, and not all weights', count)
    .option('--prompt <text>', 'how the generated text starts', 'The')
    .option('--tokens <n>', 'tokens to generate', count, 100)
    .option('--encoding <name>', "the file's encoding, if it is not Unicode")
    .action(main),
);
