// The numbered checkpoints through which a SLURM job outlives being requeued.
import { MisconfigurationError } from '../../common/errors';
import type { Context } from '../context';
import { wait, type Task } from '../task';
import { hpcCheckpoints } from './paths';
import { readCheckpoint, restoreModules, restoreProgress, restoreTraining } from './restore';
import { saveCheckpoint } from './save';

/** Saves the next checkpoint in `folder`, and gives its path. */
export async function hpcSave(context: Context, folder: string): Promise<string> {
  const path = await context.strategy.broadcast((await hpcCheckpoints(folder)).next);
  await saveCheckpoint(context, path, {}, true);
  return path;
}

/** Restores the last checkpoint in `folder` into the Trainer's present module and optimizers. */
export function* hpcLoad(context: Context, folder: string): Task {
  const call = 'Trainer.hpcLoad';
  const { last } = yield* wait(hpcCheckpoints(folder));
  if (!last)
    throw new MisconfigurationError(`${call}: '${folder}' holds no hpc_ckpt_<n>.ckpt. Call hpcSave first.`);
  const loaded = yield* readCheckpoint(context, call, [last], true);
  yield* restoreModules(context, loaded);
  restoreProgress(context, loaded, context.feeds.numTrainingBatches);
  context.unfinishedEpoch = undefined;
  if (context.optimizers) yield* restoreTraining(context, loaded);
}
