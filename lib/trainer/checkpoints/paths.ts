// Which file `ckptPath: 'last'` and `'best'` mean, and where the Trainer's own checkpoints go.
import { readdir, stat } from 'node:fs/promises';
import path from 'node:path';
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import type { TrainerView } from '../../core';

const HPC_NAME = /^hpc_ckpt_(\d+)\.ckpt$/;

const namesIn = (folder: string): Promise<string[]> => readdir(folder).catch(() => []);
const listOf = (file: string | undefined): string[] => (file ? [file] : []);

function checkpointFolder(trainer: TrainerView): string {
  return trainer.checkpointCallback?.dirpath ?? path.join(trainer.logDir, 'checkpoints');
}

/** Where `fit` saves when a signal stops it. */
export function interruptedPath(trainer: TrainerView): string {
  return path.join(checkpointFolder(trainer), 'interrupted.ckpt');
}

/** The file that `ckptPath` stands for; for `'last'`, all, the newest first. With none yet, `fit` starts afresh. */
export async function checkpointCandidates(trainer: TrainerView, ckptPath: string): Promise<string[]> {
  const call = `Trainer.${trainer.state.fn}`;
  if (typeof ckptPath !== 'string' || ckptPath === '') {
    throw new TypeError(
      `${call}: ckptPath must be a path, 'last' or 'best', received ${describe(ckptPath)}.`,
    );
  }
  let found = [ckptPath];
  if (ckptPath === 'best') found = listOf(trainer.checkpointCallback?.bestModelPath);
  if (ckptPath === 'last') found = await lastCheckpoints(trainer);
  if (ckptPath === 'hpc') found = listOf((await hpcCheckpoints(trainer.defaultRootDir)).last);
  if (found.length > 0) return found;
  const problem = `${call}: there is no '${ckptPath}' checkpoint`;
  if (ckptPath === 'best' || trainer.state.fn !== 'fit') {
    throw new MisconfigurationError(
      `${problem}. Run fit on this Trainer with a ModelCheckpoint first, or give a path.`,
    );
  }
  warn(`${problem} in '${checkpointFolder(trainer)}' yet, so training starts from the beginning.`);
  return [];
}

async function lastCheckpoints(trainer: TrainerView): Promise<string[]> {
  const own = checkpointFolder(trainer);
  const folders = [own, ...trainer.checkpointCallbacks.flatMap(({ dirpath }) => dirpath ?? [])];
  const found = await newestIn(folders);
  const { rootDir, logDir } = trainer.logger ?? {};
  if (found.length > 0 || !rootDir || !logDir || path.resolve(own) !== path.resolve(logDir, 'checkpoints')) {
    // A CheckpointIO that writes no files leaves only the callback's word.
    return found.length > 0 ? found : listOf(trainer.checkpointCallback?.lastModelPath);
  }
  // A new process gets a new version folder, so what it continues lies in an earlier one.
  return newestIn((await namesIn(rootDir)).map((version) => path.join(rootDir, version, 'checkpoints')));
}

async function newestIn(folders: readonly string[]): Promise<string[]> {
  const files: { file: string; time: bigint }[] = [];
  for (const folder of new Set(folders)) {
    for (const name of await namesIn(folder)) {
      const file = path.join(folder, name);
      const stats = name.endsWith('.ckpt') && (await stat(file, { bigint: true }).catch(() => undefined));
      if (stats && stats.isFile()) files.push({ file, time: stats.mtimeNs });
    }
  }
  return files
    .reverse()
    .sort((a, b) => Number(b.time - a.time))
    .map(({ file }) => file);
}

/** The newest of the numbered checkpoints that a SLURM job saves before it is requeued, and the next name. */
export async function hpcCheckpoints(folder: string): Promise<{ last: string | undefined; next: string }> {
  const highest = (await namesIn(folder)).reduce(
    (n, name) => Math.max(n, Number(HPC_NAME.exec(name)?.[1] ?? 0)),
    0,
  );
  const numbered = (n: number): string => path.join(folder, `hpc_ckpt_${n}.ckpt`);
  return { last: highest > 0 ? numbered(highest) : undefined, next: numbered(highest + 1) };
}
