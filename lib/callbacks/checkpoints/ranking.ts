// Which checkpoints a ModelCheckpoint keeps. A ranking is never changed, so a save that fails leaves the old one.
import type { State } from '../../core';
import { isBetter, loadScore, saveScore, worstScore, type MonitorMode } from '../monitoring';

/** The files that are kept. A path is empty until there is such a file. */
export interface Ranking {
  /** The score of each ranked file, oldest first. */
  readonly bestKModels: Readonly<Record<string, number>>;
  readonly bestModelPath: string;
  /** The worst of the ranked files, once there are as many as are to be kept. */
  readonly kthBestModelPath: string;
  readonly lastModelPath: string;
  /** The score of the file that was ranked last. */
  readonly currentScore?: number;
  /** The file that was written last, not counting that of `saveLast`. */
  readonly savedPath: string;
  /** The step of the latest save of any file. */
  readonly savedStep: number;
  /** The step at which each file was saved. Lightning does not record it. */
  readonly steps: Readonly<Record<string, number>>;
  /** Counts the saves, so that the later of two rankings can be told. */
  readonly revision: number;
  /** The ranking before a stopping run saved a checkpoint that an unbroken run would not have saved. */
  readonly beforeStop?: Ranking;
}

/** How many files are kept, with -1 for all, and which scores are better. */
export interface RankingRule {
  saveTopK: number;
  mode: MonitorMode;
}

/** The ranking before any save. */
export const EMPTY: Ranking = {
  bestKModels: {},
  bestModelPath: '',
  kthBestModelPath: '',
  lastModelPath: '',
  savedPath: '',
  savedStep: 0,
  steps: {},
  revision: 0,
};

/** Every file that `ranking` keeps. */
export function filesOf(ranking: Ranking): string[] {
  const { bestKModels, bestModelPath, savedPath, lastModelPath, beforeStop } = ranking;
  const ranked = Object.keys({ ...beforeStop?.bestKModels, ...bestKModels });
  return [...new Set([...ranked, bestModelPath, savedPath, lastModelPath])].filter(Boolean);
}

/** The path with the best score; among equals, the oldest. */
function bestOf(scores: Ranking['bestKModels'], mode: MonitorMode): string {
  const [first = '', ...others] = Object.keys(scores);
  return others.reduce((best, file) => (isBetter(mode, scores[file], scores[best]) ? file : best), first);
}

/** The file that must go before another can be among the best, or `''` if there is room. */
export function weakest(
  { bestKModels }: Pick<Ranking, 'bestKModels'>,
  { saveTopK, mode }: RankingRule,
): string {
  const isFull = saveTopK > 0 && Object.keys(bestKModels).length >= saveTopK;
  return isFull ? bestOf(bestKModels, mode === 'min' ? 'max' : 'min') : '';
}

function withScores(
  ranking: Ranking,
  bestKModels: Ranking['bestKModels'],
  { saveTopK, mode }: RankingRule,
): Ranking {
  const kthBestModelPath = weakest({ bestKModels }, { saveTopK: Math.abs(saveTopK), mode });
  return { ...ranking, bestKModels, bestModelPath: bestOf(bestKModels, mode), kthBestModelPath };
}

/** `ranking` with `file` among the best, in the weakest one's place if need be. */
export function ranked(ranking: Ranking, file: string, score: number, rule: RankingRule): Ranking {
  const { [weakest(ranking, rule)]: _dropped, ...others } = ranking.bestKModels;
  return withScores({ ...ranking, currentScore: score }, { ...others, [file]: score }, rule);
}

/** `ranking` after a save at `step` of `file`, or with `''` of the last checkpoint alone. */
export function saved(ranking: Ranking, file: string, step: number): Ranking {
  const next = { ...ranking, savedPath: file || ranking.savedPath, savedStep: step };
  const steps = Object.entries({ ...ranking.steps, [file]: step });
  const kept = new Set(filesOf(next));
  return {
    ...next,
    steps: Object.fromEntries(steps.filter(([path]) => kept.has(path))),
    revision: ranking.revision + 1,
  };
}

/** `ranking` as it would be had training not stopped, so the step of the stop may be saved again. */
export function resumed(ranking: Ranking): Ranking {
  const { beforeStop, lastModelPath, revision } = ranking;
  return beforeStop ? { ...beforeStop, lastModelPath, revision } : ranking;
}

/** `ranking` less the `missing` files. */
export function without(ranking: Ranking, missing: ReadonlySet<string>, rule: RankingRule): Ranking {
  const kept = (file: string): string => (missing.has(file) ? '' : file);
  const scores = Object.entries(ranking.bestKModels).filter(([file]) => kept(file));
  const next = withScores(ranking, Object.fromEntries(scores), rule);
  return {
    ...next,
    bestModelPath: kept(ranking.bestModelPath) || next.bestModelPath,
    lastModelPath: kept(ranking.lastModelPath),
    savedPath: kept(ranking.savedPath),
    beforeStop: ranking.beforeStop && without(ranking.beforeStop, missing, rule),
  };
}

/** The ranking under Lightning's keys. */
export function writeRanking(ranking: Ranking, mode: MonitorMode): State {
  const scores = ranking.bestKModels;
  return {
    best_model_score: saveScore(scores[ranking.bestModelPath]),
    best_model_path: ranking.bestModelPath,
    current_score: saveScore(ranking.currentScore),
    best_k_models: Object.fromEntries(Object.keys(scores).map((file) => [file, saveScore(scores[file])])),
    kth_best_model_path: ranking.kthBestModelPath,
    kth_value: saveScore(scores[ranking.kthBestModelPath] ?? worstScore(mode)),
    last_model_path: ranking.lastModelPath,
    last_checkpoint_saved: ranking.savedPath,
    last_global_step_saved: ranking.savedStep,
  };
}

/** {@link writeRanking} with the fields for which Lightning has no keys. */
export function writeWholeRanking(ranking: Ranking, mode: MonitorMode): State {
  const { steps, revision, beforeStop } = ranking;
  const before = beforeStop ? writeWholeRanking(beforeStop, mode) : null;
  return { ...writeRanking(ranking, mode), steps, revision, before_stop: before };
}

/** The reverse of both, and of Lightning's own state. */
export function readRanking(state: State): Ranking {
  const text = (value: unknown): string => (typeof value === 'string' ? value : '');
  const scores = Object.entries(state.best_k_models ?? {});
  return {
    bestKModels: Object.fromEntries(scores.map(([file, score]) => [file, loadScore(score) ?? NaN])),
    bestModelPath: text(state.best_model_path),
    kthBestModelPath: text(state.kth_best_model_path),
    lastModelPath: text(state.last_model_path),
    currentScore: loadScore(state.current_score),
    savedPath: text(state.last_checkpoint_saved),
    savedStep: Number(state.last_global_step_saved ?? 0),
    steps: { ...(state.steps as Ranking['steps'] | undefined) },
    revision: Number(state.revision ?? 0),
    beforeStop: state.before_stop ? readRanking(state.before_stop as State) : undefined,
  };
}
