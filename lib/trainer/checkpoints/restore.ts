// Starts a run from a checkpoint, ours or Lightning's: first the weights, then once optimizers exist the rest.
import { MisconfigurationError } from '../../common/errors';
import { faultIn } from '../../common/layout';
import { drive, wait, type Task } from '../../common/task';
import type { Checkpoint, State } from '../../core';
import { callbackState, checkCheckpoint, otherModelError } from '../../core/checkpoint';
import { FileFormatError } from '../../serialization';
import type { Strategy } from '../../strategies';
import { watchesMetrics, type Hooks } from '../hooks';
import type { OptimizerSet } from '../optimization/configure';
import type { FitHistory } from '../state/history';
import { Progress } from '../state/progress';
import type { RankState, ResumePoint } from '../state/resume-point';
import { checkpointLayout } from './layout';
import { readLoops } from './lightning-loops';
import { hpcCheckpoints } from './hpc';
import { rewound } from './rewind';
import { FORMAT, type OwnState } from './save';

/** A checkpoint, with the call and the path that errors about it name. */
export interface Loaded {
  call: string;
  path: string;
  checkpoint: Checkpoint;
}

/** Reads checkpoints into one run. */
export class CheckpointReader {
  constructor(
    private readonly hooks: Hooks,
    private readonly strategy: Strategy,
    private readonly history: FitHistory,
  ) {}

  /** Reads the first of `paths` that has what `resumes` needs, and checks it before anything is changed. */
  *read(call: string, [path, ...older]: readonly string[], resumes: boolean): Task<Loaded> {
    const checkpoint = checkCheckpoint(call, path, yield* wait(this.strategy.loadCheckpoint(path)));
    if (resumes && !checkpoint.optimizer_states) {
      if (older.length > 0) return yield* this.read(call, older, resumes);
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
    const fault = resumes && faultIn(checkpoint, checkpointLayout);
    if (fault) {
      throw new FileFormatError(
        `${call}: training cannot resume from '${path}', in which ${fault}. loadFromCheckpoint takes only its weights.`,
      );
    }
    return { call, path, checkpoint: resumes ? rewound(checkpoint) : checkpoint };
  }

  /** Loads the state of the module, the data module and the callbacks. With `keepsScores`, monitors and checkpoints keep theirs. */
  *restoreModules({ call, path, checkpoint }: Loaded, keepsScores = false): Task {
    const { hooks, strategy } = this;
    const { module, datamodule } = hooks;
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
      if (keepsScores && watchesMetrics(callback)) continue;
      const state = callbackState(checkpoint, callback);
      if (state) yield* hooks.callOn([callback], 'loadStateDict', [state]);
    }
  }

  /** Loads the optimizers, the schedulers and the precision plugin. */
  *restoreOptimizers({ call, path, checkpoint }: Loaded, { optimizers, schedulers }: OptimizerSet): Task {
    const { strategy } = this;
    const { optimizer_states: optimizerStates = [], lr_schedulers: schedulerStates = [] } = checkpoint;
    // It was written before `configureOptimizers` had run.
    if (optimizerStates.length === 0 && checkpoint.global_step === 0) return;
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
  }

  /** Where the checkpoint's run stood, for this number of ranks. An epoch has `length` batches. */
  resumePoint({ checkpoint }: Loaded, length: number): ResumePoint {
    const own = checkpoint.fulmen as OwnState | undefined;
    if (!own) return { progress: readLoops(checkpoint, length), ranks: [] };
    const point = { progress: new Progress(own.progress), ranks: own.ranks };
    return own.ranks.length === this.strategy.worldSize ? point : resized(point, this.strategy.worldSize);
  }

  /** Restores the last checkpoint that `hpcSave` wrote in `folder` into the present module and optimizers. */
  hpcLoad(folder: string, length: number): Promise<void> {
    return drive(this.#hpcLoad(folder, length));
  }

  *#hpcLoad(folder: string, length: number): Task {
    const call = 'Trainer.hpcLoad';
    const { history } = this;
    const { last } = yield* wait(hpcCheckpoints(folder, this.strategy));
    if (!last)
      throw new MisconfigurationError(`${call}: '${folder}' holds no hpc_ckpt_<n>.ckpt. Call hpcSave first.`);
    const loaded = yield* this.read(call, [last], true);
    yield* this.restoreModules(loaded);
    history.moveTo(this.resumePoint(loaded, length));
    if (history.optimizers) yield* this.restoreOptimizers(loaded, history.optimizers);
  }
}

/** With another number of processes the epoch goes on from the same sample, but an open window is lost. */
function resized(
  { progress, ranks }: { progress: Progress; ranks: RankState[] },
  worldSize: number,
): ResumePoint {
  progress.batches = Math.floor((progress.batches * ranks.length) / worldSize);
  const shared = ranks.map(({ windows, outputs, round, logbook, ...state }) => ({
    ...state,
    round: round && { ...round, batch: undefined },
    logbook: { ...logbook, epoch: { series: [], metrics: {} } },
  }));
  return { progress, ranks: Array.from({ length: worldSize }, (_, rank) => shared[rank % shared.length]) };
}
