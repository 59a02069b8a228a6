// Which file `ckptPath: 'last'` and `'best'` mean, and where the Trainer's own checkpoints go.
import { saveUnderFixedName } from '../../callbacks/checkpoints/claims';
import { MisconfigurationError } from '../../common/errors';
import { warn } from '../../common/warn';
import type { TrainerView } from '../../core';
import { StoredCheckpoints } from '../../plugins/stored-checkpoints';
import { joinLocation, parentOf, resolveLocation } from '../../storage';
import type { Strategy } from '../../strategies';
import { isJobFolder } from '../job/folder';
import { hpcCheckpoints } from './hpc';

const INTERRUPTED = 'interrupted';

const listOf = (file: string | undefined): string[] => (file ? [file] : []);

function checkpointFolder(trainer: TrainerView): string {
  return trainer.checkpointCallback?.dirpath ?? joinLocation(trainer.logDir, 'checkpoints');
}

/** Saves the state of a `fit` that began at `startedAt` and that a signal has stopped, and gives the file. */
export function saveInterrupted(trainer: TrainerView, startedAt: number): Promise<string> {
  return saveUnderFixedName(trainer, joinLocation(checkpointFolder(trainer), INTERRUPTED), startedAt);
}

/** The file that `ckptPath` stands for; for `'last'`, all, the newest first. With none yet, `fit` starts afresh. */
export async function checkpointCandidates(
  trainer: TrainerView,
  ckptPath: string,
  strategy: Strategy,
): Promise<string[]> {
  const call = `Trainer.${trainer.state.fn}`;
  let found = [ckptPath];
  if (ckptPath === 'best') found = listOf(trainer.checkpointCallback?.bestModelPath);
  if (ckptPath === 'last') found = await lastCheckpoints(trainer);
  if (ckptPath === 'hpc') found = listOf((await hpcCheckpoints(trainer.defaultRootDir, strategy)).last);
  if (found.length > 0) return found;
  const problem = `${call}: there is no '${ckptPath}' checkpoint`;
  if (ckptPath === 'best' || trainer.state.fn !== 'fit') {
    throw new MisconfigurationError(
      `${problem}. Run fit on this Trainer with a ModelCheckpoint first, or give a path.`,
    );
  }
  const folder = checkpointFolder(trainer);
  const advice = new StoredCheckpoints(strategy.checkpointIo).canList(folder)
    ? ''
    : ' The CheckpointIO has no listCheckpoints, so only fixed names were tried. Give it one, or set saveLast.';
  warn(`${problem} in '${folder}' yet, so training starts from the beginning.${advice}`);
  return [];
}

/**
 * Each job, and each logger's version, has a new folder, so the checkpoint to resume lies in an earlier run's. This
 * gives the parent of those folders, if `own` is the `checkpoints` of one of them.
 */
function folderOfRuns({ defaultRootDir, logger }: TrainerView, own: string): string | undefined {
  const holdsOwn = (run?: string): boolean =>
    !!run && resolveLocation(own) === resolveLocation(run, 'checkpoints');
  if (isJobFolder(defaultRootDir) && holdsOwn(defaultRootDir)) return parentOf(defaultRootDir);
  return holdsOwn(logger?.logDir) ? logger?.rootDir : undefined;
}

async function lastCheckpoints(trainer: TrainerView): Promise<string[]> {
  const { checkpointCallbacks: callbacks } = trainer;
  const stored = new StoredCheckpoints(trainer.strategy.checkpointIo);
  const own = checkpointFolder(trainer);
  /** The checkpoints, where `folderOf` says which folder stands for each of this run's. */
  const search = async (folderOf: (folder: string) => string): Promise<string[]> => {
    const searches = [own, ...callbacks.flatMap(({ dirpath }) => dirpath ?? [])].map((folder) =>
      stored.find(folderOf(folder), /\.ckpt$/),
    );
    const named = callbacks.map(
      async (each) => (await each.findOwnFiles?.(stored, folderOf(each.dirpath ?? own))) ?? [],
    );
    return (await Promise.all([...searches, ...named])).flat();
  };
  let found = await stored.newestFirst(await search((folder) => folder));
  const rootDir = folderOfRuns(trainer, own);
  if (found.length === 0 && rootDir) {
    const versions = (await stored.entriesIn(rootDir))
      .filter(({ isFile }) => !isFile)
      .map(({ name }) =>
        search((folder) => (folder === own ? joinLocation(rootDir, name, 'checkpoints') : folder)),
      );
    found = await stored.newestFirst((await Promise.all(versions)).flat());
  }
  if (found.length > 0) return found;
  // Where the CheckpointIO cannot list, the callbacks know what they last saved. In a new process they do not, and only
  // fixed names such as `last.ckpt` are left to try.
  const latest = callbacks.flatMap((each) => each.latestSave ?? { file: each.lastModelPath ?? '', step: 0 });
  found = latest.sort((a, b) => b.step - a.step).flatMap(({ file }) => listOf(file));
  if (found.length > 0) return found;
  const fixed = callbacks.flatMap(({ fixedPaths = [] }) => fixedPaths);
  return stored.furthestFirst([joinLocation(own, `${INTERRUPTED}.ckpt`), ...fixed]);
}
