// `nn`, the counterpart of `torch.nn`.
import { deferExports } from '../common/lazy';
import { defineTravel, registerBuiltIns } from '../serialization/built-ins';
import * as functional from './functional';
import { markBuiltIn } from './intermediates';
import * as layers from './layers';
import { countHooks } from './hooks';
import { completeCopy } from './deep-copy';
import { nameErrorsAfter } from './layer-errors';
import { Module } from './module';
import { PackedSequence } from './utils/rnn';

export { Parameter, type RemovableHandle } from '../tensor';
export type { Gradients } from './backward-hooks';
export type { ModuleToArguments, ModuleToOptions } from './conversion';
export { deepCopy } from './deep-copy';
export type { HookOptions } from './hooks';
export * as init from './init';
export * from './layers';
export { Module, type Layer } from './module';
export type { NamingOptions } from './names';
export type { IncompatibleKeys, KeyMap, LoadStateDictOptions, StateDict } from './state-dict';
export * as utils from './utils';
export { functional };

for (const layer of Object.values(layers)) {
  markBuiltIn(layer);
  nameErrorsAfter(layer);
}
registerBuiltIns('nn', { ...layers, Module, PackedSequence });
registerBuiltIns('nn.functional', functional);
defineTravel(Module, {
  setState: completeCopy,
  countHooks,
});

deferExports(module);
export * as parallel from './parallel';
