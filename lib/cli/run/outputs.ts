// What a run leaves behind: its config, its result, and its predictions.
import { statSync } from 'node:fs';
import path from 'node:path';
import { isArray, isPlainObject } from '../../common/values';
import { Callback, type TrainerFn, type TrainerView } from '../../core';
import { isRankZero } from '../../loggers/rank';
import { checkWritable, save, withInputFile, writeAtomically } from '../../serialization';
import { exists, joinLocation, parentOf } from '../../storage';
import { Tensor } from '../../tensor';
import { UsageError } from '../exit';

const PREDICTION_FORMATS = ['.pt', '.pth', '.jsonl', '.json'];

/** `folder/name`, numbered if that is taken. Without a logger the folder may hold the user's own files. */
async function freePath(
  folder: string,
  name: string,
  mayReuse?: (file: string) => Promise<boolean>,
): Promise<string> {
  const { name: stem, ext } = path.parse(name);
  for (let number = 0; ; number++) {
    const file = joinLocation(folder, number === 0 ? name : `${stem}-${number}${ext}`);
    if (!(await exists(file)) || (await mayReuse?.(file))) return file;
  }
}

/** Writes `config.yaml` in the run's folder, as soon as there is one. */
export class SaveConfig extends Callback {
  override rankZeroOnly = true;

  constructor(private readonly text: string) {
    super();
  }

  override async setup(trainer: TrainerView): Promise<void> {
    if (!trainer.isGlobalZero || trainer.fastDevRun) return;
    const file = await freePath(trainer.logDir, 'config.yaml', (taken) =>
      withInputFile('fulmen', taken, async (input) => String(await input.read(0, input.size)) === this.text),
    );
    await writeAtomically('fulmen', file, this.text);
  }
}

/** Refuses an `--output` that would fail only once the work is done. */
export async function checkOutput(fn: TrainerFn, file: string): Promise<void> {
  const formats = fn === 'predict' ? PREDICTION_FORMATS : ['.json'];
  if (!formats.includes(path.extname(file)) || statSync(file, { throwIfNoEntry: false })?.isDirectory()) {
    throw new UsageError(`--output must be a file that ends in ${formats.join(' or ')}, received '${file}'.`);
  }
  // Only rank 0 writes it, and the other machines may lack the folder.
  if (isRankZero()) await checkWritable('--output', parentOf(file));
}

function toJson(value: unknown): string {
  return JSON.stringify(value ?? null, (_, item: unknown) => {
    if (typeof item === 'bigint') return Number.isSafeInteger(Number(item)) ? Number(item) : String(item);
    return ArrayBuffer.isView(item) ? Array.from(item as Uint8Array) : item;
  });
}

/** Writes what `fit`, `validate` or `test` resolved to. */
export function writeResult(fn: TrainerFn, file: string, result: unknown): Promise<void> {
  return writeAtomically(`fulmen ${fn}`, file, `${toJson(result)}\n`);
}

/** Writes what `predict` resolved to, by default in the run's folder. Gives the path. */
export async function writePredictions(
  trainer: TrainerView,
  outputs: unknown[],
  file?: string,
): Promise<string> {
  file ??= await freePath(trainer.logDir, 'predictions.pt');
  const format = path.extname(file);
  const loaders = trainer.numPredictBatches.length > 1 ? (outputs as unknown[][]) : [outputs];
  if (format.startsWith('.json'))
    await writeAtomically('fulmen predict', file, jsonOf(loaders, format === '.json'));
  else await save(outputs, file);
  return file;
}

/** A line for each sample, a batch at a time, as JSON Lines or inside one array. */
function* jsonOf(loaders: unknown[][], asArray: boolean): Generator<Uint8Array> {
  let count = 0;
  for (const [dataloader, batches] of loaders.entries()) {
    for (const batch of batches) {
      const lines = (samplesOf(batch) ?? [batch]).map((prediction) => {
        const line = toJson(loaders.length > 1 ? { dataloader, prediction } : prediction);
        return asArray ? `${count++ > 0 ? ',' : '['}\n${line}` : `${line}\n`;
      });
      yield Buffer.from(lines.join(''));
    }
  }
  if (asArray) yield Buffer.from(count > 0 ? '\n]\n' : '[]\n');
}

const holdsTensor = (value: unknown): boolean =>
  isArray(value) && value.some((item) => item instanceof Tensor);

/** A batch's output, split along its first dimension. Gives nothing if its parts have no such dimension in common. */
export function samplesOf(output: unknown): readonly unknown[] | undefined {
  if (output instanceof Tensor) return output.dim() > 0 ? output.tolist<number[]>() : undefined;
  if (isArray(output) && !holdsTensor(output)) return output;
  if (!isArray(output) && !isPlainObject(output)) return undefined;
  const columns = Object.values(output).map(samplesOf);
  const [first] = columns;
  if (!first || !columns.every((column) => column?.length === first.length)) return undefined;
  return first.map((_, row) => {
    const cells = columns.map((column) => column?.[row]);
    return isArray(output) ? cells : Object.fromEntries(Object.keys(output).map((key, i) => [key, cells[i]]));
  });
}
