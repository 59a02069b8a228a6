// The ranking that a resumed run goes on with. The one in its checkpoint may be out of date: the run that wrote
// it may have gone on, replacing some files and removing others. So each file records its run and its ranking,
// and the latest ranking of the same run counts.
import { isPlainObject } from '../../common/values';
import type { Checkpoint, State, TrainerView } from '../../core';
import { StoredCheckpoints } from '../../plugins/stored-checkpoints';
import { filesOf, readRanking, resumed, without, type Ranking, type RankingRule } from './ranking';

/** Each read loads a whole checkpoint. Unless files are missing, the search ends after this many that add nothing. */
const MAX_USELESS_READS = 3;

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
  monitor: string | null;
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
  trainer: TrainerView,
  checkpoint: Checkpoint,
  callback: Recovering,
): Promise<Recovered> {
  const { ckptPath = '' } = trainer;
  const step = checkpoint.global_step;
  const record = recordIn(checkpoint, callback.stateKey) ?? {};
  const own = readRanking(record);
  const stored = new StoredCheckpoints(trainer.strategy.checkpointIo);
  const records = new Records(
    trainer,
    callback.stateKey,
    record,
    (await stored.exists(ckptPath)) ? stored : undefined,
  );
  // Where the newest files are the best, no save of the resumed run could beat those of later steps.
  const lastStep = callback.monitor === 'step' || callback.monitor === 'epoch' ? step : Infinity;

  let latest = own;
  /** Takes the ranking in `file` if it is a later one of this run, and says whether the file is of this run. */
  const consider = async (file: string): Promise<boolean> => {
    const other = await records.read(file);
    // Older checkpoints and Lightning's name no run, so among those only the ranking's own files can be trusted.
    if (!other || other.run !== record.run || (!record.run && !filesOf(own).includes(file))) return false;
    const ranking = readRanking(other);
    const isLater = (ranking.revision - latest.revision || ranking.savedStep - latest.savedStep) > 0;
    if (isLater && ranking.savedStep <= lastStep) latest = ranking;
    return true;
  };

  for (const file of await stored.newestFirst(callback.files, ckptPath)) if (await consider(file)) break;
  for (const file of records.stored ? [own.bestModelPath] : filesOf(own)) if (file) await consider(file);
  // Copying a folder changes its files' times, so those that the ranking does not explain are read as well.
  let tries =
    (await records.missingFrom(latest)).size > 0 ? Infinity : callback.monitor ? MAX_USELESS_READS : 0;
  for (const file of await stored.newestFirst(callback.files)) {
    if (tries === 0 || filesOf(latest).includes(file)) continue;
    const before = latest;
    await consider(file);
    if (latest === before) tries--;
    else if ((await records.missingFrom(latest)).size === 0) tries = Math.min(tries, MAX_USELESS_READS);
  }

  const ranking = without(rewound(latest, own, step), await records.missingFrom(latest), callback);
  const later = filesOf(ranking).filter((file) => ranking.steps[file] > step);
  return { run: record.run as string | undefined, ranking, later };
}

/** `latest`, with the saves after `step` due again. `own` is the ranking that was recorded at that step. */
function rewound(latest: Ranking, own: Ranking, step: number): Ranking {
  const { savedStep } = latest.savedStep > step ? own : latest;
  return {
    ...latest,
    savedStep,
    beforeStop: latest.beforeStop && rewound(latest.beforeStop, resumed(own), step),
  };
}

/** What stored checkpoints record of one callback. Each is loaded at most once. */
class Records {
  readonly #byFile: Map<string, State | undefined>;

  constructor(
    private readonly trainer: TrainerView,
    private readonly stateKey: string,
    own: State,
    /** Given if the checkpoints can be looked for without loading them. */
    readonly stored: StoredCheckpoints | undefined,
  ) {
    this.#byFile = new Map([[trainer.ckptPath ?? '', own]]);
  }

  /** Gives nothing if `file` cannot be loaded. */
  async read(file: string): Promise<State | undefined> {
    if (this.#byFile.has(file)) return this.#byFile.get(file);
    this.#byFile.set(file, undefined);
    try {
      const checkpoint = await this.trainer.strategy.checkpointIo.loadCheckpoint(file);
      if (checkpoint) this.#byFile.set(file, recordIn(checkpoint, this.stateKey) ?? {});
    } catch {
      // It is gone, or is no checkpoint.
    }
    return this.#byFile.get(file);
  }

  /** The files of `ranking` that are no longer stored. */
  async missingFrom(ranking: Ranking): Promise<Set<string>> {
    const missing = new Set<string>();
    for (const file of filesOf(ranking))
      if (!(await (this.stored?.exists(file) ?? this.read(file)))) missing.add(file);
    return missing;
  }
}
