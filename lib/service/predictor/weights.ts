// Reads a file of weights in the model's thread: a checkpoint, a saved state dict, or safetensors.
import { describe, isPlainObject } from '../../common/values';
import { LightningModule, type Checkpoint } from '../../core';
import type { Module } from '../../nn/module';
import { completeTies, type StateDict } from '../../nn/state-dict';
import { load, loadSafetensors } from '../../serialization';
import { forEachTensor, Tensor } from '../../tensor';

/** What serving needs of a file. */
export type Weights = { checkpoint: Checkpoint } | { state: StateDict };

/** The weights in `file`, on the CPU. */
export async function readWeights(file: string): Promise<Weights> {
  if (file.endsWith('.safetensors')) return { state: await loadSafetensors(file) };
  const saved = await load<unknown>(file, { mapLocation: 'cpu' });
  if (isPlainObject(saved) && isPlainObject(saved.state_dict)) {
    // These are most of the file, and a copy of what is returned stays in memory.
    forEachTensor(saved.optimizer_states, (tensor) => tensor.dispose());
    delete saved.optimizer_states;
    return { checkpoint: saved as Checkpoint };
  }
  if (isPlainObject(saved) && Object.values(saved).every((value) => value instanceof Tensor))
    return { state: saved as StateDict };
  throw new TypeError(`'${file}' is neither a checkpoint nor a state dict: it holds ${describe(saved, 1)}.`);
}

/** Puts `weights` into `model`. It throws if they do not fit. */
export async function applyWeights(model: Module, weights: Weights): Promise<void> {
  const lightning = model instanceof LightningModule ? model : undefined;
  if ('checkpoint' in weights) await lightning?.onLoadCheckpoint?.(weights.checkpoint);
  else completeTies(model, weights.state);
  const state = 'state' in weights ? weights.state : weights.checkpoint.state_dict;
  const given = Object.keys(state);
  const { missingKeys, unexpectedKeys } = model.loadStateDict(state, { strict: lightning?.strictLoading });
  if (missingKeys.length > 0 && unexpectedKeys.length === given.length)
    throw new Error(`none of the keys ${describe(given)} is one of this ${model.constructor.name}'s.`);
}
