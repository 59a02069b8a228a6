// What the fine-tuning examples share: their command line, the held-out split, and the run itself.
import { mkdir, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { Command, InvalidArgumentError } from 'commander';
import { randomSplit, seedEverything, torch, Trainer } from 'fulmen';
import type { DataLoader, LightningModule, MapDataset, nn } from 'fulmen';

/** The options that every example has. */
export interface Options {
  epochs: number;
  batchSize: number;
  lr: number;
  out: string;
}

/** Parses a positive number. */
export function positive(text: string): number {
  if (!(Number(text) > 0)) throw new InvalidArgumentError('It must be a positive number.');
  return Number(text);
}

/** Parses a positive whole number. */
export function count(text: string): number {
  if (!Number.isInteger(positive(text))) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

/** A command with the common options. */
export function example(name: string, defaults: Omit<Options, 'out'>): Command {
  return new Command(name)
    .option('--epochs <n>', 'passes over the data', count, defaults.epochs)
    .option('--batch-size <n>', 'samples in a step', count, defaults.batchSize)
    .option('--lr <rate>', 'learning rate', positive, defaults.lr)
    .option('--out <folder>', 'where the result is saved', path.join('lightning_logs', name));
}

/** Runs `command` on the process's arguments, and reports a failure without its stack. */
export async function run(command: Command): Promise<void> {
  seedEverything(0);
  await command.parseAsync().catch((error: Error) => command.error(error.message));
}

/** `samples` without a random fifth, and that fifth. */
export function holdOut<T>(samples: MapDataset<T> | T[]) {
  if (samples.length < 5) throw new Error(`There are ${samples.length} samples, and at least 5 are needed.`);
  const held = Math.round(samples.length / 5);
  return randomSplit(samples, [samples.length - held, held]);
}

const METRIC_NAMES: Partial<Record<string, string>> = { val_acc: 'accuracy', val_loss: 'loss' };

/** Trains `model`, and prints the `metric` that it logs on the held-out data before and after. */
export async function fitAndCompare<Batch>(
  model: LightningModule<object>,
  [train, heldOut]: DataLoader<unknown, Batch>[],
  metric: string,
  { epochs }: Options,
): Promise<void> {
  const trainer = new Trainer({ maxEpochs: epochs, logger: false, enableCheckpointing: false });
  const [before] = await trainer.validate(model, heldOut);
  await trainer.fit(model, train);
  const [after] = await trainer.validate(model, heldOut);
  const name = METRIC_NAMES[metric] ?? metric;
  console.log(`held-out ${name}: ${before[metric].toFixed(4)} before, ${after[metric].toFixed(4)} after`);
}

/** Writes a model and what prepares its inputs into one folder, which `--model` and `transformers` both open. */
export async function savePretrained(
  folder: string,
  ...parts: { savePretrained(folder: string): Promise<void> }[]
): Promise<void> {
  for (const part of parts) await part.savePretrained(folder);
  console.log(`saved in ${folder}`);
}

/** Writes a `model` of the example's own and its `config` as a folder that `loadPretrained` reads. */
export async function saveModel(model: nn.Module, config: object, folder: string): Promise<void> {
  await mkdir(folder, { recursive: true });
  await writeFile(path.join(folder, 'config.json'), JSON.stringify(config, null, 2));
  await torch.saveSafetensors(model.stateDict(), path.join(folder, 'model.safetensors'), {
    metadata: { format: 'pt' },
  });
  console.log(`saved in ${folder}`);
}
