// Starts a run from a checkpoint, ours or Lightning's: first the weights, then once optimizers exist the rest.
import { MisconfigurationError } from '../../common/errors';
import type { Checkpoint, State } from '../../core';
import { checkCheckpoint, otherModelError } from '../../core/checkpoint';
import type { Context } from '../context';
import { Progress } from '../progress';
import { wait, type Task } from '../task';
import { readLoops } from './lightning-loops';
import type { RankState } from './rank-state';
import { FORMAT, type OwnState } from './save';

/** A checkpoint, with the call and the path that errors about it name. */
export interface Loaded {
  call: string;
  path: string;
  checkpoint: Checkpoint;
}

/** Reads the first of `paths` that has what `resumes` needs, and checks it before anything is changed. */
export function* readCheckpoint(
  context: Context,
  call: string,
  [path, ...older]: readonly string[],
  resumes: boolean,
): Task<Loaded> {
  const checkpoint = checkCheckpoint(call, path, yield* wait(context.strategy.loadCheckpoint(path)));
  if (resumes && !checkpoint.optimizer_states) {
    if (older.length > 0) return yield* readCheckpoint(context, call, older, resumes);
    throw new MisconfigurationError(
      `${call}: '${path}' holds only weights, so training cannot resume from it. ` +
        'Build the model with loadFromCheckpoint, and call fit without ckptPath.',
    );
  }
  if (resumes && Number(checkpoint.fulmen?.format) > FORMAT) {
    throw new MisconfigurationError(
      `${call}: '${path}' was written by a later version of Fulmen. Upgrade to resume it.`,
    );
  }
  return { call, path, checkpoint };
}

/** Loads the state of the module, the data module and the callbacks, but with `keepsScores` not of those that rank. */
export function* restoreModules(
  context: Context,
  { call, path, checkpoint }: Loaded,
  keepsScores = false,
): Task {
  const { module, datamodule, strategy, hooks } = context;
  yield* hooks.callModule('onLoadCheckpoint', checkpoint);
  try {
    yield* wait(strategy.loadModelState(checkpoint.state_dict, module.strictLoading));
  } catch (error) {
    throw otherModelError(call, path, module.constructor.name, error);
  }
  const dataState = datamodule && checkpoint[datamodule.constructor.name];
  if (dataState) yield* hooks.callOn([datamodule], 'loadStateDict', [dataState]);
  yield* hooks.callOn(hooks.callbacks, 'onLoadCheckpoint', [checkpoint]);
  for (const callback of hooks.callbacks) {
    if (keepsScores && (callback.role === 'checkpoint' || callback.role === 'monitor')) continue;
    const state = checkpoint.callbacks?.[callback.stateKey];
    if (state) yield* hooks.callOn([callback], 'loadStateDict', [state]);
  }
}

/** Loads the counters. An epoch has `length` batches. */
export function restoreProgress(context: Context, { checkpoint }: Loaded, length: number): void {
  const own = checkpoint.fulmen as OwnState | undefined;
  context.progress = own ? Object.assign(new Progress(), own.progress) : readLoops(checkpoint, length);
}

/** Loads the optimizers, the schedulers and the precision plugin, and sets aside this rank's own state. */
export function* restoreTraining(context: Context, { call, path, checkpoint }: Loaded): Task {
  const { strategy, schedulers, optimizers = [] } = context;
  const { optimizer_states: optimizerStates = [], lr_schedulers: schedulerStates = [] } = checkpoint;
  if (optimizerStates.length !== optimizers.length) {
    throw new MisconfigurationError(
      `${call}: '${path}' holds ${optimizerStates.length} optimizers, but configureOptimizers returned ` +
        `${optimizers.length}. To take only its weights, use loadFromCheckpoint and no ckptPath.`,
    );
  }
  for (const [i, optimizer] of optimizers.entries())
    yield* wait(strategy.loadOptimizerState(optimizer, optimizerStates[i]));
  schedulerStates.forEach((state, i) => schedulers.at(i)?.scheduler.loadStateDict(state));
  const precisionState = checkpoint[strategy.precisionPlugin.stateKey];
  if (precisionState) strategy.precisionPlugin.loadStateDict(precisionState as State);

  const ranks = (checkpoint.fulmen as OwnState | undefined)?.ranks;
  context.pausedAt = ranks && ownRankState(context, ranks);
}

/** With another number of processes the epoch goes on from the same sample, but an open window is lost. */
function ownRankState({ strategy, progress }: Context, ranks: RankState[]): RankState {
  const state = ranks[strategy.globalRank % ranks.length];
  if (ranks.length === strategy.worldSize) return state;
  progress.batches = Math.floor((progress.batches * ranks.length) / strategy.worldSize);
  return { ...state, windows: [], logbook: { ...state.logbook, epoch: { series: [], metrics: {} } } };
}
