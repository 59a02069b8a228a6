// Assembles and writes a checkpoint. Every rank takes part, and rank 0 writes.
import { nameArguments } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { drive, wait, type Task } from '../../common/task';
import { describe, isArray, isPlainObject } from '../../common/values';
import { warn, warnOnce } from '../../common/warn';
import type { Checkpoint, CheckpointCallback, State, TrainerState } from '../../core';
import { keptHparams, savableHparams } from '../../core/hyperparameters';
import type { Strategy } from '../../strategies';
import type { Hooks } from '../hooks';
import type { RunRandom } from '../run-random';
import type { FitHistory } from '../state/history';
import type { RankState, ResumePoint } from '../state/resume-point';
import type { RunObserver } from '../state/setup';
import { writeLoops } from './lightning-loops';
import { hpcCheckpoints } from './hpc';
import type { Recorder } from './recorder';
import type { SaveQueue } from './save-queue';

/** The version of Lightning whose layout this is. Lightning migrates a checkpoint by it. */
const LIGHTNING_VERSION = '2.6.0';

/** The version of what is under the key `fulmen`. */
export const FORMAT = 2;

/** What is under the key `fulmen`. */
export interface OwnState extends State, ResumePoint {
  format: number;
  ranks: RankState[];
}

interface WriterParts {
  hooks: Hooks;
  strategy: Strategy;
  history: Readonly<FitHistory>;
  recorder: Recorder;
  saves: SaveQueue;
  random: Pick<RunRandom, 'isInside'>;
  state: Readonly<TrainerState>;
  observer: RunObserver | undefined;
}

const warned = new WeakSet<object>();

/** Writes the checkpoints of one run. */
export class CheckpointWriter {
  /** The checkpoint that `fit` is in the middle of loading. Until it has, that is the run's state. */
  loading: Checkpoint | undefined;

  constructor(private readonly parts: WriterParts) {}

  /**
   * Writes the run's present state to `path`. A `CheckpointIO` that writes in the background is waited for if
   * `isUrgent`: by default where no run's end will do so, and where an observer is about to hear of the file.
   */
  async save(
    path: string,
    options: { weightsOnly?: boolean | null } | boolean | null = {},
    isUrgent = this.parts.state.status !== 'running' || this.parts.observer !== undefined,
  ): Promise<void> {
    const call = 'Trainer.saveCheckpoint';
    const { hooks, strategy, state, saves, random } = this.parts;
    const { weightsOnly = false } = nameArguments<{ weightsOnly?: boolean }>(
      call,
      [options],
      ['weightsOnly'],
    );
    if (typeof path !== 'string' || path === '')
      throw new MisconfigurationError(`${call}: expected a path, received ${describe(path)}.`);
    const write = (): Promise<void> => this.#write(path, weightsOnly, isUrgent);
    if (state.status !== 'running' || random.isInside) return saves.add(write);

    // The caller is beside the run, as a timer or a request handler is.
    if (strategy.worldSize > 1)
      await new Promise<void>((settle) => saves.requests.push({ path, weightsOnly, settle }));
    else await (hooks.current ? saves.addAfterHook(write) : saves.add(write));
    await strategy.flushCheckpoints();
  }

  /** Whether code beside the run waits for a save, in which the other ranks have to take part. */
  get hasRequests(): boolean {
    return this.parts.saves.requests.length > 0;
  }

  /** Writes what any rank has been asked for. Every rank must be here. */
  *serveRequests(): Task {
    const { strategy, saves, observer } = this.parts;
    const own = saves.requests.slice();
    const all = yield* wait(
      strategy.allGatherObject(own.map(({ path, weightsOnly }) => [path, weightsOnly] as const)),
    );
    saves.requests.splice(0, own.length);
    for (const [path, weightsOnly] of new Map(all.flat())) {
      const saved = saves.add(() => this.#write(path, weightsOnly, observer !== undefined));
      for (const request of own) if (request.path === path) request.settle(saved);
      // A failure is the caller's to handle, and training goes on.
      yield saved.catch(() => undefined);
    }
  }

  /** The run has ended. What is still asked for is written as any save after a run is. */
  releaseRequests(): void {
    const { saves } = this.parts;
    for (const { path, weightsOnly, settle } of saves.requests.splice(0))
      settle(saves.add(() => this.#write(path, weightsOnly, true)));
  }

  async #write(path: string, weightsOnly: boolean, isUrgent: boolean): Promise<void> {
    const { strategy, observer } = this.parts;
    const checkpoint = await drive(this.assemble(weightsOnly));
    await strategy.waitForDevices();
    try {
      await strategy.saveCheckpoint(checkpoint, path);
      if (isUrgent) await strategy.flushCheckpoints();
    } finally {
      // The other ranks wait here also when rank 0's write has failed, since its caller may go on.
      await strategy.barrier('saveCheckpoint');
    }
    observer?.saved(path, weightsOnly);
  }

  /** Saves the next of the numbered checkpoints through which a SLURM job outlives a requeue, and gives its path. */
  async hpcSave(folder: string): Promise<string> {
    const path = await this.parts.strategy.broadcast(
      (await hpcCheckpoints(folder, this.parts.strategy)).next,
    );
    await this.save(path, {}, true);
    return path;
  }

  /** The checkpoint of the run's present state. Its tensors share memory with the model. */
  *assemble(weightsOnly: boolean): Task<Checkpoint> {
    const { hooks, strategy, history } = this.parts;
    const { module, datamodule } = hooks;
    if (this.loading && !weightsOnly) return this.loading;
    const checkpoint: Checkpoint = {
      epoch: history.progress.currentEpoch,
      global_step: history.progress.globalStep,
      'pytorch-lightning_version': LIGHTNING_VERSION,
      state_dict: yield* wait(strategy.modelState()),
      loops: writeLoops(history.progress, module.automaticOptimization),
    };
    if (!weightsOnly) yield* this.#addTrainingState(checkpoint);
    for (const callback of hooks.callbacks as readonly CheckpointCallback[])
      callback.amendCheckpoint?.(checkpoint);
    addHparams(checkpoint, '', module);
    if (datamodule) {
      addHparams(checkpoint, 'datamodule_', datamodule);
      addUnlessEmpty(checkpoint, datamodule.constructor.name, yield* hooks.callOn([datamodule], 'stateDict'));
    }
    yield* hooks.callOn(weightsOnly ? [module] : hooks.owners, 'onSaveCheckpoint', [checkpoint]);
    return checkpoint;
  }

  *#addTrainingState(checkpoint: Checkpoint): Task {
    const { hooks, strategy, history, recorder } = this.parts;
    const { optimizers = [], schedulers = [] } = history.optimizers ?? {};
    checkpoint.callbacks = {};
    for (const callback of hooks.callbacks)
      addUnlessEmpty(checkpoint.callbacks, callback.stateKey, yield* hooks.callOn([callback], 'stateDict'));
    checkpoint.optimizer_states = [];
    for (const optimizer of optimizers)
      checkpoint.optimizer_states.push(yield* wait(strategy.optimizerState(optimizer)));
    checkpoint.lr_schedulers = schedulers.map(({ scheduler }) => ({ ...scheduler.stateDict() }));
    addUnlessEmpty(checkpoint, strategy.precisionPlugin.stateKey, strategy.precisionPlugin.stateDict());
    checkpoint.fulmen = { format: FORMAT, ...(yield* recorder.gather()) };
    recorder.addRewind(checkpoint);
  }
}

function addHparams(checkpoint: Checkpoint, prefix: string, owner: { hparams: object }): void {
  if (Object.keys(owner.hparams).length === 0) return;
  const { saved, dropped } = savableHparams(keptHparams(owner));
  checkpoint[`${prefix}hparams_name`] = 'kwargs';
  checkpoint[`${prefix}hyper_parameters`] = saved;
  if (dropped.length === 0 || warned.has(owner)) return;
  warned.add(owner);
  warn(
    `Checkpoints leave out the hyperparameters ${describe(dropped)}, which are not plain data. Pass them to loadFromCheckpoint.`,
  );
}

function addUnlessEmpty(target: State, key: string, state: unknown): void {
  if (Object.keys(state ?? {}).length > 0) target[key] = state;
  else if (state != null && !isPlainObject(state) && !isArray(state))
    warnOnce(`${key}.stateDict must return a plain object. What it returned is left out of the checkpoint.`);
}
