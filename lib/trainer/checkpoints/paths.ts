// Which file `ckptPath: 'last'` and `'best'` mean, and where the Trainer's own checkpoints go.
import { readdir } from 'node:fs/promises';
import path from 'node:path';
import { saveUnderFixedName } from '../../callbacks/checkpoints/claims';
import { findFiles, inFolder, newestFirst } from '../../callbacks/checkpoints/files';
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import type { TrainerView } from '../../core';
import type { ClusterEnvironment } from '../../plugins';
import { hpcCheckpoints } from './hpc';

const namesIn = (folder: string): Promise<string[]> => readdir(folder).catch(() => []);
const listOf = (file: string | undefined): string[] => (file ? [file] : []);

function checkpointFolder(trainer: TrainerView): string {
  return trainer.checkpointCallback?.dirpath ?? path.join(trainer.logDir, 'checkpoints');
}

/** Saves the state of a `fit` that began at `startedAt` and that a signal has stopped, and gives the file. */
export function saveInterrupted(trainer: TrainerView, startedAt: number): Promise<string> {
  return saveUnderFixedName(trainer, inFolder(checkpointFolder(trainer), 'interrupted'), startedAt);
}

/** The file that `ckptPath` stands for; for `'last'`, all, the newest first. With none yet, `fit` starts afresh. */
export async function checkpointCandidates(
  trainer: TrainerView,
  ckptPath: string,
  cluster: ClusterEnvironment,
): Promise<string[]> {
  const call = `Trainer.${trainer.state.fn}`;
  if (typeof ckptPath !== 'string' || ckptPath === '') {
    throw new TypeError(
      `${call}: ckptPath must be a path, 'last' or 'best', received ${describe(ckptPath)}.`,
    );
  }
  let found = [ckptPath];
  if (ckptPath === 'best') found = listOf(trainer.checkpointCallback?.bestModelPath);
  if (ckptPath === 'last') found = await lastCheckpoints(trainer);
  if (ckptPath === 'hpc') found = listOf((await hpcCheckpoints(trainer.defaultRootDir, cluster)).last);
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
  const { checkpointCallbacks: callbacks, logger } = trainer;
  const own = checkpointFolder(trainer);
  /** The checkpoints, where `folderOf` says which folder stands for each of this run's. */
  const search = async (folderOf: (folder: string) => string): Promise<string[]> => {
    const searches = [own, ...callbacks.flatMap(({ dirpath }) => dirpath ?? [])].map((folder) =>
      findFiles(folderOf(folder), /\.ckpt$/),
    );
    const named = callbacks.map(
      async (each) => (await each.findOwnFiles?.(folderOf(each.dirpath ?? own))) ?? [],
    );
    return (await Promise.all([...searches, ...named])).flat();
  };
  let found = await newestFirst(await search((folder) => folder));
  const { rootDir, logDir } = logger ?? {};
  if (found.length === 0 && rootDir && logDir && path.resolve(own) === path.resolve(logDir, 'checkpoints')) {
    // A new process gets a new version folder, so what it continues lies in an earlier one.
    const versions = (await namesIn(rootDir)).map((version) =>
      search((folder) => (folder === own ? path.join(rootDir, version, 'checkpoints') : folder)),
    );
    found = await newestFirst((await Promise.all(versions)).flat());
  }
  if (found.length > 0) return found;
  // A CheckpointIO that writes no files leaves only the callbacks' word.
  const latest = callbacks.flatMap((each) => each.latestSave ?? { file: each.lastModelPath ?? '', step: 0 });
  return latest.sort((a, b) => b.step - a.step).flatMap(({ file }) => listOf(file));
}
