// Writes a ModelCheckpoint's files during one run, in an order that loses nothing: a name is claimed, the file is
// written, the ranking that names it is shown, and only then is the file that it replaces removed.
import type { TrainerView } from '../../core';
import { nameBelow, resolveLocation } from '../../storage';
import { NameClaims } from './claims';
import { relink, unlinkIfLink } from './files';
import { filesOf, resumed, type Ranking } from './ranking';

/** A callback's two rankings. They differ while a `CheckpointIO` writes in the background. */
export interface Rankings {
  /** With every save that has been started. Decisions use it, and checkpoints record it. */
  planned: Ranking;
  /** With those that are stored. Users see this one. */
  stored: Ranking;
}

/** One save. */
export interface Save {
  /** The ranking with its files. */
  ranking: Ranking;
  /** The new checkpoint, or `''` if only the last one is written. */
  file: string;
  /** The files that it makes needless. */
  replaced: readonly string[];
  /** Only files in this folder may be removed, since paths also come from checkpoints. */
  folder: string;
  saveLast: boolean | 'link' | null;
  weightsOnly: boolean;
}

/** Every rank makes the same calls, and rank 0 works on the files. */
export class Saver {
  /** Files from a later step than the one that the run resumed at. They stay, unless it saves the same again. */
  readonly spared = new Set<string>();
  /** Whether the checkpoint that the Trainer is assembling is one of this saver's. */
  isWriting = false;
  readonly #claims: NameClaims;
  /** The ranked files of the stopped run that this one goes on from. */
  #stoppedRunsFiles: string[] = [];
  /** Resolves, and never rejects, once all background saves have ended. */
  #pending: Promise<unknown> = Promise.resolve();
  /** The error of a background save, and the revision of the ranking that it was to store. */
  #failure: { error: unknown; revision: number } | undefined;

  constructor(
    readonly trainer: TrainerView,
    readonly rankings: Rankings,
  ) {
    this.#claims = new NameClaims(trainer);
  }

  /** If training goes on, the ranking loses what only a stopped run has scored. */
  undoStop(): void {
    const { planned } = this.rankings;
    if (!planned.beforeStop) return;
    const { shouldStop, globalStep, maxSteps, strategy } = this.trainer;
    const isOver = shouldStop || (maxSteps >= 0 && globalStep >= maxSteps);
    if (strategy.reduceBooleanDecision(isOver, false)) return;
    this.#stoppedRunsFiles = Object.keys(planned.bestKModels);
    this.rankings.planned = this.rankings.stored = resumed(planned);
  }

  /** Removes the files in `folder` that {@link undoStop} took out of the ranking. */
  removeUndone(folder: string): Promise<void> {
    return this.#remove({ replaced: this.#stoppedRunsFiles.splice(0), folder });
  }

  /** The first of `nameOf(0)`, `nameOf(1)`, … that is unused or is `replaceable`, and that no other run holds. */
  async claimName(nameOf: (attempt: number) => string, replaceable: string): Promise<string> {
    const isFree = async (file: string): Promise<boolean> =>
      file === replaceable
        ? this.#claims.claimExisting(file)
        : !filesOf(this.rankings.planned).includes(file) && this.#claims.claimNew(file);
    let attempt = 0;
    while (this.trainer.isGlobalZero && !(await isFree(nameOf(attempt)))) attempt++;
    return this.trainer.strategy.broadcast(nameOf(attempt));
  }

  /** Writes the new checkpoint and the last one, both of which record the new ranking. */
  async write(save: Save): Promise<void> {
    const { trainer, rankings } = this;
    const { ranking, file, weightsOnly } = save;
    const last = save.saveLast && ranking.lastModelPath !== file ? ranking.lastModelPath : '';
    if (this.#failure) await this.finish();
    const { lastModelPath } = rankings.planned;
    rankings.planned = ranking;
    this.isWriting = true;
    try {
      if (file) await trainer.saveCheckpoint(file, { weightsOnly });
      if (save.saveLast === 'link') await trainer.strategy.flushCheckpoints();
      if (file && last)
        await this.#whenStored({ ...save, ranking: { ...ranking, lastModelPath }, replaced: [] });
      if (last && !(await this.#linkLast(save))) {
        if (trainer.isGlobalZero) await unlinkIfLink(last);
        await trainer.saveCheckpoint(last, { weightsOnly });
      }
    } catch (error) {
      await this.#rollBack();
      throw error;
    } finally {
      this.isWriting = false;
    }
    await this.#whenStored(save);
  }

  /** Waits for the saves in the background, and throws if one failed. */
  async finish(): Promise<void> {
    await this.#pending;
    if (!this.#failure) return;
    const { error } = this.#failure;
    await this.#rollBack();
    // The CheckpointIO reports its own failure only once, and should not do so again as the run ends.
    await this.trainer.strategy.flushCheckpoints();
    throw error;
  }

  /** The run ends. A failure in the background is thrown, unless the run has failed already. */
  async close(): Promise<void> {
    try {
      await (this.trainer.interrupted ? this.#rollBack() : this.finish());
    } finally {
      this.#claims.end();
    }
  }

  async #rollBack(): Promise<void> {
    await this.#pending;
    this.rankings.planned = this.rankings.stored;
    this.#failure = undefined;
  }

  /** Shows the ranking of `save`, and removes what it replaced, once all that was saved so far is stored. */
  async #whenStored(save: Save): Promise<void> {
    const { checkpointIo } = this.trainer.strategy;
    const inOrder = this.trainer.isGlobalZero ? checkpointIo.whenStored?.() : undefined;
    if (!this.trainer.isGlobalZero || !checkpointIo.flush) {
      this.#show(save);
      return this.#remove(save);
    }
    const { revision } = save.ranking;
    const stored = (inOrder ?? Promise.resolve(checkpointIo.flush())).then(() => {
      if (this.#failure && this.#failure.revision <= revision) return;
      this.#show(save);
      if (!inOrder) return this.#remove(save);
    });
    const ended = stored.catch((error: unknown) => void (this.#failure ??= { error, revision }));
    this.#pending = Promise.all([this.#pending, ended]).then(() => undefined);
    if (inOrder) await this.#remove(save);
  }

  #show({ ranking, file }: Save): void {
    if (ranking.revision >= this.rankings.stored.revision) this.rankings.stored = ranking;
    for (const written of [file, ranking.lastModelPath]) this.#claims.markWritten(written);
  }

  async #remove({ replaced, folder }: Pick<Save, 'replaced' | 'folder'>): Promise<void> {
    const { strategy, ckptPath } = this.trainer;
    for (const file of replaced) {
      if (!file || !nameBelow(folder, file) || this.spared.has(file)) continue;
      const isResumed = ckptPath !== undefined && resolveLocation(ckptPath) === resolveLocation(file);
      if (isResumed || filesOf(this.rankings.planned).includes(file)) continue;
      if (this.#claims.claimExisting(file)) await strategy.removeCheckpoint(file);
      this.#claims.release(file);
    }
  }

  /** Makes the last checkpoint a link, if that was asked for and can be done. */
  async #linkLast({ saveLast, ranking: { savedPath, lastModelPath } }: Save): Promise<boolean> {
    const { strategy, isGlobalZero } = this.trainer;
    if (saveLast !== 'link' || !savedPath) return false;
    return strategy.broadcast(isGlobalZero && (await relink(savedPath, lastModelPath)));
  }
}
