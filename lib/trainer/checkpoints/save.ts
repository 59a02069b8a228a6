// Assembles and writes a checkpoint. Every rank takes part, and rank 0 writes.
import { nameArguments } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import type { Checkpoint, State } from '../../core';
import { keptHparams, savableHparams } from '../../core/hyperparameters';
import type { Context } from '../context';
import type { Progress } from '../progress';
import { drive, wait, type Task } from '../task';
import { writeLoops } from './lightning-loops';
import { gatherRankStates, type RankState } from './rank-state';

/** The version of Lightning whose layout this is. Lightning migrates a checkpoint by it. */
const LIGHTNING_VERSION = '2.6.0';

/** The version of what is under the key `fulmen`. */
export const FORMAT = 1;

/** What is under the key `fulmen`. */
export interface OwnState extends State {
  format: number;
  progress: Partial<Progress>;
  ranks: RankState[];
}

const warned = new WeakSet<object>();

/**
 * Writes the run's present state to `path`. A `CheckpointIO` that writes in the background is waited for if
 * `isUrgent`: by default where no run's end will do so, and where an observer is about to hear of the file.
 */
export async function saveCheckpoint(
  context: Context,
  path: string,
  options: { weightsOnly?: boolean | null } | boolean | null = {},
  isUrgent = context.state.status !== 'running' || context.observer !== undefined,
): Promise<void> {
  const { weightsOnly = false } = nameArguments<{ weightsOnly?: boolean }>(
    'Trainer.saveCheckpoint',
    [options],
    ['weightsOnly'],
  );
  if (typeof path !== 'string' || path === '') {
    throw new MisconfigurationError(`Trainer.saveCheckpoint: expected a path, received ${describe(path)}.`);
  }
  // Leaves the caller's scope, which would free the tensors of a checkpoint that a CheckpointIO holds on to.
  await Promise.resolve();
  const checkpoint = await drive(assemble(context, weightsOnly));
  await context.strategy.saveCheckpoint(checkpoint, path);
  if (isUrgent) await context.strategy.flushCheckpoints();
  await context.strategy.barrier('saveCheckpoint');
  context.observer?.saved(path, weightsOnly);
}

/** The checkpoint of the run's present state. Its tensors share memory with the model. */
export function* assemble(context: Context, weightsOnly: boolean): Task<Checkpoint> {
  const { module, datamodule, strategy, progress, hooks } = context;
  const checkpoint: Checkpoint = {
    epoch: progress.currentEpoch,
    global_step: progress.globalStep,
    'pytorch-lightning_version': LIGHTNING_VERSION,
    state_dict: yield* wait(strategy.modelState()),
    loops: writeLoops(progress, module.automaticOptimization),
  };
  if (!weightsOnly) yield* addTrainingState(context, checkpoint);
  for (const [prefix, owner] of [['', module] as const, ['datamodule_', datamodule] as const]) {
    if (!owner || Object.keys(owner.hparams).length === 0) continue;
    const { saved, dropped } = savableHparams(keptHparams(owner));
    checkpoint[`${prefix}hparams_name`] = 'kwargs';
    checkpoint[`${prefix}hyper_parameters`] = saved;
    if (dropped.length > 0 && !warned.has(owner)) {
      warned.add(owner);
      warn(
        `Checkpoints leave out the hyperparameters ${describe(dropped)}, which are not plain data. Pass them to loadFromCheckpoint.`,
      );
    }
  }
  if (datamodule)
    addUnlessEmpty(checkpoint, datamodule.constructor.name, yield* hooks.callOn([datamodule], 'stateDict'));
  yield* hooks.callOn(weightsOnly ? [module] : hooks.owners, 'onSaveCheckpoint', [checkpoint]);
  return checkpoint;
}

function* addTrainingState(context: Context, checkpoint: Checkpoint): Task {
  const { strategy, hooks, progress, optimizers = [], schedulers } = context;
  checkpoint.callbacks = {};
  for (const callback of hooks.callbacks) {
    addUnlessEmpty(checkpoint.callbacks, callback.stateKey, yield* hooks.callOn([callback], 'stateDict'));
  }
  checkpoint.optimizer_states = [];
  for (const optimizer of optimizers)
    checkpoint.optimizer_states.push(yield* wait(strategy.optimizerState(optimizer)));
  checkpoint.lr_schedulers = schedulers.map(({ scheduler }) => ({ ...scheduler.stateDict() }));
  addUnlessEmpty(checkpoint, strategy.precisionPlugin.stateKey, strategy.precisionPlugin.stateDict());
  const ranks = yield* gatherRankStates(context);
  checkpoint.fulmen = { format: FORMAT, progress: progress.stateDict(), ranks } satisfies OwnState;
}

function addUnlessEmpty(target: State, key: string, state: unknown): void {
  if (Object.keys(state ?? {}).length > 0) target[key] = state;
}
