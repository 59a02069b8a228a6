// What a Predictor does about a checkpoint that was trained with other hyperparameters than its model has.
import { isDeepStrictEqual } from 'node:util';
import { map } from '../../common/tree';
import { LightningModule } from '../../core';
import { savableHparams } from '../../core/hyperparameters';
import type { Module } from '../../nn/module';
import { Tensor } from '../../tensor';
import type { Weights } from './weights';

/** The hyperparameters that `weights` were trained with, if they say. */
function hparamsOf(weights: Weights | undefined): object | undefined {
  return weights && 'checkpoint' in weights ? weights.checkpoint.hyper_parameters : undefined;
}

/** A new model of the same class with the checkpoint's hyperparameters, or `model` if there are none. */
export function withHparamsOf(weights: Weights | undefined, model: Module): Module {
  const saved = hparamsOf(weights);
  if (!saved || !(model instanceof LightningModule)) return model;
  return Reflect.construct(model.constructor, [{ ...model.hparams, ...saved }]) as Module;
}

/** The names of the hyperparameters that `model` and the checkpoint both have, with different values. */
export function differingHparams(weights: Weights | undefined, model: Module): string[] {
  if (!(model instanceof LightningModule)) return [];
  const own = savableHparams(model.hparams as object).saved;
  const plain = (value: unknown): unknown =>
    map(value, (leaf) => (leaf instanceof Tensor ? leaf.tolist() : leaf));
  return Object.entries(hparamsOf(weights) ?? {})
    .filter(([name, saved]) => Object.hasOwn(own, name) && !isDeepStrictEqual(plain(own[name]), plain(saved)))
    .map(([name]) => name);
}
