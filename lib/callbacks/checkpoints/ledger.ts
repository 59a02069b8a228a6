// Which checkpoints a ModelCheckpoint keeps. A ledger is never changed, so a save that fails leaves the old one.
import type { State } from '../../core';
import { isBetter, loadScore, saveScore, worstScore, type MonitorMode } from '../monitoring';

/** The files that are kept. A path is empty until there is such a file. */
export interface Ledger {
  /** The score of each ranked file, oldest first. */
  readonly bestKModels: Readonly<Record<string, number>>;
  readonly bestModelPath: string;
  /** The worst of the ranked files, once there are as many as are to be kept. */
  readonly kthBestModelPath: string;
  readonly lastModelPath: string;
  /** The score of the file that was ranked last. */
  readonly currentScore?: number;
  /** The file that was written last, and at which step. */
  readonly savedPath: string;
  readonly savedStep: number;
}

/** The ledger before any save. */
export const EMPTY: Ledger = {
  bestKModels: {},
  bestModelPath: '',
  kthBestModelPath: '',
  lastModelPath: '',
  savedPath: '',
  savedStep: 0,
};

/** The path with the best score; among equals, the oldest. */
export function bestOf(scores: Ledger['bestKModels'], mode: MonitorMode): string {
  return Object.keys(scores).reduce((best, file) =>
    isBetter(mode, scores[file], scores[best]) ? file : best,
  );
}

/** The file that must go before another can be among the best `k`, or `''` if there is room. */
export function weakest({ bestKModels }: Ledger, k: number, mode: MonitorMode): string {
  const isFull = k > 0 && Object.keys(bestKModels).length >= k;
  return isFull ? bestOf(bestKModels, mode === 'min' ? 'max' : 'min') : '';
}

/** `ledger` with `file` among the best `k`, in the weakest one's place if need be. NaN ranks last. */
export function ranked(ledger: Ledger, file: string, score: number, k: number, mode: MonitorMode): Ledger {
  const currentScore = Number.isNaN(score) ? worstScore(mode) : score;
  const { [weakest(ledger, k, mode)]: _dropped, ...others } = ledger.bestKModels;
  const bestKModels = { ...others, [file]: currentScore };
  const next = { ...ledger, bestKModels, currentScore, bestModelPath: bestOf(bestKModels, mode) };
  return { ...next, kthBestModelPath: weakest(next, k === -1 ? 1 : k, mode) };
}

/** The ledger under Lightning's keys. */
export function writeLedger(ledger: Ledger, mode: MonitorMode): State {
  const scores = ledger.bestKModels;
  return {
    best_model_score: saveScore(scores[ledger.bestModelPath]),
    best_model_path: ledger.bestModelPath,
    current_score: saveScore(ledger.currentScore),
    best_k_models: Object.fromEntries(Object.keys(scores).map((file) => [file, saveScore(scores[file])])),
    kth_best_model_path: ledger.kthBestModelPath,
    kth_value: saveScore(scores[ledger.kthBestModelPath] ?? worstScore(mode)),
    last_model_path: ledger.lastModelPath,
    last_checkpoint_saved: ledger.savedPath,
    last_global_step_saved: ledger.savedStep,
  };
}

/** The reverse of {@link writeLedger}. Lightning's own state lacks the last two keys. */
export function readLedger(state: State): Ledger {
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
  };
}
