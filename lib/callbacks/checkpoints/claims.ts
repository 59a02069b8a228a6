// Claims on file names, so that runs at work in one folder never choose the same one. Runs of this thread meet in
// a table. Other threads and processes see a marker file, which lies beside a new file until that is written.
// At a URL they see only the files that are stored.
import { createHash } from 'node:crypto';
import { readdirSync, rmdirSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import type { TrainerView } from '../../core';
import { StoredCheckpoints } from '../../plugins/stored-checkpoints';
import { makeFolder } from '../../serialization/folders';
import { endingOf, removeAbandoned, temporaryFile } from '../../serialization/temporary-files';
import { isUrl } from '../../storage';

/** The claims of this thread's runs, by file. */
const holders = new Map<string, NameClaims>();
/** The claims that have not ended, and a count of starts and ends that puts them all in order. */
const active = new Set<NameClaims>();
let clock = 0;

/**
 * The names that one callback holds during one run. Afterwards they stay closed to the runs that were going on
 * beside it, which cannot see the files of a `CheckpointIO` that stores elsewhere.
 */
export class NameClaims {
  /** For each file that is not written yet, what removes its marker. */
  readonly #markers = new Map<string, () => void>();
  readonly #startedAt: number;
  #endedAt = Infinity;

  constructor(private readonly trainer: TrainerView) {
    // A subclass that replaces `teardown` never ends its claims.
    for (const other of active) if (other.#isAbandoned()) other.end();
    this.#startedAt = clock++;
    active.add(this);
  }

  /**
   * Claims a name that nobody holds and that no file has, and says whether it could. A file that was written no
   * later than `replacesUntil` does not count.
   */
  async claimNew(file: string, replacesUntil?: number): Promise<boolean> {
    if (this.#holderOf(file)) return false;
    holders.set(file, this);
    const isTaken = async (): Promise<boolean> => {
      const stored = new StoredCheckpoints(this.trainer.strategy.checkpointIo);
      if (replacesUntil === undefined) return stored.exists(file);
      return Math.floor((await stored.timeOf(file)) ?? -Infinity) > replacesUntil;
    };
    if (!(await isTaken())) {
      if (isUrl(file)) return true;
      await removeAbandoned(path.dirname(file));
      // The file is looked for again, as another process may have written it and taken its marker away meanwhile.
      if (this.#mark(file) && !(await isTaken())) return true;
    }
    this.release(file);
    return false;
  }

  /** Claims a file in order to replace or remove it, and says whether it could. */
  claimExisting(file: string): boolean {
    if ((this.#holderOf(file) ?? this) !== this) return false;
    holders.set(file, this);
    return true;
  }

  /** The file is stored, and so needs no marker. */
  markWritten(file: string): void {
    this.#markers.get(file)?.();
    this.#markers.delete(file);
  }

  /** Gives up one name. */
  release(file: string): void {
    this.markWritten(file);
    if (holders.get(file) === this) holders.delete(file);
  }

  /** The run has ended. */
  end(): void {
    for (const file of this.#markers.keys()) this.markWritten(file);
    active.delete(this);
    this.#endedAt = clock++;
    const earliest = Math.min(...Array.from(active, (other) => other.#startedAt));
    for (const [file, holder] of holders) if (holder.#endedAt < earliest) holders.delete(file);
  }

  #isAbandoned(): boolean {
    const { status, stage } = this.trainer.state;
    return status !== 'running' && stage === undefined && this.#markers.size === 0;
  }

  #holderOf(file: string): NameClaims | undefined {
    const holder = holders.get(file);
    return holder && holder.#endedAt > this.#startedAt ? holder : undefined;
  }

  /** Each claimant leaves its marker and then looks for another's, so at most one of them finds none. */
  #mark(file: string): boolean {
    const folder = path.dirname(file);
    const tag = createHash('sha256').update(path.basename(file)).digest('hex').slice(0, 16);
    const marker = temporaryFile(folder, tag);
    try {
      const isNewFolder = makeFolder(folder);
      writeFileSync(marker, '');
      this.#markers.set(file, () => {
        rmSync(marker, { force: true });
        if (isNewFolder) removeIfEmpty(folder);
      });
      return readdirSync(folder).filter((name) => name.endsWith(endingOf(tag))).length <= 1;
    } catch {
      // Either the CheckpointIO stores elsewhere, or its save will report why the folder cannot be written.
      return true;
    }
  }
}

/**
 * Saves a checkpoint as `<stem>.ckpt`, and gives its path. It replaces a file from before the run began, at `startedAt`.
 * One that another run has written since stays, and this one gets a version.
 */
export async function saveUnderFixedName(
  trainer: TrainerView,
  stem: string,
  startedAt: number,
): Promise<string> {
  const { strategy, isGlobalZero, ckptPath = '' } = trainer;
  const claims = new NameClaims(trainer);
  const resumedVersion = ckptPath.startsWith(stem) && /^-v\d+\.ckpt$/.test(ckptPath.slice(stem.length));
  let file = resumedVersion ? ckptPath : `${stem}.ckpt`;
  try {
    let version = 0;
    while (isGlobalZero && !(await claims.claimNew(file, version === 0 ? startedAt : undefined)))
      file = `${stem}-v${++version}.ckpt`;
    file = await strategy.broadcast(file);
    await trainer.saveCheckpoint(file);
    await strategy.flushCheckpoints();
    return file;
  } finally {
    claims.end();
  }
}

/** A `CheckpointIO` that stores elsewhere has no use for the folder that a marker needed. */
function removeIfEmpty(folder: string): void {
  try {
    rmdirSync(folder);
  } catch {
    // It holds the checkpoint.
  }
}
