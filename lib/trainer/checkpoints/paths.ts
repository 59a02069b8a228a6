// Which file `ckptPath: 'last'` and `'best'` mean, and where the Trainer's own checkpoints go.
import { readdir, stat } from 'node:fs/promises';
import path from 'node:path';
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import type { TrainerView } from '../../core';

const HPC_NAME = /^hpc_ckpt_(\d+)\.ckpt$/;

const namesIn = (folder: string): Promise<string[]> => readdir(folder).catch(() => []);

function checkpointFolder(trainer: TrainerView): string {
  return trainer.checkpointCallback?.dirpath ?? path.join(trainer.logDir, 'checkpoints');
}

/** Where `fit` saves when a signal stops it. */
export function interruptedPath(trainer: TrainerView): string {
  return path.join(checkpointFolder(trainer), 'interrupted.ckpt');
}

/** The file that `ckptPath` stands for. For `fit`, a `'last'` that does not exist yet means a fresh start. */
export async function resolveCheckpointPath(
  trainer: TrainerView,
  ckptPath: string,
): Promise<string | undefined> {
  const call = `Trainer.${trainer.state.fn}`;
  if (typeof ckptPath !== 'string' || ckptPath === '') {
    throw new TypeError(
      `${call}: ckptPath must be a path, 'last' or 'best', received ${describe(ckptPath)}.`,
    );
  }
  let found: string | undefined = ckptPath;
  if (ckptPath === 'best') found = trainer.checkpointCallback?.bestModelPath;
  if (ckptPath === 'last') found = await lastCheckpoint(trainer);
  if (ckptPath === 'hpc') found = (await hpcCheckpoints(trainer.defaultRootDir)).last;
  if (found) return found;
  const problem = `${call}: there is no '${ckptPath}' checkpoint`;
  if (ckptPath === 'best' || trainer.state.fn !== 'fit') {
    throw new MisconfigurationError(
      `${problem}. Run fit on this Trainer with a ModelCheckpoint first, or give a path.`,
    );
  }
  warn(`${problem} in '${checkpointFolder(trainer)}' yet, so training starts from the beginning.`);
  return undefined;
}

async function lastCheckpoint(trainer: TrainerView): Promise<string | undefined> {
  const own = checkpointFolder(trainer);
  const folders = [own, ...trainer.checkpointCallbacks.flatMap(({ dirpath }) => dirpath ?? [])];
  const found = await newestIn(folders);
  const { rootDir, logDir } = trainer.logger ?? {};
  if (found || !rootDir || !logDir || path.resolve(own) !== path.resolve(logDir, 'checkpoints')) {
    // A CheckpointIO that writes no files leaves only the callback's word.
    return found ?? (trainer.checkpointCallback?.lastModelPath || undefined);
  }
  // A new process gets a new version folder, so what it continues lies in an earlier one.
  return newestIn((await namesIn(rootDir)).map((version) => path.join(rootDir, version, 'checkpoints')));
}

async function newestIn(folders: readonly string[]): Promise<string | undefined> {
  let newest: { file: string; time: bigint } | undefined;
  for (const folder of new Set(folders)) {
    for (const name of await namesIn(folder)) {
      const file = path.join(folder, name);
      const stats = name.endsWith('.ckpt') && (await stat(file, { bigint: true }).catch(() => undefined));
      if (stats && stats.isFile() && !(newest && newest.time > stats.mtimeNs))
        newest = { file, time: stats.mtimeNs };
    }
  }
  return newest?.file;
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
