// A Trainer counts from 0 for each model that it fits, so what its callbacks know of one must not judge the next.
import type { Callback, LightningModule, TrainerView } from '../core';

const fitted = new WeakMap<TrainerView, WeakMap<Callback, LightningModule>>();

/** Whether `callback` last served another model under `trainer`. Ask in `onFitStart`, before ranks get copies. */
export function isAnotherModel(callback: Callback, trainer: TrainerView, module: LightningModule): boolean {
  const modules = fitted.get(trainer) ?? new WeakMap<Callback, LightningModule>();
  const last = modules.get(callback) ?? module;
  fitted.set(trainer, modules.set(callback, module));
  return last !== module;
}
