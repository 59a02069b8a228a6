// Fine-tunes a text model to give texts the labels that they have in a CSV or JSON Lines file.
import { DataLoader } from 'fulmen';
import { AutoModelForSequenceClassification, AutoTokenizer } from 'fulmen/models';
import { DataCollatorWithPadding, FineTuner } from 'fulmen/models';
import {
  count,
  example,
  fitAndCompare,
  holdOut,
  run,
  savePretrained,
  type Options,
} from '../support/command';
import { readTable, type TableOptions } from './table';

type Settings = Options & TableOptions & { model: string; length: number };

async function main(file: string, settings: Settings): Promise<void> {
  const { batchSize, lr } = settings;
  const rows = await readTable(file, settings);
  const classes = [...new Set(rows.map(({ label }) => label))].sort();
  if (classes.length < 2) throw new Error(`${file} needs at least two different labels.`);
  console.log(`${rows.length} texts in ${classes.length} classes`);

  const tokenizer = await AutoTokenizer.fromPretrained(settings.model);
  const model = await AutoModelForSequenceClassification.fromPretrained(settings.model, {
    id2label: classes,
  });
  // A causal model has no padding token of its own, and needs to know which one it is given.
  tokenizer.padToken ??= tokenizer.eosToken;
  model.config.pad_token_id ??= tokenizer.padTokenId;

  const maxLength = Math.min(settings.length, tokenizer.modelMaxLength);
  const samples = rows.map(({ text, label }) => ({
    ...tokenizer.encodePlus(text, { maxLength }),
    label: classes.indexOf(label),
  }));
  const collateFn = new DataCollatorWithPadding(tokenizer);
  const loaders = holdOut(samples).map(
    (part, i) => new DataLoader(part, { batchSize, collateFn, shuffle: i === 0 }),
  );
  await fitAndCompare(new FineTuner(model, { lr }), loaders, 'val_acc', settings);
  await savePretrained(settings.out, model, tokenizer);
}

await run(
  example('text-classifier', { epochs: 3, batchSize: 16, lr: 1e-4 })
    .argument('<file>', 'labelled texts, as CSV or JSON Lines')
    .option('--model <name>', 'a Hugging Face name or a folder', 'sentence-transformers/all-MiniLM-L6-v2')
    .option('--text-column <name>', 'the column of texts', 'text')
    .option('--label-column <name>', 'the column of labels', 'label')
    .option('--length <n>', 'tokens read of each text', count, 128)
    .option('--encoding <name>', "the file's encoding, if it is not Unicode")
    .action(main),
);
