// Teaches a chat model to answer as a file of conversations does, by training LoRA adapters on the answers alone.
import { applyLora, DataLoader, saveLora } from 'fulmen';
import { AutoModelForCausalLM, AutoTokenizer, DataCollatorForCausalLM, FineTuner } from 'fulmen/models';
import {
  count,
  example,
  fitAndCompare,
  holdOut,
  run,
  savePretrained,
  type Options,
} from '../support/command';
import { readConversations } from './conversations';

interface Settings extends Options {
  model: string;
  length: number;
  lora: number;
  prompt?: string;
  tokens: number;
  encoding?: string;
}

async function main(file: string, settings: Settings): Promise<void> {
  const { batchSize, lr, lora, out } = settings;
  const conversations = await readConversations(file, settings.encoding);
  console.log(`${conversations.length} conversations`);
  const [train, heldOut] = holdOut(conversations);

  const tokenizer = await AutoTokenizer.fromPretrained(settings.model);
  const model = await AutoModelForCausalLM.fromPretrained(settings.model);
  applyLora(model, { r: lora, loraAlpha: 2 * lora });

  const { messages } = conversations[heldOut.indices[0]];
  const question = settings.prompt
    ? [{ role: 'user', content: settings.prompt }]
    : messages.slice(
        0,
        messages.findLastIndex(({ role }) => role === 'assistant'),
      );
  const inputs = tokenizer.applyChatTemplate(question, { addGenerationPrompt: true, tokenize: true });
  async function answer(): Promise<string> {
    const ids = await model.eval().generate(inputs, { maxNewTokens: settings.tokens, doSample: false });
    return tokenizer.decode(ids.get(0, `${inputs.inputIds.size(1)}:`), { skipSpecialTokens: true });
  }
  const before = await answer();

  const collateFn = new DataCollatorForCausalLM(tokenizer, { maxLength: settings.length });
  const loaders = [train, heldOut].map(
    (part, i) => new DataLoader(part, { batchSize, collateFn, shuffle: i === 0 }),
  );
  await fitAndCompare(new FineTuner(model, { lr }), loaders, 'val_loss', settings);

  await saveLora(model, `${out}-adapter`);
  await tokenizer.save(`${out}-adapter`);
  await savePretrained(out, model, tokenizer);
  console.log(`question: ${question.at(-1)!.content}\nbefore: ${before}\nafter: ${await answer()}`);
}

await run(
  example('instruction-tuning', { epochs: 2, batchSize: 4, lr: 1e-3 })
    .argument('<file>', 'conversations, or prompts with their answers, as JSON Lines or a JSON array')
    .option(
      '--model <name>',
      'a chat model, as a Hugging Face name or a folder',
      'HuggingFaceTB/SmolLM2-135M-Instruct',
    )
    .option('--length <n>', 'tokens read of each conversation', count, 512)
    .option('--lora <rank>', 'the rank of the adapters', count, 8)
    .option('--prompt <text>', 'what to ask before and after training, if not a held-out question')
    .option('--tokens <n>', 'the most tokens of an answer', count, 64)
    .option('--encoding <name>', "the file's encoding, if it is not Unicode")
    .action(main),
);
