// Fine-tunes GPT-2 on a text file, in full or with LoRA, and then writes in its style.
import { applyLora, DataLoader, F, LightningModule, loadTokenizer, mergeLora, optim, saveLora } from 'fulmen';
import { TensorDataset, torch, type Tensor } from 'fulmen';
import { count, example, fitAndCompare, holdOut, run, saveModel, type Options } from '../support/command';
import { readText } from '../support/text-file';
import { Gpt2 } from './gpt2';

interface Settings extends Options {
  model: string;
  length: number;
  lora?: number;
  prompt: string;
  tokens: number;
  encoding?: string;
}

class LanguageModel extends LightningModule<{ model: string; lr: number; lora?: number }> {
  gpt!: Gpt2;

  override async configureModel(): Promise<void> {
    if (this.gpt) return;
    const { model, lora } = this.hparams;
    this.gpt = await Gpt2.fromPretrained(model);
    if (lora) applyLora(this.gpt, { r: lora, loraAlpha: 2 * lora });
  }

  loss(ids: Tensor): Tensor {
    const logits = this.gpt.forward(ids.get(':', ':-1'));
    return F.crossEntropy(logits.flatten(0, 1), ids.get(':', '1:').flatten());
  }

  override trainingStep([ids]: [Tensor]): Tensor {
    const loss = this.loss(ids);
    this.log('train_loss', loss, { progBar: true });
    return loss;
  }

  override validationStep([ids]: [Tensor]): void {
    this.log('loss', this.loss(ids));
  }

  override configureOptimizers() {
    return new optim.AdamW(this.parameters(), { lr: this.hparams.lr });
  }
}

async function main(file: string, settings: Settings): Promise<void> {
  const { length, batchSize, lora, out } = settings;
  const text = await readText(file, settings.encoding);
  const tokenizer = await loadTokenizer(settings.model);
  const ids = tokenizer.encode(text, { addSpecialTokens: false });
  const prompt = tokenizer.encode(settings.prompt, { addSpecialTokens: false });
  if (prompt.length === 0) throw new Error('--prompt must hold at least one token.');
  if (ids.length <= 5 * length) {
    throw new Error(`${file} has ${ids.length} tokens. Give over ${5 * length}, or a lower --length.`);
  }
  // A passage has one token more than the model reads: the last is only a target.
  const passages = torch.tensor(ids, { dtype: 'int64' }).unfold(0, length + 1, length);
  const loaders = holdOut(new TensorDataset(passages)).map(
    (part, i) => new DataLoader(part, { batchSize, shuffle: i === 0 }),
  );

  const model = new LanguageModel({ model: settings.model, lr: settings.lr, lora });
  await model.configureModel();
  const { gpt } = model;
  if (length > gpt.config.n_positions) throw new Error(`--length can be at most ${gpt.config.n_positions}.`);
  await fitAndCompare(model, loaders, 'loss', settings);

  if (lora) await saveLora(gpt, `${out}-adapter`);
  await saveModel(mergeLora(gpt), gpt.config, out);
  await tokenizer.save(out);
  console.log(tokenizer.decode([...prompt, ...gpt.eval().generate(prompt, settings.tokens)]));
}

await run(
  example('language-model', { epochs: 1, batchSize: 4, lr: 1e-4 })
    .argument('<file>', 'the text to learn from')
    .option('--model <name>', 'a GPT-2, as a Hugging Face name or a folder', 'distilbert/distilgpt2')
    .option('--length <n>', 'tokens in a training passage', count, 128)
    .option('--lora <rank>', 'train adapters of this rank, and not all weights', count)
    .option('--prompt <text>', 'how the generated text starts', 'The')
    .option('--tokens <n>', 'tokens to generate', count, 100)
    .option('--encoding <name>', "the file's encoding, if it is not Unicode")
    .action(main),
);
