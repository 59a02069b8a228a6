// The ranking that a resumed run goes on with. The one in its checkpoint may be out of date: the run that wrote
// it may have gone on, replacing some files and removing others. So each file records its run and its ranking,
// and the latest ranking of the same run counts.
import { isPlainObject } from '../../common/values';
import type { Checkpoint, State, TrainerView } from '../../core';
import { exists, newestFirst } from './files';
import { filesOf, readRanking, without, type Ranking, type RankingRule } from './ranking';

/** What `checkpoint` records of a callback: its whole ranking and its `run`, or in an older file its state. */
function recordIn(checkpoint: unknown, stateKey: string): State | undefined {
  if (!isPlainObject(checkpoint)) return undefined;
  const { fulmen, callbacks } = checkpoint as Partial<Checkpoint>;
  return (fulmen?.rankings as Checkpoint['callbacks'])?.[stateKey] ?? callbacks?.[stateKey];
}

/** Puts `record` where {@link recoverRanking} finds it, also in a checkpoint that has only weights. */
export function addRecord(checkpoint: Checkpoint, stateKey: string, record: State): void {
  const { fulmen } = checkpoint;
  checkpoint.fulmen = { ...fulmen, rankings: { ...(fulmen?.rankings as State), [stateKey]: record } };
}

/** What {@link recoverRanking} needs to know of a callback. */
export interface Recovering extends RankingRule {
  stateKey: string;
  /** Whether a ranking from after the checkpoint's step may replace the checkpoint's. */
  adoptsLater: boolean;
  /** The files in its folder that bear its names. */
  files: readonly string[];
}

/** What a resumed run knows of its files. */
export interface Recovered {
  run: string | undefined;
  ranking: Ranking;
  /** Its files from after the checkpoint's step. */
  later: string[];
}

/** The latest ranking of the run that wrote `checkpoint`, less the files that are gone. Rank 0 calls it. */
export async function recoverRanking(
  { strategy, ckptPath = '' }: TrainerView,
  checkpoint: Checkpoint,
  callback: Recovering,
): Promise<Recovered> {
  const { stateKey, adoptsLater } = callback;
  const record = recordIn(checkpoint, stateKey) ?? {};
  const own = readRanking(record);
  const records = new Map<string, State | undefined>([[ckptPath, record]]);
  /** What `file` records, or nothing if it cannot be loaded. Each is loaded at most once. */
  const read = async (file: string): Promise<State | undefined> => {
    try {
      if (!records.has(file))
        records.set(file, recordIn(await strategy.checkpointIo.loadCheckpoint(file), stateKey) ?? {});
    } catch {
      records.set(file, undefined);
    }
    return records.get(file);
  };
  const isLocal = await exists(ckptPath);
  const missingFrom = async (ranking: Ranking): Promise<Set<string>> => {
    const missing = new Set<string>();
    for (const file of filesOf(ranking))
      if (!(isLocal ? await exists(file) : await read(file))) missing.add(file);
    return missing;
  };

  let latest = own;
  /** Takes the ranking in `file` if it is a later one of this run, and says whether the file is of this run. */
  const consider = async (file: string): Promise<boolean> => {
    const other = await read(file);
    // Older checkpoints and Lightning's name no run, so among those only the ranking's own files can be trusted.
    if (!other || other.run !== record.run || (!record.run && !filesOf(own).includes(file))) return false;
    const ranking = readRanking(other);
    const isLater = (ranking.revision - latest.revision || ranking.savedStep - latest.savedStep) > 0;
    if (isLater && (adoptsLater || ranking.savedStep <= checkpoint.global_step)) latest = ranking;
    return true;
  };
  // Copying a folder changes its files' times, so those only save work while nothing shows that the run went on.
  const since = (await missingFrom(own)).size === 0 ? ckptPath : undefined;
  for (const file of await newestFirst(callback.files, since)) if (await consider(file)) break;
  for (const file of [own.bestModelPath, ...(isLocal ? [] : filesOf(own))]) if (file) await consider(file);

  const savedStep = latest.savedStep > checkpoint.global_step ? own.savedStep : latest.savedStep;
  const ranking = without({ ...latest, savedStep }, await missingFrom(latest), callback);
  const later = filesOf(ranking).filter((file) => ranking.steps[file] > checkpoint.global_step);
  return { run: record.run as string | undefined, ranking, later };
}
