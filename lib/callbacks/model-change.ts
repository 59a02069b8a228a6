// A Trainer counts from 0 for each model that it fits, so what its callbacks know of one must not judge the next.
import type { Callback, LightningModule, TrainerView } from '../core';

const fitted = new WeakMap<TrainerView, WeakMap<Callback, LightningModule>>();
const heirs = new WeakSet<TrainerView>();

/** Says that the callbacks of `trainer` are copies of ones that have served in another's runs. */
export function inheritCallbacks(trainer: TrainerView): void {
  heirs.add(trainer);
}

/** Whether `callback` last served another model under `trainer`. Ask in `onFitStart`, before ranks get copies. */
export function isAnotherModel(callback: Callback, trainer: TrainerView, module: LightningModule): boolean {
  const modules = fitted.get(trainer) ?? new WeakMap<Callback, LightningModule>();
  const last = modules.get(callback) ?? (heirs.has(trainer) ? undefined : module);
  fitted.set(trainer, modules.set(callback, module));
  return last !== module;
}
