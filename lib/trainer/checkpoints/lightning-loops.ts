// Translates between our counters and the `loops` of Lightning's checkpoints, from which it resumes.
import { isPlainObject } from '../../common/values';
import type { Checkpoint, State } from '../../core';
import { Progress } from '../state/progress';

const steps = (count: number): State => ({ ready: count, completed: count });
const starts = (count: number): State => ({ ...steps(count), started: count });
const passes = (count: number): State => ({ ...starts(count), processed: count });
const both = (total: State, current = total): State => ({ total, current: { ...current } });

/** Lightning's `loops` for a run that stands at `progress`. */
export function writeLoops(progress: Progress, isAutomatic: boolean): State {
  // Lightning takes up the next epoch once this one's batches are done, whatever hooks are left.
  const { isLastBatch } = progress.stateDict();
  const epochs = progress.epoch + Number(isLastBatch);
  const batches = isLastBatch ? 0 : progress.batches;
  const begun = epochs + Number(batches > 0);
  const [automatic, manual] = isAutomatic ? [progress.globalStep, 0] : [0, progress.globalStep];
  const uncounted =
    (progress.next === 'validation' || progress.next === 'stepSchedulers') && progress.hasStepped;
  return {
    fit_loop: {
      state_dict: {},
      'epoch_loop.state_dict': { _batches_that_stepped: progress.loggerStep + Number(uncounted) },
      'epoch_loop.batch_progress': {
        ...both(passes(progress.totalBatches), passes(batches)),
        is_last_batch: false,
      },
      'epoch_loop.scheduler_progress': both(steps(0)),
      'epoch_loop.automatic_optimization.state_dict': {},
      'epoch_loop.automatic_optimization.optim_progress': {
        optimizer: { step: both(steps(automatic), steps(0)), zero_grad: both(starts(automatic), starts(0)) },
      },
      'epoch_loop.manual_optimization.state_dict': {},
      'epoch_loop.manual_optimization.optim_step_progress': both(steps(manual), steps(0)),
      'epoch_loop.val_loop.state_dict': {},
      'epoch_loop.val_loop.batch_progress': { ...both(passes(0)), is_last_batch: false },
      epoch_progress: both({ ...passes(epochs), ready: begun, started: begun }),
    },
  };
}

/** Where the run stood that Lightning saved as `checkpoint`. An epoch has `length` batches. */
export function readLoops(checkpoint: Checkpoint, length: number): Progress {
  const read = (...keys: string[]): unknown =>
    keys.reduce((value, key) => (isPlainObject(value) ? value[key] : undefined), checkpoint.loops?.fit_loop);
  const count = (...keys: string[]): number => Number(read(...keys) ?? 0);
  const progress = new Progress();
  progress.globalStep = checkpoint.global_step ?? 0;
  progress.loggerStep = count('epoch_loop.state_dict', '_batches_that_stepped') || progress.globalStep;
  progress.totalBatches = count('epoch_loop.batch_progress', 'total', 'processed');
  progress.epoch = read('epoch_progress')
    ? count('epoch_progress', 'total', 'processed')
    : (checkpoint.epoch ?? 0);
  if (count('epoch_progress', 'total', 'started') > progress.epoch) {
    progress.batches = count('epoch_loop.batch_progress', 'current', 'processed');
    progress.next = 'batch';
    if (read('epoch_loop.batch_progress', 'is_last_batch') || progress.batches >= length)
      progress.finishEpoch();
  }
  return progress;
}
