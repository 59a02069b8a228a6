// Python's `copy.deepcopy`, for modules.
import { types } from 'node:util';
import { isContainer } from '../common/tree';
import { isArray } from '../common/values';
import { Parameter, scope, Tensor } from '../tensor';
import { redefineBuffers } from './buffers';
import { copyHooks } from './hooks';
import { checkModule, isModule, onNewMemory, onOwnerCopied } from './members';
import type { Module } from './module';

/** The method by which an object that is no module asks to be copied. It gives an instance for the fields to go into. */
export const blankCopy = Symbol('blankCopy');

/** An instance of the class of `value` that has no fields yet. */
export function blankLike<T extends object>(value: T): T {
  return Object.create(Object.getPrototypeOf(value) as object) as T;
}

function blankOf(value: object): object | undefined {
  if (blankCopy in value) return (value as { [blankCopy](): object })[blankCopy]();
  if (isArray(value)) return [];
  if (isContainer(value) || isModule(value)) return blankLike(value);
  return undefined;
}

function copyTensor(tensor: Tensor): Tensor {
  return scope(() => {
    const data = tensor.detach().clone();
    if (tensor instanceof Parameter) return new Parameter(data, tensor.requiresGrad);
    return data.requiresGrad_(tensor.isLeaf && tensor.requiresGrad).keep();
  });
}

/** Gives a module whose fields were copied one by one what lies outside them. */
export function completeCopy(module: Module): void {
  redefineBuffers(module);
  for (const field of Object.values(module)) if (isModule(field)) field[onOwnerCopied](module);
  module[onNewMemory]();
}

function copyValue(value: unknown, copies: Map<unknown, unknown>): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (copies.has(value)) return copies.get(value);
  const remember = <T>(copy: T): T => (copies.set(value, copy), copy);

  if (value instanceof Tensor) return remember(copyTensor(value));
  if (types.isMap(value)) {
    const copy = remember(new Map<unknown, unknown>());
    for (const [key, item] of value) copy.set(key, copyValue(item, copies));
    return copy;
  }
  if (types.isSet(value)) {
    const copy = remember(new Set<unknown>());
    for (const item of value) copy.add(copyValue(item, copies));
    return copy;
  }

  const copy = blankOf(value);
  if (!copy) return value;
  remember(copy);
  for (const [field, item] of Object.entries(value)) {
    const property = { value: copyValue(item, copies), enumerable: true, writable: true, configurable: true };
    Object.defineProperty(copy, field, property);
  }
  if (isModule(value) && isModule(copy)) {
    copyHooks(value, copy);
    completeCopy(copy);
  }
  return copy;
}

/** {@link deepCopy} for any value. */
export function copyOf<T>(value: T): T {
  return copyValue(value, new Map()) as T;
}

/**
 * An independent copy of `module`, with its ties and hooks and without gradients. Modules, tensors, metrics,
 * distributions, arrays, Maps, Sets and plain objects are copied; functions and instances of other classes are shared.
 * No constructor runs, so a class with `#private` members cannot be copied.
 */
export function deepCopy<M extends Module>(module: M): M {
  checkModule('nn.deepCopy', module);
  return copyOf(module);
}
