// A Trainer counts from 0 for each new model that it fits. Callbacks ask here whether the model is new, so that
// they can forget the scores and times of the one before.
import type { Callback, LightningModule, TrainerView } from '../core';

const fitted = new WeakMap<TrainerView, WeakMap<Callback, LightningModule>>();
const withUsedCallbacks = new WeakSet<TrainerView>();

/** Says that the callbacks of `trainer` are copies of callbacks that another Trainer has already used. */
export function inheritCallbacks(trainer: TrainerView): void {
  withUsedCallbacks.add(trainer);
}

/** Whether `callback` last served another model under `trainer`. Ask in `onFitStart`, before ranks get copies. */
export function isAnotherModel(callback: Callback, trainer: TrainerView, module: LightningModule): boolean {
  const modules = fitted.get(trainer) ?? new WeakMap<Callback, LightningModule>();
  const last = modules.get(callback) ?? (withUsedCallbacks.has(trainer) ? undefined : module);
  fitted.set(trainer, modules.set(callback, module));
  return last !== module;
}
