// Fine-tunes MiniLM to give texts the labels that they have in a CSV or JSON Lines file.
import { DataLoader, F, LightningModule, loadTokenizer, nn, optim, type Tensor } from 'fulmen';
import { count, example, fitAndCompare, holdOut, run, saveModel, type Options } from '../support/command';
import { group } from '../support/group';
import { Bert } from './bert';
import { readTable, type TableOptions } from './table';

type Settings = Options & TableOptions & { model: string; length: number };
type Batch = { ids: Tensor; label: Tensor };

/** No token has this id, so it marks the padding whatever the vocabulary. */
const PADDING = -1;

class TextClassifier extends LightningModule<{ model: string; classes: string[]; lr: number }> {
  bert!: Bert;
  classifier!: nn.Linear;

  override async configureModel(): Promise<void> {
    if (this.bert) return;
    this.bert = await Bert.fromPretrained(this.hparams.model);
    this.classifier = new nn.Linear(this.bert.config.hidden_size, this.hparams.classes.length);
  }

  /** Classifies the mean of the tokens' vectors, which is what a sentence encoder was trained to make useful. */
  override forward(ids: Tensor): Tensor {
    const mask = ids.ne(PADDING);
    const vectors = this.bert.forward(ids.clampMin(0), mask).mul(mask.unsqueeze(2));
    return this.classifier.forward(vectors.sum(1).div(mask.sum(1, true)));
  }

  override trainingStep({ ids, label }: Batch): Tensor {
    const loss = F.crossEntropy(this.forward(ids), label);
    this.log('train_loss', loss, { progBar: true });
    return loss;
  }

  override validationStep({ ids, label }: Batch): void {
    this.log('accuracy', this.forward(ids).argmax(1).eq(label).float().mean());
  }

  override configureOptimizers() {
    const { lr } = this.hparams;
    // The head starts from nothing, and so learns faster.
    const groups = [
      { params: this.bert.parameters() },
      { params: this.classifier.parameters(), lr: 20 * lr },
    ];
    return new optim.AdamW(groups, { lr });
  }
}

async function main(file: string, settings: Settings): Promise<void> {
  const rows = await readTable(file, settings);
  const classes = [...new Set(rows.map(({ label }) => label))].sort();
  if (classes.length < 2) throw new Error(`${file} needs at least two different labels.`);
  console.log(`${rows.length} texts in ${classes.length} classes`);

  const model = new TextClassifier({ model: settings.model, classes, lr: settings.lr });
  await model.configureModel();
  const { bert, classifier } = model;
  const tokenizer = await loadTokenizer(settings.model);
  const maxLength = Math.min(settings.length, bert.config.max_position_embeddings);
  const samples = rows.map(({ text, label }) => ({
    ids: tokenizer.encode(text, { maxLength }),
    label: classes.indexOf(label),
  }));
  const batching = { batchSize: settings.batchSize, dtypes: 'int64', padding: { ids: PADDING } } as const;
  const loaders = holdOut(samples).map((part, i) => new DataLoader(part, { ...batching, shuffle: i === 0 }));
  await fitAndCompare(model, loaders, 'accuracy', settings);

  const { embeddings, encoder, config } = bert;
  await saveModel(
    group({ embeddings, encoder, classifier }),
    { ...config, id2label: { ...classes } },
    settings.out,
  );
  await tokenizer.save(settings.out);
}

await run(
  example('text-classifier', { epochs: 3, batchSize: 16, lr: 5e-5 })
    .argument('<file>', 'labelled texts, as CSV or JSON Lines')
    .option(
      '--model <name>',
      'a BERT, as a Hugging Face name or a folder',
      'sentence-transformers/all-MiniLM-L6-v2',
    )
    .option('--text-column <name>', 'the column of texts', 'text')
    .option('--label-column <name>', 'the column of labels', 'label')
    .option('--length <n>', 'tokens read of each text', count, 128)
    .option('--encoding <name>', "the file's encoding, if it is not Unicode")
    .action(main),
);
