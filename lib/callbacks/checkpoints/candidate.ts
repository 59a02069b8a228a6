// The present weights as a possible checkpoint: the name that it gets, its place in the ranking, and the older
// file that it replaces.
import type { Awaitable, Metrics } from '../../core';
import { isBetter, worstScore } from '../monitoring';
import type { Settings } from './options';
import { ranked, saved, weakest, type Ranking } from './ranking';
import type { Saver } from './saver';

/** The paths that a save may take. Each attempt after the first gives another version. */
export interface Names {
  folder: string;
  /** Whether the template has no fields, and so gives every checkpoint the same name. */
  isFixed: boolean;
  file(attempt: number): string;
  last(attempt: number): string;
}

/** One occasion to save. Each method also writes the last checkpoint, if `saveLast` asks for one. */
export class Candidate {
  readonly #ranking: Ranking;

  constructor(
    private readonly saver: Saver,
    private readonly settings: Settings,
    private readonly names: Names,
    readonly metrics: Metrics,
  ) {
    this.#ranking = saver.rankings.planned;
  }

  /** Writes nothing but the last checkpoint. */
  saveLastOnly(): Promise<void> {
    const ranking = this.#ranking;
    // A stopping run's save must not keep the resumed run from ranking a regular score of the same step.
    const isProvisional = this.saver.trainer.isWindingDown && Object.keys(ranking.bestKModels).length > 0;
    return this.#commit(isProvisional ? { ...ranking, beforeStop: ranking.beforeStop ?? ranking } : ranking);
  }

  /** Writes a file that is outside the ranking, and gives its path. */
  async saveUnranked(): Promise<string> {
    const file = await this.#claim('file', '');
    await this.#commit(this.#ranking, file);
    return file;
  }

  /** Writes the best checkpoint of a run in which none has a score. It may take the place of one of this step. */
  async saveAsOnlyBest(): Promise<void> {
    const file = await this.#claim('file', this.#ranking.savedPath);
    await this.#commit({ ...this.#ranking, bestModelPath: file }, file);
  }

  /** With no monitor, the newest checkpoint is the best. */
  async saveAsNewest(): Promise<void> {
    const previous = this.#ranking.bestModelPath;
    // A file from a later step of the run that this one resumes is replaced only where all saves have one name.
    const isSpared = this.saver.spared.has(previous) && !this.names.isFixed;
    const file = await this.#claim('file', isSpared ? '' : previous);
    const replaced = this.settings.saveTopK === 1 ? previous : '';
    await this.#commit({ ...this.#ranking, bestModelPath: file }, file, replaced);
  }

  /** Saves the weights if their `value` of the metric puts them among the best. NaN ranks last. */
  async saveIfAmongBest(value: number): Promise<void> {
    const { settings, saver } = this;
    const { trainer } = saver;
    const ranking = this.#ranking;
    const { bestKModels, steps } = ranking;
    const score = Number.isNaN(value) ? worstScore(settings.mode) : value;

    const atThisStep = Object.keys(steps).filter((file) => steps[file] === trainer.globalStep);
    // A resumed run comes again to the checkpoints that were ranked after the one that it started from.
    const same = atThisStep.find((file) => bestKModels[file] === score);
    if (same) {
      saver.spared.delete(same);
      return this.#commit({ ...ranking, currentScore: score });
    }
    const rival = weakest(ranking, settings);
    if (rival && !isBetter(settings.mode, score, bestKModels[rival])) {
      this.#report(`was not in the top ${settings.saveTopK}`);
      return this.saveLastOnly();
    }
    const replaced = rival || (atThisStep.find((file) => !Object.hasOwn(bestKModels, file)) ?? '');
    // A resumed run goes on with the file that a stopping run displaces, so only `enableVersionCounter: false`
    // lets the stopping run overwrite it.
    const file = await this.#claim('file', trainer.isWindingDown && rival ? '' : replaced);
    const isProvisional = trainer.isWindingDown && file !== replaced;
    const beforeStop = isProvisional ? (ranking.beforeStop ?? ranking) : undefined;
    const next = ranked({ ...ranking, beforeStop }, file, score, settings);
    await this.#commit(next, file, replaced);
    const best = next.bestKModels[next.bestModelPath];
    this.#report(`reached ${value.toFixed(5)} (best ${best.toFixed(5)}), saved as '${file}'`);
  }

  #report(outcome: string): void {
    const { verbose, monitor } = this.settings;
    const { epoch, step } = this.metrics;
    if (verbose) this.saver.trainer.print(`Epoch ${epoch}, global step ${step}: '${monitor}' ${outcome}.`);
  }

  /** The first version of the name that is unused, or is `replaceable`. */
  #claim(kind: 'file' | 'last', replaceable: string): Awaitable<string> {
    const nameOf = (attempt: number): string => this.names[kind](attempt);
    return this.settings.enableVersionCounter ? this.saver.claimName(nameOf, replaceable) : nameOf(0);
  }

  /** Writes `file`, if there is one, and the last checkpoint. Both record `next`. */
  async #commit(next: Ranking, file = '', replaced = ''): Promise<void> {
    const { saveLast, saveWeightsOnly: weightsOnly } = this.settings;
    const { globalStep } = this.saver.trainer;
    if (!file && !(saveLast && next.savedStep !== globalStep)) return;
    const earlierLast = saveLast ? next.lastModelPath : '';
    const lastModelPath = saveLast ? await this.#claim('last', earlierLast) : '';
    await this.saver.write({
      ranking: saved({ ...next, lastModelPath }, file, globalStep),
      file,
      replaced: [replaced, earlierLast],
      folder: this.names.folder,
      saveLast,
      weightsOnly,
    });
  }
}
